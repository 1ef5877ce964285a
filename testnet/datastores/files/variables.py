"""Files of named arrays."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from testnet.core.errors import TestnetError, invalid
from testnet.core.guards import check_unpacked, reading, zip_size
from testnet.core.writing import as_path
from testnet.datastores.files.matlab import loadmat

SUFFIXES = {".npz", ".mat"}


def read_variables(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The variables of a `.npz` or `.mat` file, by name. Nothing is unpickled.

    >>> path = getfixture("tmp_path") / "test.npz"
    >>> np.savez(path, labels=[0, 1])
    >>> read_variables(path)
    {'labels': array([0, 1])}
    """
    path = as_path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise invalid("data", "a .npz or .mat file", path)
    variables = loadmat(path) if path.suffix.lower() == ".mat" else _load_npz(path)
    if not variables:
        raise TestnetError(f"{path}: the file holds no variables.")
    return variables


def _load_npz(path: Path) -> dict[str, Any]:
    with reading(path, "a NumPy archive"):
        check_unpacked(path, zip_size(path))
        with np.load(path, allow_pickle=False) as archive:
            return {name: _array(path, archive, name) for name in archive.files}


def _array(path: Path, archive: Any, name: str) -> Any:
    try:
        array = archive[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise TestnetError(
            f"{path}: {name!r} is an object array, and unpickling it could run code. Save it as numbers or with "
            "astype(str); or, if you trust the file, use np.load(path, allow_pickle=True) and pass the arrays."
        ) from error
    if not isinstance(array, np.ndarray):
        raise TestnetError(f"{path}: {name!r} is not an array, so this is not an archive that np.savez wrote.")
    return array
