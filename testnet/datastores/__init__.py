"""Datastores, as in MATLAB: data that is read a piece at a time, so that it may be larger than memory."""

from typing import TYPE_CHECKING

from testnet.core.libraries import lazy_names

if TYPE_CHECKING:
    from testnet.datastores.augmented import AugmentedImageDatastore
    from testnet.datastores.base import Datastore
    from testnet.datastores.composed import CombinedDatastore, TransformedDatastore, combine, transform
    from testnet.datastores.files.matlab import loadmat
    from testnet.datastores.images import ImageDatastore
    from testnet.datastores.in_memory import ArrayDatastore
    from testnet.datastores.queue import MinibatchQueue
    from testnet.datastores.tabular_text import TabularTextDatastore

__all__ = [
    "ArrayDatastore",
    "AugmentedImageDatastore",
    "CombinedDatastore",
    "Datastore",
    "ImageDatastore",
    "MinibatchQueue",
    "TabularTextDatastore",
    "TransformedDatastore",
    "combine",
    "loadmat",
    "transform",
]

# Names load on first use, so that a call on arrays loads neither Pillow nor pandas.
_HOMES = {
    "ArrayDatastore": "in_memory",
    "AugmentedImageDatastore": "augmented",
    "CombinedDatastore": "composed",
    "Datastore": "base",
    "ImageDatastore": "images",
    "MinibatchQueue": "queue",
    "TabularTextDatastore": "tabular_text",
    "TransformedDatastore": "composed",
    "combine": "composed",
    "loadmat": "files.matlab",
    "transform": "composed",
}


__getattr__ = lazy_names(__name__, _HOMES)
