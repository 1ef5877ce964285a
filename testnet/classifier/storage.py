"""A classifier as a file. docs/fitcnet.md describes the format."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from testnet.classifier.fitted import Fitted, Labelled, Provenance
from testnet.classifier.labels import Labelling
from testnet.classifier.layers import Coefficients
from testnet.classifier.predictors import Predictors
from testnet.classifier.settings import Settings
from testnet.classifier.transforms import check_transform
from testnet.core.archive import read_archive, storable, storable_column, write_archive
from testnet.core.errors import TestnetError
from testnet.core.writing import PathLike

KIND, VERSION = "classifier", 1


def save(path: PathLike, fitted: Fitted, provenance: Provenance | None) -> None:
    if callable(fitted.transform):
        raise TestnetError(
            "score_transform: a function cannot be saved, since the file holds no code. Set it to 'none', save, and "
            "set it again after loading."
        )
    dtype, predictors = fitted.classes.dtype, fitted.predictors
    kind = dtype.str if isinstance(dtype, np.dtype) else [list(map(storable, dtype.categories)), dtype.ordered]
    content = {
        "settings": asdict(fitted.settings),
        "classes": {"names": fitted.classes.names, "kind": kind},
        "predictors": {"names": predictors.names, "levels": predictors.levels, "named": predictors.named},
        "parameters": vars(fitted.parameters),
        **{name: getattr(fitted, name) for name in ("response_name", "cost", "transform", "prior")},
        "origin": provenance and _provenance_content(provenance),
    }
    write_archive(path, KIND, VERSION, content)


def _provenance_content(provenance: Provenance) -> dict[str, Any]:
    table, index = provenance.data.x, None
    if isinstance(table, pd.DataFrame):
        names = [None if each is None else storable(each) for each in table.index.names]
        index = _plain(pd.DataFrame({at: table.index.get_level_values(at) for at in range(len(names))})), names
        table = _plain(table)
    data = vars(provenance.data) | {"x": table}
    return vars(provenance) | {
        "data": data,
        "index": index,
        "validation": provenance.validation and vars(provenance.validation),
    }


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: storable_column(column) for name, column in table.reset_index(drop=True).items()})


def _build(content: dict[str, Any]) -> tuple[Fitted, Provenance | None]:
    kind, own = content["classes"]["kind"], content["predictors"]
    classes = Labelling(
        tuple(content["classes"]["names"]), np.dtype(kind) if isinstance(kind, str) else pd.CategoricalDtype(*kind)
    )
    levels = tuple(None if each is None else tuple(each) for each in own["levels"])
    fitted = Fitted(
        Settings.of(content["settings"]),
        classes,
        Predictors(tuple(own["names"]), levels, own["named"]),
        content["response_name"],
        content["cost"],
        check_transform("score_transform", content["transform"]),
        content["prior"],
        Coefficients(**content["parameters"]),
    )
    if (given := content["origin"]) is None:
        return fitted, None
    if index := given.pop("index"):
        levels_of_index = pd.MultiIndex.from_frame(index[0], names=index[1])
        given["data"]["x"].index = levels_of_index if len(index[1]) > 1 else levels_of_index.get_level_values(0)
    validation = given["validation"] and Labelled(**given["validation"])
    return fitted, Provenance(**given | {"data": Labelled(**given["data"]), "validation": validation})


def load(path: PathLike) -> tuple[Fitted, Provenance | None]:
    return read_archive(path, KIND, VERSION, _build)
