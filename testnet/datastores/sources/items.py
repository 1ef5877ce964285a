"""Tell the inputs from the targets in the items of datasets, loaders and datastores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import torch

from testnet.core.batch import Key
from testnet.core.errors import brief, invalid
from testnet.core.libraries import is_instance
from testnet.datastores.sources.given import Listed, is_array, members
from testnet.datastores.sources.needs import Needs
from testnet.formats.formatted import dlarray

TARGET_KEYS = ("labels", "label", "target", "targets")
DESCRIBING = "metadata, ids or groups"


@dataclass
class Parts:
    """Some observations, as the caller's own arrays and lists."""

    inputs: dict[Key, Any]
    targets: dict[Key, Any] = field(default_factory=dict)
    weights: Any = None
    borrowed: bool = False
    """Whether their memory may be reused once the next ones are asked for."""
    columns: dict[Any, Any] = field(default_factory=dict)
    """What describes them, if that is kept: the columns that were named, and a table's features."""


def is_record(item: Any) -> bool:
    """Whether an item is several parts, and not one array."""
    if type(item) is list and set(map(type, item)) <= {int, float}:
        return False
    if isinstance(item, list):
        return not all(isinstance(each, Number | str) for each in item)
    return isinstance(item, tuple | Mapping)


def by_part(items: Sequence[Any], start: int, top: bool = True) -> Any:
    """Items of one observation each as one item of the same structure, with a `Listed` for each part."""
    first = items[0]
    if not (is_record(first) if top else isinstance(first, Mapping) or members(first).get(0) is not first):
        return Listed(list(items))
    keys = list(first) if isinstance(first, Mapping) else range(len(first))
    if set(map(type, items)) == {tuple} and set(map(len, items)) == {len(first)}:
        return tuple(by_part(part, start, top=False) for part in zip(*items, strict=True))
    if set(map(type, items)) == {dict} and set(map(tuple, items)) == {tuple(keys)}:
        return dict(zip(keys, by_part([tuple(item.values()) for item in items], start), strict=True))
    for position, item in enumerate(items, start):
        if not is_record(item) or (
            item.keys() != first.keys() if isinstance(item, Mapping) else len(item) != len(first)
        ):
            raise invalid("data", f"the {len(first)} parts of the first item in every item", brief(item), at=position)
    parts = [by_part([item[key] for item in items], start, top=False) for key in keys]
    return dict(zip(keys, parts, strict=True)) if isinstance(first, Mapping) else tuple(parts)


def is_batch(item: Any, needs: Needs, vectors: bool) -> bool:
    """For an item that could be either: whether it holds several observations, and not one.

    `vectors` says that an input with one axis is an observation, and not a batch of numbers.
    """
    if isinstance(item, Mapping) and not all(map(is_array, item.values())):
        return False
    parts = split_item(item, needs, apart=False)
    values, keys = [*parts.inputs.values(), *parts.targets.values()], list(parts.inputs)
    if not all(map(is_array, values)):
        return False
    sizes = [tuple(each.shape) if hasattr(each, "shape") else (len(each), *[0] * is_array(each[0])) for each in values]
    letters = (
        (values[0].dims if isinstance(values[0], dlarray) else None)
        or needs.formats(needs.options.input_data_formats, keys, "input_data_formats")[keys[0]]
        or needs.formats(needs.input_formats, keys, "input_formats")[keys[0]]
    )
    if letters and not isinstance(values[0], list):
        return "B" in letters and len(letters) == len(sizes[0])
    if len(sizes[0]) == 1 and (vectors or needs.targets_optional or needs.parameters.auxiliary):
        return False
    # MATLAB's images have their observations last.
    counts = {sizes[0][0], sizes[0][-1]} if len(sizes[0]) > 3 else {sizes[0][0]}
    return all(size[0] in counts for size in sizes)


def split_item(item: Any, needs: Needs, apart: bool) -> Parts:
    """With `apart`, the caller has passed the targets separately."""
    if isinstance(item, Mapping):
        parts = split_mapping(item, needs, selective=True, names=needs.target_keys)
    elif not is_record(item):
        parts = Parts({0: item})
    else:
        # Where the targets may be left out, a last part of zeros and ones is a mask.
        unlabelled = needs.targets_optional and (len(item) == 1 or _is_binary(item[-1]))
        parts = _split_sequence(list(item), needs, needs.scores and not apart and not unlabelled)
    parts.inputs = {key: _decoded(value, needs) for key, value in parts.inputs.items()}
    return parts if needs.scores else Parts(parts.inputs)


def _split_sequence(values: list[Any], needs: Needs, has_targets: bool) -> Parts:
    first, required = values[0], len(needs.parameters.required - needs.parameters.auxiliary)
    # A loader's collate function turns tuples into lists.
    collated = isinstance(first, list) and len(first) == required > 1 and len(values) <= 2
    inputs: dict[Key, Any]
    if isinstance(first, Mapping) or members(first).get(0) is not first or collated:
        inputs = (
            split_mapping(first, needs, selective=True).inputs if isinstance(first, Mapping) else dict(enumerate(first))
        )
        rest = values[1:]
    else:
        formats = [
            each
            for each in (needs.input_names, needs.options.input_data_formats, needs.input_formats)
            if isinstance(each, list | tuple)
        ]
        spare = has_targets or needs.parameters.any_positional
        count = len(formats[0]) if formats else needs.parameters.input_count(max(1, len(values) - spare))
        inputs, rest = dict(enumerate(values[:count])), values[count:]
    return Parts(inputs, members(rest[0]) if len(rest) == 1 else dict(enumerate(rest)))


def split_mapping(item: Mapping[Any, Any], needs: Needs, selective: bool, names: Sequence[Key] = ()) -> Parts:
    """`names` are the targets' keys. With `selective`, entries that the network does not name are left out."""
    values, parameters, weights = dict(item), needs.parameters, None
    if isinstance(needs.options.weights, str):
        if needs.options.weights not in values:
            raise invalid("weights", f"one of {list(values)}", brief(needs.options.weights))
        weights = values.pop(needs.options.weights)
    columns = take_described(values, needs, keep={*parameters.required, *names})
    if missing := [name for name in names if name not in values]:
        raise invalid("targets", f"names among {list(values)}", brief(missing[0]))
    found = [key for key in TARGET_KEYS if key in values and key not in parameters.required]
    names = names or [name for name in needs.output_names or () if name in values] or found[:1]
    targets = {name: values.pop(name) for name in names}
    values = {key: value for key, value in values.items() if key not in found}

    wanted = {*(needs.input_names or parameters.named), *parameters.auxiliary}
    named = {key: value for key, value in values.items() if key in wanted}
    if named.keys() - parameters.auxiliary:
        inputs = named if selective and not parameters.any_keyword else values
    else:
        others = [key for key in values if key not in named]
        if selective and len(others) > 1:
            others = [key for key in others if _holds_arrays(values[key])] or others
        if len(others) == 1 and (parameters.positional or parameters.any_positional):
            inputs = {0: values[others[0]], **named}
        elif parameters.any_keyword and not any(isinstance(_first(values[key]), str) for key in others):
            inputs = {key: values[key] for key in others} | named
        else:
            fix = (
                "Name the inputs after the parameters of forward, or list them in Network(input_names=...); tokenize "
                "any text. Call the target 'label', or name it with targets=. With a column for each feature, pass a "
                "DataFrame, such as a dataset's to_pandas()."
            )
            raise invalid("data", f"the network's inputs {list(parameters.positional[:6])}", brief(list(values)), fix)
    # The first input leads: it is the one whose layout and time steps the others follow.
    order = sorted(
        inputs,
        key=lambda key: (isinstance(key, str), key in parameters.auxiliary, key not in parameters.positional[:1]),
    )
    keyed = len(targets) > 1 or any(name in (needs.output_names or ()) for name in targets)
    targets = targets if keyed else dict(enumerate(targets.values()))
    return Parts({key: inputs[key] for key in order}, targets, weights, columns=columns)


def take_described(values: dict[Any, Any], needs: Needs, keep: Collection[Any] = ()) -> dict[Any, Any]:
    """Move the entries that describe the observations out of `values`, but leave those in `keep` there too."""
    columns = {}
    for name in needs.described or ():
        if name not in values:
            raise invalid(DESCRIBING, f"names among {brief(list(values))}", brief(name))
        value = values[name] if name in keep else values.pop(name)
        columns[name] = value.values if isinstance(value, Listed) else value
    return columns


def _first(value: Any) -> Any:
    values = value.values if isinstance(value, Listed) else value
    return values[0] if isinstance(values, list | tuple) and values else values


def _is_binary(value: Any) -> bool:
    first = torch.as_tensor(_first(value))
    return bool(((first == 0) | (first == 1)).all())


def _holds_arrays(value: Any) -> bool:
    """Whether each observation is an array or an image. A number beside other entries may be just an id."""
    if isinstance(value, Listed | list | tuple):
        first = _first(value)
        if first is not getattr(value, "values", value):
            return (is_array(first) and not isinstance(_first(first), str)) or is_instance(first, "PIL.Image", "Image")
        value = first
    return len(getattr(value, "shape", ())) > 1


def _decoded(value: Any, needs: Needs) -> Any:
    """Pillow's images as tensors."""
    if not is_instance(_first(value), "PIL.Image", "Image") or not isinstance(value, Listed | list):
        return value
    from testnet.datastores.files.images import image_to_tensor

    channels, transform = needs.image_channels(), needs.image_transform()
    return Listed(
        [image_to_tensor(each, channels, transform) for each in (value.values if isinstance(value, Listed) else value)]
    )


def array_parts(data: Any, targets: Any, needs: Needs) -> Parts:
    """Of data that is in memory: an array or list, or a tuple or dict of them."""
    if isinstance(data, Mapping):
        names = [targets] if isinstance(targets, str) else []
        parts = split_mapping(
            data,
            needs,
            selective=is_instance(data, "transformers.tokenization_utils_base", "BatchEncoding"),
            names=names,
        )
        targets = None if names else targets
    else:
        parts = Parts(members(data))
    weights = needs.options.weights if parts.weights is None else parts.weights
    inputs = {key: _decoded(value, needs) for key, value in parts.inputs.items()}
    wanted = (parts.targets if targets is None else members(targets)) if needs.scores else {}
    return Parts(inputs, wanted, weights, columns=parts.columns)
