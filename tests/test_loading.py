import inspect
import json
import logging
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn
from torch.export import Dim

from benchmarks.models import SHARED_DATA
from benchmarks.scripting import script
from testnet.core.errors import TestnetError
from testnet.networks.loading import batch_limits, load_model
from testnet.networks.onnx import OnnxModel
from testnet.networks.transforms import default_transform, input_channels
from tests.helpers import eager, needs_shared_data

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8))


def onnx_file(folder, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), folder / "net.onnx")
    return folder / "net.onnx"


@pytest.fixture
def resnet(tmp_path):
    from transformers import ResNetConfig, ResNetForImageClassification

    net = ResNetForImageClassification(ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=3))
    net.save_pretrained(tmp_path)
    return net


@pytest.mark.parametrize(
    ("batch", "limits"),
    [(None, (6, 6)), (Dim("b"), (1, None)), (Dim.AUTO, (1, None)), (Dim("b", min=4, max=16), (4, 16))],
)
def test_exported(tmp_path, batch, limits):
    net, x = nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)).eval(), torch.randn(6, 3, 2, 2)
    program = torch.export.export(net, (x,), dynamic_shapes=({0: batch},))
    torch.export.save(program, tmp_path / "net.pt2")
    model = load_model(tmp_path / "net.pt2")
    assert batch_limits(model) == batch_limits(program.module()) == limits
    assert input_channels(model) == 3
    assert torch.equal(model(x[: limits[0]]), eager(net, x[: limits[0]]))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_foreign_and_broken_files(tmp_path):
    net = nn.Linear(2, 2)
    torch.save(net.state_dict(), tmp_path / "weights.pth")
    torch.save(net, tmp_path / "renamed.pt2")
    script(net).save(tmp_path / "script.pt")
    torch.export.save(torch.export.export(net, (torch.zeros(1, 2),)), tmp_path / "cut.pt2")
    for file in tmp_path / "cut.pt2", onnx_file(tmp_path, "g (float[1] x) => (float[1] y) { y = Relu(x) }"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    (tmp_path / "net.h5").write_text("other")
    for name, message in {
        "weights.pth": "Build the module",
        "renamed.pt2": "checkpoint",
        "script.pt": "TorchScript",
        "cut.pt2": "cut off",
        "net.onnx": "whole",
        "net.h5": "expected a .pt2 file",
        "absent.pt2": "does not exist",
        "": "config.json",
    }.items():
        with pytest.raises(TestnetError, match=message) as caught:
            load_model(tmp_path / name)
        assert str(tmp_path / name) in str(caught.value)


def test_a_missing_extra(tmp_path, monkeypatch):
    (tmp_path / "net.onnx").touch()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(TestnetError, match=r"testnet-torch\[onnx\]"):
        load_model(tmp_path / "net.onnx")


@needs_shared_data
def test_mnist_from_the_onnx_model_zoo():
    model, data = load_model(SHARED_DATA / "mnist/mnist-8.onnx"), np.load(SHARED_DATA / "mnist/test.npz")
    assert (batch_limits(model), input_channels(model), model.output_kind) == ((1, 1), 1, "logits")
    assert list(inspect.signature(model).parameters) == ["Input3"]
    scores = torch.cat([model(x[None, None]) for x in torch.from_numpy(data["images"][:300] / 255)])
    assert (scores.argmax(1).numpy() == data["labels"][:300]).mean() > 0.98


def test_onnx_inputs_and_outputs(tmp_path):
    file = onnx_file(
        tmp_path,
        """g (float[N, 2] x, int32[N] ids)
            => (float[N, 2] z, float[N, 2] p, float[N, 2] moved, float[N, 2] residual, int32[N] same)
            <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, -1}> {
            h = MatMul(x, w)  z = Add(b, h)  s = Softmax(z)  p = Identity(s)
            moved = Add(s, b)  residual = Add(h, x)  same = Identity(ids) }""",
    )
    kinds = {"z": "logits", "p": "probabilities", "moved": None, "residual": None, "same": None}
    x, ids = torch.tensor([[1.0, 0], [1, 1]]).double(), torch.tensor([5, 6])
    for model in OnnxModel(file), OnnxModel(onnxruntime.InferenceSession(file.read_bytes())):
        assert (model.output_kind, batch_limits(model), model.channels) == (kinds, (1, None), None)
        assert model(x, ids)["z"].tolist() == model(ids=ids, x=x)["z"].tolist() == [[2, 1], [5, 5]]
    for inputs, message in ((x, ids.float()), "int32"), ((x, ids << 40), "fit"), ((x,), "ids"), ((x, ids, x), "ids"):
        with pytest.raises(TestnetError, match=message):
            model(*inputs)


def test_onnx_input_names_that_are_no_identifiers(tmp_path):
    model = OnnxModel(onnx_file(tmp_path, 'g (float[N] "input.1") => (float[N] y) { y = Sigmoid("input.1") }'))
    assert model(torch.zeros(1)).item() == model(**{"input.1": torch.zeros(1)}).item() == 0.5
    assert model.output_kind == "probabilities"


def test_a_hugging_face_folder_loads_quietly(resnet, tmp_path, capfd):
    from transformers.utils import logging as switches

    def settings():
        return switches.is_progress_bar_enabled(), logging.getLogger("transformers").level, switches._tqdm_hook

    x = torch.randn(2, 3, 16, 16)
    before, state, _ = settings(), torch.get_rng_state(), capfd.readouterr()
    model = load_model(tmp_path)
    assert (settings(), capfd.readouterr().err) == (before, "")
    assert torch.equal(torch.get_rng_state(), state)
    assert (type(model), model.training, input_channels(model)) == (type(resnet), False, 3)
    assert torch.equal(model(x).logits, eager(resnet, x).logits)


def test_broken_hugging_face_folders(resnet, tmp_path):
    config, weights = json.loads((tmp_path / "config.json").read_text()), tmp_path / "model.safetensors"

    def refused(message, **changes):
        (tmp_path / "config.json").write_text(json.dumps(config | changes))
        with pytest.raises(TestnetError, match=message):
            load_model(tmp_path)

    refused("never run", architectures=["HomeMadeModel"])
    refused(r"classifier\.1\.weight", id2label={0: "a", 1: "b"}, label2id=None)
    resnet.resnet.save_pretrained(tmp_path)
    refused(r"classifier\.1\.weight")
    weights.write_bytes(weights.read_bytes()[:-100])
    refused("cannot load")
    weights.rename(tmp_path / "pytorch_model.bin")
    refused("safetensors")


def test_a_hugging_face_model_brings_its_processor(resnet, tmp_path):
    from transformers import ConvNextImageProcessor

    for model in resnet, load_model(tmp_path):
        with pytest.raises(TestnetError, match=r"transform=\.\.\."):
            default_transform(model)
    ConvNextImageProcessor(do_resize=False, image_mean=[0.5] * 3, image_std=[0.25] * 3).save_pretrained(tmp_path)
    expected = (torch.tensor(np.array(PICTURE)).permute(2, 0, 1) / 255 - 0.5) / 0.25
    torch.testing.assert_close(default_transform(nn.DataParallel(model))(PICTURE), expected)


def test_a_timm_model_brings_its_preprocessing():
    import timm
    from torchvision import transforms as T

    config = {"input_size": (3, 16, 16), "crop_pct": 0.5, "mean": (0.1, 0.2, 0.3), "std": (0.5,) * 3}
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=config | {"interpolation": "bilinear"})
    steps = T.Compose([T.Resize(32), T.CenterCrop(16), T.ToTensor(), T.Normalize(config["mean"], config["std"])])
    assert torch.equal(default_transform(model)(PICTURE), steps(PICTURE))
    with pytest.raises(TestnetError, match="takes 1"):
        default_transform(timm.create_model("test_resnet", in_chans=1))


def test_ordinary_models_import_nothing():
    code = """
import sys, torch
from testnet.networks.loading import batch_limits
from testnet.networks.transforms import default_transform, input_channels
before = set(sys.modules)
for net in torch.nn.Conv2d(8, 8, 1), torch.nn.Linear(3, 3), abs:
    assert (batch_limits(net), default_transform(net), input_channels(net)) == ((1, None), None, None)
assert set(sys.modules) == before and not before & {"PIL", "timm", "transformers", "onnxruntime"}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
