"""The networks of the benchmarks, which the tests use too."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def mlp(*widths):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def conv_block(inputs, outputs, **options):
    return [nn.Conv2d(inputs, outputs, 3, padding=1, **options), nn.BatchNorm2d(outputs), nn.ReLU()]


def small_cnn():
    return nn.Sequential(
        *conv_block(1, 8),
        nn.MaxPool2d(2),
        *conv_block(8, 16),
        nn.MaxPool2d(2),
        *conv_block(16, 32),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 10),
    )


def plain_stack():
    layers = []
    for inputs, outputs in [(3, 32), (32, 64), (64, 128)]:
        layers += [*conv_block(inputs, outputs), *conv_block(outputs, outputs), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


class BasicBlock(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.widens = inputs != width
        self.conv1 = nn.Conv2d(inputs, width, 3, 2 if self.widens else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x):
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        quarter = y.shape[1] // 4
        y += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, quarter, quarter)) if self.widens else x
        return F.relu(y)


class ResNet20(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(BasicBlock(inputs, width), BasicBlock(width, width), BasicBlock(width, width))
            for inputs, width in [(16, 16), (16, 32), (32, 64)]
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        x = self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x))))))
        return self.linear(F.avg_pool2d(x, x.shape[3]).view(x.size(0), -1))


class GatheringLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(12, 100, batch_first=True), nn.Linear(100, 9)

    def forward(self, x, lengths):
        return self.head(self.lstm(x)[0][torch.arange(len(x)), lengths - 1])


class PackingLSTM(GatheringLSTM):
    def forward(self, x, lengths):
        return self.head(self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[1][0][-1])


class PlainLSTM(GatheringLSTM):
    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


def cifar10():
    """The pretrained ResNet-20, and the test images (BCSS) and labels."""
    net = ResNet20()
    with np.load(SHARED_DATA / "cifar10/resnet20.npz") as weights, np.load(SHARED_DATA / "cifar10/test.npz") as data:
        net.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        images, labels = torch.from_numpy(data["images"]), torch.from_numpy(data["labels"]).long()
    images = (images / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return net.eval(), images.permute(0, 3, 1, 2).contiguous(), labels


def cifar_test():
    """As a factory for ``testnet run``."""
    _, images, labels = cifar10()
    return {"data": images, "targets": labels, "class_names": CIFAR_CLASSES}


def with_statistics(net, x):
    """An untrained network in evaluation mode, with the BatchNorm statistics of a real pass over `x`."""
    for module in net.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = None
    with torch.no_grad():
        net.train()(x)
    return net.eval()
