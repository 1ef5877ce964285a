"""Tables as people save them give the clean file's frame, or an error that names the line and the fix."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from benchmarks.models import SHARED_DATA
from testnet.core.errors import TestnetError
from testnet.datastores.files import delimited
from testnet.datastores.files.tables import read_table
from testnet.datastores.tabular_text import TabularTextDatastore
from tests.helpers import needs_shared_data

CLEAN = "size,count,région\n1.5,3,NA\n-0.25,4,EU\n2.0,5,None\n"
FRAME = pd.DataFrame({"size": [1.5, -0.25, 2.0], "count": [3, 4, 5], "région": ["NA", "EU", "None"]})
SEMICOLONS = CLEAN.replace(",", ";")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": "  " + CLEAN.replace(",", "   "),
    "quoted": QUOTED,
    "quoted and spaced": QUOTED.replace(",", ", "),
    "spaces around": CLEAN.replace(",", " , "),
    **{name: CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]},
    "crlf": ("Title\n\n" + CLEAN).replace("\n", "\r\n"),
    "cr": ("Title\n\n" + CLEAN).replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "rows of spaces": CLEAN.replace("\n", "\n  \n"),
    "title": "Results, final\nExported,2024\n\n" + CLEAN,
    "padded title": "Results,,\nExported,2024,\n,,\n" + CLEAN,
    "comments": "# made by hand, twice, at home\n# v2\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "hint": "sep=;\n" + SEMICOLONS,
    "index": FRAME.to_csv(),
    "trailing": CLEAN.replace("\n", ",\n"),
    "trailing in data": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing in header": CLEAN.replace("\n", ",\n", 1),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": QUOTED.replace(".", ","),
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.CSV"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_frame(write, form):
    path = write(FORMS[form])
    assert_frame_equal(read_table(path).frame, FRAME)
    assert_frame_equal(pd.concat(TabularTextDatastore(path, read_size=2), ignore_index=True), FRAME)


@pytest.mark.parametrize(
    ("text", "options", "columns"),
    [
        ("1,.5,a\n2,1.5,b\n", {}, {0: [1, 2], 1: [0.5, 1.5], 2: ["a", "b"]}),
        ("\ufeff1,5;2\n2,5;3\n", {}, {0: [1.5, 2.5], 1: [2, 3]}),
        ("# note\n1 2\n3 4\n", {}, {0: [1, 3], 1: [2, 4]}),
        ("?,2\n3,4\n5,6\n", {}, {0: [np.nan, 3, 5], 1: [2, 4, 6]}),
        ("0,1\n0.5,2\n1.5,3\n", {}, {"0": [0.5, 1.5], "1": [2, 3]}),
        (",y\n0,5\n1,6\n", {}, {"y": [5, 6]}),
        ("a,x\nb,y\na,y\n", {}, {0: ["a", "b", "a"], 1: ["x", "y", "y"]}),
        ("city\nNew York\nSan José\n", {}, {"city": ["New York", "San José"]}),
        ("x,y\nNA,a\n?,\n2,None\n", {}, {"x": [np.nan, np.nan, 2], "y": ["a", np.nan, "None"]}),
        ("x,y\ntrue,1\n,2\n", {}, {"x": pd.array([True, None]), "y": [1, 2]}),
        ("x,y\nTRUE,yes\nfalse,no\n", {}, {"x": [True, False], "y": ["yes", "no"]}),
        ("x,y\n1,1\n2,2\n3,3\n4,other\n", {}, {"x": [1, 2, 3, 4], "y": ["1", "2", "3", "other"]}),
        ('x,y\n1,"a,\nb"\n2,"c\n""d"""\n', {}, {"x": [1, 2], "y": ["a,\nb", 'c\n"d"']}),
        ('x\ty\n"Go" he said\t1\n"so\t0\n', {}, {"x": ['"Go" he said', '"so'], "y": [1, 0]}),
        ("x;y\n1.234,5;1\n2,5;2\n", {}, {"x": [1234.5, 2.5], "y": [1, 2]}),
        ("x;y\n1,234;1\n", {"decimal": ","}, {"x": [1.234], "y": [1]}),
        ("x;y\n1,234;1\n", {"decimal": "."}, {"x": [1234], "y": [1]}),
        ("x\n1,5\n2,5\n", {"decimal": ","}, {"x": [1.5, 2.5]}),
        ("400,410\n1,2\n", {"header": True}, {"400": [1], "410": [2]}),
        ("a,b\nx,y\n1,2\n", {"header": 2}, {"x": [1], "y": [2]}),
        ("x:y\n1:кот\n".encode("cp1251"), {"encoding": "cp1251", "delimiter": ":"}, {"x": [1], "y": ["кот"]}),
    ],
)
def test_values(write, text, options, columns):
    assert_frame_equal(read_table(write(text), **options).frame, pd.DataFrame(columns))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nx,y,z\n1,2,3\n\n4,5\n6,7,8\n", "line 6: .* only 2 of the 3"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3: .* outside"),
        ("x,y\n1,2,3\n4,5,6\n", "line 2: .* outside"),
        ("x,y,\n1,2,\n3,\n6,7,\n", "line 3: .* only"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1: .* only"),
        ("x,y\n1.5,2\n\nabc,3\n2.5,4\n", "line 4: 'abc' in column 'x' is not a number"),
        ("x,y\n" + "1,2\n" * 50 + "l,2\n", "line 52: 'l'"),
        ('x,y\n1,a\n2,"b\n3,c\n', "line 3: a quote is not closed"),
        ("x;y\n1,234;1\n2,345;2\n", "line 2: '1,234' .* decimal="),
        ("x\n1,5\n2,5\n", "line 1: .* single column"),
        ("x,y\ncm,kg\n1,2\n3,4\n", "line 1: .* header=2"),
        ("400,410,label\n" + "1,2,a\n" * 12, "header=True or header=False"),
        ("x,y\n-,-\n1,2\n3,4\n", "line 2: .* row of units"),
        ("x;y;z\n1,5;2,5;.28\n2,5;3,5;.3\n", "line 2: '.28' .* decimal mark ','"),
        ("x,x\n1,2\n", "2 columns are named 'x'"),
        ("x,y\n", "no rows of data"),
        ("", "empty"),
        (" \n\n", "empty"),
        (b"PK\x03\x04abc", "not delimited text"),
        (b"x,y\n1,\x81\x8d\n", "encoding="),
    ],
)
def test_errors_name_the_place_and_the_cause(write, text, message):
    with pytest.raises(TestnetError, match=rf"data\.CSV.*{message}"):
        read_table(write(text))
    with pytest.raises(TestnetError, match=rf"data\.CSV.*{message}"):
        TabularTextDatastore(write(text)).readall()


@pytest.mark.parametrize(
    "option", [{"header": 0}, {"delimiter": "::"}, {"decimal": ";"}, {"encoding": "morse"}, {"sheet": 0}]
)
def test_bad_options(write, option):
    with pytest.raises(TestnetError, match=f"^{next(iter(option))}: "):
        read_table(write(CLEAN), **option)


@pytest.mark.parametrize("last", ["2.5;é\n", "2,5;é\n", "  \n2.5;é;\n"])
def test_late_values(write, monkeypatch, last):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**14)
    path = write(("x;y\n1;a\n" + "1;7\n2;b\n" * 15_000 + last).encode("cp1252"))
    pieces = list(TabularTextDatastore(path, read_size=7000))
    assert [len(piece) for piece in pieces] == [7000] * 4 + [2002]
    for frame in [read_table(path).frame, pd.concat(pieces)]:
        assert frame.to_dict("list") == {"x": [1, *[1, 2] * 15_000, 2.5], "y": ["a", *["7", "b"] * 15_000, "é"]}


@pytest.mark.parametrize("wrong", ['1,"b', "1", "abc,b"])
def test_late_errors(write, monkeypatch, wrong):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**12)
    path = write("x,y\n" + "1,a\n" * 5000 + wrong + "\n" + "1,a\n" * 5000)
    for read in [read_table, lambda path: TabularTextDatastore(path).readall()]:
        with pytest.raises(TestnetError, match="line 5002"):
            read(path)


def test_locate_counts_every_line(write):
    table = read_table(write('Title\n\nx,y\n1,"a\nb"\n,\n\n2,c\n'))
    assert [table.locate(row).split("data.CSV, ")[1] for row in range(2)] == ["line 4", "line 8"]


def test_datastore_over_a_folder(write, tmp_path):
    write("x,y,z\n" + "1,a,0\n" * 5, "a.csv")
    write("y;x;z\n\n" + "7;2,5;0\n" * 5, "b.csv")
    store = TabularTextDatastore(tmp_path, ReadSize=4, SelectedVariableNames=["y", "x"])
    assert [len(store.read()) for _ in range(3)] == [4, 4, 2] and not store.hasdata()
    expected = pd.DataFrame({"y": ["a"] * 5 + ["7"] * 5, "x": [1] * 5 + [2.5] * 5})
    assert_frame_equal(store.readall(), expected)
    assert_frame_equal(store.preview(), expected[:8])
    assert store.locate(6) == f"{store.files[1]}, line 4"
    with pytest.raises(TestnetError, match=r"c\.csv: expected the columns of"):
        TabularTextDatastore([store.files[0], write("x,w\n1,2\n", "c.csv")]).readall()
    with pytest.raises(TestnetError, match="selected_variable_names"):
        TabularTextDatastore(tmp_path, selected_variable_names="q").preview()


def test_excel(tmp_path):
    path = tmp_path / "data.XLSX"
    FRAME.to_excel(path, sheet_name="Test", startrow=2, startcol=1, engine="openpyxl")
    book = openpyxl.load_workbook(path)
    book["Test"]["A1"] = "Results"
    book["Test"].insert_rows(5)
    book.create_sheet("Notes")
    book.save(path)
    assert_frame_equal(read_table(path).frame, FRAME)
    assert read_table(path).locate(1).endswith("sheet 'Test', row 6")
    book["Notes"]["A1"] = "Read me"
    book.save(path)
    with pytest.raises(TestnetError, match="sheet="):
        read_table(path)
    for sheet in ["Test", 0]:
        assert_frame_equal(read_table(path, sheet=sheet).frame, FRAME)


def test_parquet_drops_the_index(tmp_path):
    FRAME.set_axis([7, 3, 9]).to_parquet(tmp_path / "data.parquet")
    table = read_table(tmp_path / "data.parquet")
    assert_frame_equal(table.frame, FRAME)
    assert table.locate(0).endswith("data.parquet, row 1")


@pytest.mark.parametrize(("name", "save"), [("a.parquet", FRAME.to_parquet), ("a.xlsx", FRAME.to_excel)])
def test_missing_cut_off_and_foreign_files(tmp_path, write, name, save):
    with pytest.raises(TestnetError, match=f"{name}: there is no such file"):
        read_table(tmp_path / name)
    save(tmp_path / name)
    for content in [(tmp_path / name).read_bytes()[:-50], CLEAN]:
        with pytest.raises(TestnetError, match=f"{name}: cannot be read as"):
            read_table(write(content, name))


def test_a_workbook_that_unpacks_too_far(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "")
        archive.filelist[0].file_size = 5 * 2**30
    with pytest.raises(TestnetError, match=r"5\.0 GiB, and the limit is 4 GiB"):
        read_table(tmp_path / "a.xlsx")


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("airfoil_self_noise.csv", {"sep": ";"}),
        ("airline_passengers.csv", {}),
        ("breast_cancer.csv", {"sep": ";"}),
        ("concrete.csv", {}),
        ("iris_plant_original.csv", {"sep": ";"}),
        ("wine.data", {"header": None}),
        ("yachtresistance.csv", {"sep": ";"}),
    ],
)
def test_real_files(name, layout):
    path = SHARED_DATA / "tabular" / name
    expected = pd.read_csv(path, **layout)
    assert_frame_equal(read_table(path).frame, expected, check_exact=True)
