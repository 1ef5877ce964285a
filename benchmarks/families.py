"""Twelve families of networks, untrained, with random inputs."""

from functools import partial
from itertools import pairwise

import torch
import torchvision
from torch import nn
from torch.nn import functional as F

from benchmarks import models


def double_convolution(inputs, outputs):
    return nn.Sequential(*models.conv_block(inputs, outputs), *models.conv_block(outputs, outputs))


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128), classes=4):
        super().__init__()
        self.down = nn.ModuleList(map(double_convolution, (3, *widths[:-1]), widths, strict=True))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(double_convolution(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, grow(x)], 1))
        return self.head(x)


def stack(axes, widths, size):
    convolution, norm, pool, mean = (
        getattr(nn, f"{kind}{axes}d") for kind in ("Conv", "BatchNorm", "MaxPool", "AdaptiveAvgPool")
    )
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [convolution(inputs, outputs, size, padding=size // 2), norm(outputs), nn.ReLU(), pool(2)]
    return nn.Sequential(*layers, mean(1), nn.Flatten(), nn.Linear(widths[-1], 10))


class GRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(16, 128, 2, batch_first=True), nn.Linear(128, 10)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


class Encoder(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.tokens, self.places = nn.Embedding(1000, width), nn.Parameter(torch.randn(64, width))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True), 4)
        self.head = nn.Linear(width, 10)

    def forward(self, ids):
        return self.head(self.encoder(self.tokens(ids) + self.places).mean(1))


class LanguageModel(nn.Module):
    """GPT-2 as transformers builds it, with four layers."""

    def __init__(self):
        import transformers

        super().__init__()
        config = transformers.GPT2Config(
            vocab_size=8000, n_embd=256, n_layer=4, n_head=4, bos_token_id=0, eos_token_id=0, use_cache=False
        )
        self.model = transformers.GPT2LMHeadModel(config)

    def forward(self, ids):
        return self.model(ids).logits


class Recommender(nn.Module):
    def __init__(self, fields=12, width=16):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(1000 * (1 + at), width) for at in range(fields))
        self.top = nn.Sequential(
            nn.Linear(fields * width, 256), nn.BatchNorm1d(256), nn.ReLU(), *models.mlp(256, 128, 10)
        )

    def forward(self, ids):
        return self.top(torch.cat([table(ids[:, at]) for at, table in enumerate(self.tables)], 1))


def vision_transformer():
    net = torchvision.models.VisionTransformer(224, 16, 12, 3, 192, 768, num_classes=10)
    nn.init.normal_(net.heads.head.weight)  # it starts at zero
    return net


def named(name):
    return partial(torchvision.models.get_model, name, num_classes=10)


def tokens(*shape):
    return torch.randint(1000, shape)


PHOTO = (3, 224, 224)
# A name's title, network, maker of inputs, shape of an observation, and number of observations on a CPU.
FAMILIES = {
    "depthwise": ("MobileNetV3", named("mobilenet_v3_large"), torch.randn, PHOTO, 512),
    "efficientnet": ("EfficientNet-B0", named("efficientnet_b0"), torch.randn, PHOTO, 256),
    "densenet": ("DenseNet-121", named("densenet121"), torch.randn, PHOTO, 128),
    "convnext": ("ConvNeXt-T", named("convnext_tiny"), torch.randn, PHOTO, 128),
    "vit": ("ViT-Ti/16", vision_transformer, torch.randn, PHOTO, 256),
    "unet": ("U-Net", UNet, torch.randn, (3, 128, 128), 256),
    "conv1d": ("1-D convolutions", partial(stack, 1, (8, 64, 128, 256), 7), torch.randn, (8, 512), 4000),
    "conv3d": ("3-D convolutions", partial(stack, 3, (1, 16, 32, 64), 3), torch.randn, (1, 32, 32, 32), 512),
    "gru": ("GRU", GRU, torch.randn, (100, 16), 4000),
    "encoder": ("`nn.TransformerEncoder`", Encoder, tokens, (64,), 2000),
    "language": ("GPT-2 of four layers", LanguageModel, tokens, (128,), 256),
    "embeddings": ("embeddings and an MLP", Recommender, tokens, (12,), 400_000),
}
