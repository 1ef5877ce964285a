"""Models from files, and the batch sizes that they accept."""

import json
import logging
import os
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from testnet.core.errors import TestnetError, brief, invalid
from testnet.core.libraries import is_instance, require
from testnet.core.writing import as_path
from testnet.networks.onnx import OnnxModel

_EXPECTED = "a .pt2 file, an .onnx file or a Hugging Face folder"
CHECKPOINTS = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".pickle", ".safetensors", ".tar")
_BUILD_IT = "Build the module in Python, load the weights into it and pass that, or save it with torch.export.save."
_LOAD_IT = "Save the original module with torch.export.save, or pass torch.jit.load(path) if your torch has it."


def load_model(path: str | os.PathLike[str]) -> Callable[..., Any]:
    """The model in a `.pt2` file, an `.onnx` file or a Hugging Face folder, on the CPU. A `.pt2` file can run code.

    >>> file = getfixture("tmp_path") / "net.pt2"
    >>> torch.export.save(torch.export.export(torch.nn.Linear(3, 2), (torch.zeros(4, 3),)), file)
    >>> load_model(file)(torch.zeros(4, 3)).shape
    torch.Size([4, 2])
    """
    if not isinstance(path, str | os.PathLike):
        raise invalid("net", f"the path of {_EXPECTED}", brief(path))
    file = as_path(path).absolute()
    if not file.exists():
        raise invalid("net", _EXPECTED, f"{file}, which does not exist", "Check the path: nothing is downloaded.")
    if file.is_dir():
        return _load_hugging_face(file)
    if file.suffix.lower() == ".onnx":
        return OnnxModel(file)
    members = _members(file)
    if "testnet.json" in members:
        raise invalid("net", _EXPECTED, f"{file}, which testnet saved", "For a classifier, pass loadmodel(path).")
    if "constants.pkl" in members:
        raise invalid("net", _EXPECTED, f"{file}, a TorchScript file", _LOAD_IT)
    if "data.pkl" in members or file.suffix.lower() in CHECKPOINTS:
        raise invalid("net", _EXPECTED, f"{file}, a checkpoint or a pickle", _BUILD_IT)
    if file.suffix.lower() != ".pt2":
        raise invalid("net", _EXPECTED, file)
    if not members & {"archive_format", "version"}:
        raise invalid("net", "a whole .pt2 archive", f"{file}, which is cut off or is none", "Copy or export it again.")
    return _load_exported(file)


def batch_limits(model: object, axis: int = 0) -> tuple[int, int | None]:
    """The smallest and the largest batch that a model accepts along `axis` of its first input; None for no limit.

    >>> batch_limits(torch.nn.Linear(3, 2))
    (1, None)
    """
    size = next((shape[axis] for shape in input_shapes(model) if len(shape) > axis), None)
    if isinstance(size, int):
        return size, size
    bounds = size is not None and dict(getattr(model, "range_constraints", ())).get(size.node.expr)
    if not bounds:
        return 1, None
    # torch.export writes a lower bound of 2 where it has none, and does not enforce it.
    return int(bounds.lower) if bounds.lower > 2 else 1, int(bounds.upper) if bounds.upper < sys.maxsize - 1 else None


def is_exported(model: object) -> bool:
    return is_instance(model, "torch.export._unlift", "_StatefulGraphModule")


def input_shapes(model: object) -> list[tuple[Any, ...]]:
    """The shapes that an ONNX or exported model declares. A size that may vary is None or a `SymInt`."""
    if isinstance(model, OnnxModel):
        return model.input_shapes
    if not is_exported(model):
        return []
    examples = [node.meta.get("val") for node in model.graph.find_nodes(op="placeholder")]  # type: ignore[attr-defined]
    return [tuple(map(_settled, each.shape)) for each in examples if isinstance(each, torch.Tensor)]


def _settled(size: Any) -> Any:
    """A symbolic size that tracing found to be fixed, as that number."""
    return int(size.node.expr) if isinstance(size, torch.SymInt) and size.node.expr.is_number else size


def _members(file: Path) -> set[str]:
    """The names in one of torch's zip archives, without the folder that holds them all."""
    try:
        with zipfile.ZipFile(file) as archive:
            return {name.split("/", 1)[-1] for name in archive.namelist()}
    except zipfile.BadZipFile:
        return set()
    except OSError as error:
        raise TestnetError(f"net: cannot read {file}: {error.strerror}.") from error


def _load_exported(file: Path) -> Callable[..., Any]:
    from torch.export.passes import move_to_device_pass

    try:
        with file.open("rb") as stream:
            return move_to_device_pass(torch.export.load(stream), "cpu").module()
    except Exception as error:
        raise TestnetError(
            f"net: torch {torch.__version__} cannot load {file}. Export it again with this version, from the CPU "
            f"if this machine has no GPU, and import any custom operators first. torch says: {error}"
        ) from error


def _load_hugging_face(folder: Path) -> Callable[..., Any]:
    name = _architecture(folder)
    transformers = require("transformers", "huggingface", "A Hugging Face folder")
    kind: Any = getattr(transformers, name, None)
    if not isinstance(kind, type) or not issubclass(kind, transformers.PreTrainedModel):
        fix = "Code in a folder is never run: load the model in Python and pass that."
        raise invalid("net", "an architecture that transformers has", f"{name!r} in {folder}", fix)
    if not any(folder.glob("*.safetensors")):
        fix = "Load the model in Python and pass that, or write it again with save_pretrained."
        raise invalid("net", "weights in .safetensors files", f"none in {folder}", fix)
    options = {"local_files_only": True, "use_safetensors": True, "trust_remote_code": False}
    try:
        with _quiet(transformers), torch.random.fork_rng(devices=[]):
            model, report = kind.from_pretrained(  # type: ignore[attr-defined]
                str(folder), output_loading_info=True, ignore_mismatched_sizes=True, **options
            )
    except Exception as error:
        raise TestnetError(f"net: cannot load {folder}. Copy or save it again. transformers says: {error}") from error
    if lacking := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        raise TestnetError(
            f"net: {folder} has no weights of the right shape for {brief(lacking)} of {name}, so they would be "
            "random. Save the whole trained model with save_pretrained."
        )
    return model.eval()


def _architecture(folder: Path) -> str:
    try:
        return str(json.loads((folder / "config.json").read_bytes())["architectures"][0])
    except (OSError, ValueError, LookupError, TypeError) as error:
        expected = 'a Hugging Face folder, whose config.json lists "architectures"'
        raise invalid("net", expected, folder, "Write it with save_pretrained, or pass the module.") from error


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    logger, switches = logging.getLogger("transformers"), transformers.utils.logging
    with ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        # disable_progress_bar would also overwrite huggingface_hub's settings, which cannot be put back.
        if hasattr(switches, "set_tqdm_hook"):
            before = switches.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
            undo.callback(switches.set_tqdm_hook, before)
        yield
