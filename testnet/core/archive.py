"""Saved objects: a ZIP file of one JSON document, with its arrays as ``.npy`` and its tables as Arrow files.

Nothing in it is pickled, so opening one runs no code. ZIP's checksums show damage.
"""

import json
import zipfile
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from testnet.core.checks import python_scalar
from testnet.core.errors import TestnetError
from testnet.core.guards import check_unpacked, reading, zip_size
from testnet.core.writing import PathLike, as_path, replacing

_DOCUMENT = "testnet.json"
_DOCUMENT_LIMIT = 2**30


def storable(name: Hashable) -> Hashable:
    """A name as JSON can hold it: a number, a boolean or text."""
    name = python_scalar(name)
    return name if isinstance(name, int | float | str) else str(name)


def storable_column(column: pd.Series[Any]) -> pd.Series[Any]:
    """With text in place of the values that Arrow would not give back as they were."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        is_plain = pd.api.types.infer_dtype(levels) in ("string", "integer", "floating", "boolean")
        return column if is_plain else column.map(str, na_action="ignore")
    column = pd.Series(column.to_numpy(), name=column.name) if isinstance(column.dtype, pd.SparseDtype) else column
    column = column.astype(np.float32) if column.dtype == np.float16 else column.infer_objects()
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("string", "boolean", "date", "time", "empty"):
        return column
    return column.map(str, na_action="ignore") if column.dtype == object or column.dtype.kind in "cS" else column


def write_archive(path: PathLike, kind: str, version: int, content: dict[str, Any]) -> None:
    """Beside what JSON holds, `content` may have tensors, arrays and DataFrames."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def store(value: Any) -> dict[str, Any]:
            is_table = isinstance(value, pd.DataFrame)
            name = f"{len(archive.filelist)}.{'arrow' if is_table else 'npy'}"
            with archive.open(name, "w", force_zip64=True) as member:
                if not is_table:
                    np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)
                    return {"$tensor" if isinstance(value, torch.Tensor) else "$array": name}
                table = pa.Table.from_pandas(value.set_axis(map(str, range(value.shape[1])), axis=1))
                with pa.ipc.new_stream(member, table.schema) as writer:
                    writer.write_table(table)
                return {"$table": name, "columns": list(map(storable, value.columns)), "rows": len(value)}

        document = json.dumps({"kind": kind, "version": version, "content": content}, default=store)
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)


def archive_kind(path: Path) -> str | None:
    """What a file holds, if it is one of these."""
    if not zipfile.is_zipfile(path):
        return None
    with reading(path, "a ZIP file"), zipfile.ZipFile(path) as archive:
        return json.loads(_document(path, archive))["kind"] if _DOCUMENT in archive.namelist() else None


def _document(path: Path, archive: zipfile.ZipFile) -> bytes:
    check_unpacked(path, archive.getinfo(_DOCUMENT).file_size, _DOCUMENT_LIMIT)
    return archive.read(_DOCUMENT)


def read_archive[T](given: PathLike, kind: str, newest: int, build: Callable[[dict[str, Any]], T]) -> T:
    path = as_path(given)
    with reading(path, f"a saved {kind}"), zipfile.ZipFile(path) as archive:
        check_unpacked(path, zip_size(path))
        if _DOCUMENT not in archive.namelist():
            raise TestnetError(f"{path}: this is not a saved {kind}, but a file of another program.")
        document = _document(path, archive)
        header = json.loads(document)
        if header["kind"] != kind:
            raise TestnetError(f"{path}: this is a saved {header['kind']}, not a saved {kind}.")
        if header["version"] > newest:
            raise TestnetError(
                f"{path}: a newer testnet saved it, in version {header['version']} of the format. This one reads up "
                f"to version {newest}. Upgrade testnet."
            )

        def restore(entry: dict[str, Any]) -> Any:
            if "$table" in entry:
                table = pa.ipc.open_stream(archive.read(entry["$table"])).read_all()
                table.validate(full=True)
                return table.to_pandas().set_axis(entry["columns"], axis=1).reindex(range(entry["rows"]))
            if name := entry.get("$array") or entry.get("$tensor"):
                with archive.open(name) as member:
                    array = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()  # the checksum is compared at the end
                return torch.from_numpy(array) if "$tensor" in entry else array
            return entry

        return build(json.loads(document, object_hook=restore)["content"])
