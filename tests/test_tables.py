"""The roles of a table's columns, and files and folders as `data`."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytest import approx
from torch import nn
from torchvision import datasets, transforms

from testnet import Network, TestnetError, minibatchpredict, testnet
from testnet.datastores import ArrayDatastore, AugmentedImageDatastore, ImageDatastore, combine
from tests.helpers import Lambda

FRAME = pd.DataFrame({"a": [1.0, 2.0], "size": ["low", "high"], "b": [3, 4], "y": [0.5, 1.5]})
LEVELS = {"size": ["low", "mid", "high"]}


def features(frame, encoding="integer", **keywords):
    return minibatchpredict(Network(nn.Identity(), **keywords), frame, categorical_input_encoding=encoding).tolist()


def test_columns_are_selected_by_name():
    assert features(FRAME, feature_names=["b", "a"]) == [[3, 1], [4, 2]]
    assert testnet(Network(nn.Identity(), feature_names=["a"]), FRAME, "mae") == 0.5
    with pytest.raises(TestnetError, match=r"feature_names.*'c'"):
        features(FRAME, feature_names=["a", "c"])
    with pytest.raises(TestnetError, match="no target"):
        testnet(Network(nn.Identity(), feature_names=["y"]), FRAME, "y", "mae")


def test_categorical_columns_keep_their_codes_when_a_level_is_absent():
    assert features(FRAME, categories=LEVELS) == [[1, 0, 3, 0.5], [2, 2, 4, 1.5]]
    assert features(FRAME.iloc[:, :3], "one-hot", categories=LEVELS) == [[1, 1, 0, 0, 3], [2, 0, 0, 1, 4]]
    assert features(FRAME[["size"]].astype(pd.CategoricalDtype(["mid", "high", "low"]))) == [[2], [1]]
    assert features(FRAME[["b"]], categories={"b": [4, 3]}) == [[1], [0]]
    with pytest.raises(TestnetError, match=r"column 'size'.*categories"):
        features(FRAME)
    with pytest.raises(TestnetError, match="'high' at observation 1"):
        features(FRAME, categories={"size": ["low"]})


def test_several_targets_and_weights():
    frame = pd.DataFrame({"t": [0.0, 0], "a": [1.0, 2], "w": [3, 1], "b": [3.0, 6], "u": [0.0, 0]})
    assert testnet(nn.Identity(), frame, ["t", "u"], "mae", weights="w") == (3 * 4 + 8) / 8


def test_a_csv_with_awkward_classes(tmp_path):
    (tmp_path / "x.csv").write_text(",a,b,c,region\n7,5,0,0,EU\n8,0,5,0,NA\n9,0,0,5,None\n", encoding="utf-8-sig")
    assert testnet(lambda x: 1.0 * x, tmp_path / "x.csv", "accuracy") == 100


def test_errors_name_the_file_and_the_line(tmp_path):
    (tmp_path / "x.csv").write_text("Results\n\na;b;ok\n1,5;2;yes\n\n3;1;maybe\n4;1;no\n")
    with pytest.raises(TestnetError, match=r"x\.csv, line 6.*'maybe'"):
        testnet(nn.Identity(), tmp_path / "x.csv", "accuracy", class_names=["no", "yes"])
    with pytest.raises(TestnetError, match=r"x\.csv.*'label'"):
        testnet(nn.Identity(), tmp_path / "x.csv", "label", "accuracy")
    with pytest.raises(TestnetError, match="does not exist"):
        testnet(nn.Identity(), tmp_path / "y.csv", "accuracy")


def test_variables(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.ones((2, 1)), z=np.full((2, 1), 5.0), y=np.zeros(2), w=[1, 0])
    assert testnet(torch.add, tmp_path / "x.npz", "y", "mae", inputs=["x", "z"], weights="w") == 6
    with pytest.raises(TestnetError, match=r"inputs.*\['x', 'z', 'w'\]"):
        testnet(nn.Identity(), tmp_path / "x.npz", "y", "mae")


def folder(root, colours):
    for name, colour in colours.items():
        (root / name).mkdir()
        for index, size in enumerate([(4, 4), (6, 5), (4, 4)]):
            Image.new("RGB", size, colour).save(root / name / f"{index}.png")
    return root


def brightest_channel():
    conv = nn.Conv2d(3, 3, 1, bias=False)
    nn.init.dirac_(conv.weight)
    return nn.Sequential(conv, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def test_a_folder_that_lacks_a_class(tmp_path):
    root, net = folder(tmp_path, {"a": "red", "c": "blue"}), brightest_channel()
    for data in (
        root,
        ImageDatastore(root),
        AugmentedImageDatastore((3, 3), root),
        datasets.ImageFolder(root, transforms.ToTensor()),
        datasets.ImageFolder(root),
    ):
        assert testnet(net, data, "accuracy", class_names=["a", "b", "c"]) == 100
        with pytest.raises(TestnetError, match="class_names"):
            testnet(net, data, "accuracy")


def test_numbered_folders(tmp_path):
    root = folder(tmp_path, {str(number): (number, 0, 0) for number in range(11)})
    net = Lambda(lambda s, x: -(255 * x[:, 0].mean((1, 2))[:, None] - torch.arange(11)).abs())
    assert testnet(net, root, "accuracy", class_names=range(11)) == 100
    with pytest.raises(TestnetError, match=r"by text.*by number"):
        testnet(net, root, "accuracy")


def test_images_reach_the_network_with_its_channels(tmp_path):
    (tmp_path / "a").mkdir()
    for mode, name in [("RGB", "1.JPG"), ("L", "2.jpeg"), ("P", "3.png"), ("RGBA", "4.png"), ("CMYK", "5.jpg")]:
        Image.new("RGB", (4, 4), "white").convert(mode).save(tmp_path / "a" / name)
    Image.fromarray(np.full((4, 4), 65535, np.uint16)).save(tmp_path / "a/6.png")
    (tmp_path / "a/.DS_Store").write_text("x")
    (tmp_path / "a/._x.jpg").write_text("x")
    for channels in (1, 3):
        net = Lambda(lambda s, x: x + 0 * s.conv(x), conv=nn.Conv2d(channels, 1, 1))
        torch.testing.assert_close(minibatchpredict(net, tmp_path), torch.ones(6, channels, 4, 4))


def test_transforms_and_other_targets(tmp_path):
    root = folder(tmp_path, {"a": "red"})
    net = Network(nn.Flatten(), transform=lambda image: torch.full([1], 2.0))
    for data in (root, torch.utils.data.DataLoader(torch.utils.data.Subset(ImageDatastore(root), [2, 0, 1]), 2)):
        assert minibatchpredict(net, data).tolist() == [[2]] * 3
    own = ImageDatastore(root, transform=lambda image: torch.full([1], float(image.width)))
    assert (
        testnet(net, own, [4, 4, 4], "mae")
        == testnet(net, combine(own, ArrayDatastore([4, 4, 4])), "mae")
        == approx(2 / 3)
    )


def test_a_cut_image_and_an_unknown_class_name_their_files(tmp_path):
    root = folder(tmp_path, {"a": "red", "z": "blue"})
    with pytest.raises(TestnetError, match=r"z.0\.png.*'z'"):
        testnet(brightest_channel(), root, "accuracy", class_names=["a", "b", "c"])
    Image.effect_noise((64, 64), 50).save(root / "z/cut.jpg")
    (root / "z/cut.jpg").write_bytes((root / "z/cut.jpg").read_bytes()[:1000])
    with pytest.raises(TestnetError, match=r"cut\.jpg"):
        minibatchpredict(brightest_channel(), root)
