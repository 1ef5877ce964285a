"""NumPy's and MATLAB's files."""

import struct
import zipfile
import zlib

import h5py
import matio
import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from benchmarks.models import SHARED_DATA
from testnet import testnet
from testnet.core.errors import TestnetError
from testnet.datastores.files.matlab import loadmat
from testnet.datastores.files.variables import read_variables
from tests.helpers import needs_shared_data

X = np.arange(24.0).reshape(2, 3, 1, 4)


def cells(*items):
    array = np.empty((len(items), 1), dtype=object)
    for position, item in enumerate(items):
        array[position, 0] = item
    return array


def test_npz(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=X, y=["cat", "dog"])
    variables = read_variables((tmp_path / "a.npz").rename(tmp_path / "a.NPZ"))
    assert_array_equal(variables["x"], X, strict=True)
    assert variables["y"].tolist() == ["cat", "dog"]


def test_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=cells(X))
    with pytest.raises(TestnetError, match=r"a\.npz: 'x' is an object array"):
        read_variables(tmp_path / "a.npz")


def test_cells_structs_and_text(tmp_path):
    people = np.array([[("Ann", 1.0), ("Bo", 2.0)]], dtype=[("name", object), ("age", object)])
    saved = {"x": X, "runs": cells(X, X[:1]), "words": cells("a", "", "bc"), "one": {"name": "Ann"}, "people": people}
    scipy.io.savemat(tmp_path / "a.mat", saved, do_compression=True)
    variables = read_variables(tmp_path / "a.mat")
    assert list(variables) == list(saved)
    assert_array_equal(variables["x"], X, strict=True)
    assert [run.shape for run in variables["runs"]] == [(2, 3, 1, 4), (1, 3, 1, 4)]
    assert variables["words"] == ["a", "", "bc"]
    assert variables["one"] == {"name": "Ann"}
    assert variables["people"] == {"name": ["Ann", "Bo"], "age": [1, 2]}


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_categoricals_keep_their_order(tmp_path, version):
    labels = pd.Categorical(["low", None, "high"], categories=["low", "mid", "high"])
    matio.save_to_mat(tmp_path / "a.mat", {"labels": labels, "steps": cells(labels, labels[:1])}, version=version)
    variables = loadmat(tmp_path / "a.mat")
    pd.testing.assert_extension_array_equal(variables["labels"], labels)
    pd.testing.assert_extension_array_equal(variables["steps"][1], labels[:1])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npz", lambda path: np.savez(path, x=X)),
        ("a.mat", lambda path: scipy.io.savemat(path, {"x": X})),
        ("a.mat", lambda path: matio.save_to_mat(path, {"x": X}, version="v7.3")),
    ],
)
def test_missing_empty_cut_off_and_foreign_files(tmp_path, name, save):
    path = tmp_path / name
    with pytest.raises(TestnetError, match=f"{name}: there is no such file"):
        read_variables(path)
    save(path)
    for content, message in [(path.read_bytes()[:-20], "cut off"), (b"x,y\n1,2\n" * 50, "format"), (b"", "empty")]:
        path.write_bytes(content)
        with pytest.raises(TestnetError, match=f"{name}: .*{message}"):
            read_variables(path)


def test_files_that_unpack_too_far(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", "")
        archive.filelist[0].file_size = 2**40
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", (2**20, 2**20), "f8", compression="gzip")
    packed = zlib.compress(struct.pack("<II", 14, 2**32 - 8))
    variable = struct.pack("<II", 15, len(packed)) + packed
    (tmp_path / "v7.mat").write_bytes(b"MATLAB".ljust(124) + b"\x00\x01IM" + 20 * variable)
    for name in ["a.npz", "v73.mat", "v7.mat"]:
        with pytest.raises(TestnetError, match="the limit is 64 GiB"):
            read_variables(tmp_path / name)


@needs_shared_data
@pytest.mark.filterwarnings("ignore::matio.utils.matclass.MatConvertWarning")
@pytest.mark.parametrize(
    "name", ["DigitsDataTest", "DigitsDataTrain", "WaveformData", "test_tables_v7", "test_tables_v73"]
)
def test_files_saved_by_matlab(name):
    path = SHARED_DATA / "matlab" / f"{name}.mat"
    variables, originals = loadmat(path), matio.load_from_mat(path)
    assert list(variables) == list(originals)
    for key, original in originals.items():
        value = variables[key]
        if isinstance(original, pd.DataFrame):
            assert list(value) == list(original)
            plain = original.columns[original.dtypes != "object"]
            pd.testing.assert_frame_equal(value[plain], original[plain])
        elif isinstance(original, pd.Categorical) and key in ("cat_array", "cat_3D"):
            assert_array_equal(value, np.array(original.categories, dtype=object)[original.codes], strict=True)
        elif isinstance(original, pd.Categorical):
            assert value.dtype == original.dtype and list(value.categories) == list(original.categories)
            assert_array_equal(value.codes, original.codes.ravel(), strict=True)
        elif original.dtype == object:
            assert all(np.array_equal(*pair) for pair in zip(value, original.flat, strict=True))
        else:
            assert_array_equal(value, original, strict=True)


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.csv"])
def test_a_path_may_start_at_home(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    columns = {"x": np.array([1.5, 2.5, 4.5]), "y": np.array([1.0, 3.0, 4.0])}
    np.savez(tmp_path / "a.npz", **columns)
    scipy.io.savemat(tmp_path / "a.mat", columns, oned_as="column")
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    assert testnet(lambda x: x, f"~/{name}", "y", "mae") == 0.5
