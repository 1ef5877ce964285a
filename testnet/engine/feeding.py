"""From a batch's inputs to the tensors that the network takes."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.errors import brief, invalid
from testnet.core.options import Options
from testnet.core.transfers import upload
from testnet.datastores.sources.source import Field
from testnet.engine.sequences import Sequencing
from testnet.formats import layouts
from testnet.formats.arrays import MISSING, Levels
from testnet.formats.labels import match_names
from testnet.formats.parser import input_formats
from testnet.networks import Network
from testnet.networks.huggingface import DECODER_LABELS
from testnet.networks.runner import input_dtype

if TYPE_CHECKING:
    from testnet.engine.plan import Job

_MOST_ATTEMPTS = 64


@dataclass(frozen=True)
class Coding:
    """How a categorical input becomes numbers."""

    levels: Levels
    categories: tuple[Hashable, ...]
    one_hot: int | None
    """The number of categories, if each gets a channel."""

    def __call__(self, codes: Tensor, batch: Batch) -> Tensor:
        values = match_names(self.levels.names, self.categories, "categories")[codes.long()]
        if (unknown := values < 0).any():
            at = tuple(unknown.nonzero()[0].tolist())
            got = "a missing value" if values[at] == MISSING else repr(self.levels.names[int(codes[at])])
            fix = "List every level in Network(categories=...), and fill in missing ones."
            raise invalid("data", "one of the categories", got, fix, int(batch.positions[at[0]]))
        return values


@dataclass(frozen=True)
class Feed:
    """One input's way to the network."""

    data_format: str
    layout: str
    dtype: torch.dtype
    coding: Coding | None = None
    real: torch.dtype = torch.float32
    """The dtype for a later batch of floats, where the first had integers."""
    stays_on_cpu: bool = False

    def __call__(self, tensor: Tensor, batch: Batch, device: torch.device, copy: bool) -> Tensor:
        if self.coding:
            tensor = self.coding(tensor, batch)
        if self.data_format != self.layout:
            shape = (1, *tensor.shape[1:])
            tensor = layouts.rearrangement(self.data_format, shape, self.layout, "input_data_formats")(tensor)
        if self.coding and self.coding.one_hot:
            axis = self.layout.index("C")
            tensor = (
                torch.nn.functional.one_hot(tensor, self.coding.one_hot).movedim(-1, axis + 1).flatten(axis, axis + 1)
            )
        dtype = (
            self.real
            if tensor.is_floating_point() and not (self.dtype.is_floating_point or self.dtype.is_complex)
            else self.dtype
        )
        device = torch.device("cpu") if self.stays_on_cpu else device
        if tensor.device != device:
            # In the narrower of the two dtypes. Apple's GPUs have no float64.
            tensor, copy = upload(tensor.to(dtype) if dtype.itemsize < tensor.itemsize else tensor, device), False
        return tensor.to(dtype, copy=copy or not tensor.is_contiguous(), memory_format=torch.contiguous_format)


def _coding(key: Key, levels: Levels, network: Network, options: Options) -> Coding:
    categories = network.categories.get(key) if isinstance(network.categories, Mapping) else network.categories
    if categories is None and not levels.declared:
        fix = (
            "For a categorical input, list its levels in the order of their codes with Network(categories=...). "
            "Tokenize sentences first, and put the paths of images in an ImageDatastore."
        )
        raise invalid("data", "numbers", f"text such as {brief(levels.names[0])}", fix)
    categories = categories or levels.names
    one_hot = len(categories) if options.categorical_input_encoding == "one-hot" else None
    return Coding(levels, categories, one_hot)


def _one_hot_format(sample: Tensor) -> str:
    """The format of unlabelled categorical data, whose channel axis is the one of size 1."""
    if sample.shape[1:].count(1) != 1:
        fix = "Give its format in input_data_formats, such as 'BC' or 'BT'."
        raise invalid("data", "one axis of size 1 for the one-hot channels", f"{tuple(sample.shape[1:])}", fix)
    return "B" + "".join("C" if size == 1 else "U" for size in sample.shape[1:])


def _ways(
    key: Key,
    field: Field,
    sample: Tensor,
    network: Network,
    layout: str | None,
    dtype: torch.dtype | None,
    options: Options,
) -> list[Feed]:
    """The ways to pass one input: first as it is, then in the forms to try if the network refuses that."""
    coding = _coding(key, field.levels, network, options) if field.levels else None
    real = (dtype or torch.get_default_dtype()).to_real()
    given = field.dtype if not coding else real if coding.one_hot else torch.int64
    whole = not (given.is_floating_point or given.is_complex)
    dtypes = [given if network.preprocess else input_dtype(given, dtype), *[torch.int64] * whole]
    dtypes += [
        input_dtype(given, real) if given.is_complex else real,
        *([dtype] if dtype and dtype.is_complex else []),
    ]

    letters = field.format
    if layout:
        choices = [layout]
    elif letters == "B":
        choices = ["BC"] if coding and coding.one_hot else ["BC", "B"] if coding else ["B", "BC"]
    elif not layouts.is_labelled(letters):
        letters = _one_hot_format(sample) if coding and coding.one_hot else letters
        choices = [letters]
    else:
        choices = [layouts.torch_layout(letters)]
        if whole and choices == ["BTC"] and ("C" not in letters or sample.shape[letters.index("C")] == 1):
            choices.insert(int("C" in letters), "BT")
    if coding and coding.one_hot and "C" not in choices[0]:
        raise invalid("input_formats", "a C axis for one-hot inputs", repr(choices[0]))
    feed = Feed(letters, choices[0], dtypes[0], coding, real)
    return [replace(feed, layout=choice, dtype=each) for choice in choices for each in dict.fromkeys(dtypes)]


def feed_attempts(
    job: Job, sample: Batch, sequencing: Sequencing, dtype: torch.dtype | None
) -> Iterator[dict[Key, Feed]]:
    """A feed for each input, in the order in which to try them."""
    network, fields = job.network, job.source.inputs
    # The decoder's labels are no input that the caller gave.
    given = [key for key in fields if key != DECODER_LABELS]
    expected = input_formats(network.input_formats, given, job.traits.parameters, "input_formats")
    ways = []
    for key, column in sample.inputs.items():
        tensor = torch.as_tensor(column)
        if key in sequencing.auxiliary or key == DECODER_LABELS:
            letters = layouts.unlabelled(tensor.ndim)
            own = torch.int64 if key == DECODER_LABELS else tensor.dtype
            # Torch's own packing takes lengths only on the CPU.
            ways.append([Feed(letters, letters, own, stays_on_cpu=key == sequencing.lengths)])
        else:
            ways.append(_ways(key, fields[key], tensor, network, expected[key], dtype, job.options))
    for feeds in itertools.islice(itertools.product(*ways), _MOST_ATTEMPTS):
        yield dict(zip(sample.inputs, feeds, strict=True))
