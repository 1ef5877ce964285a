"""Data and a network, with the arguments that testnet gets and the loop that a user would write instead."""

import csv
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Subset

from benchmarks import models, peers
from testnet.datastores import ImageDatastore

FOUR_METRICS = ["accuracy", "fscore", "auc", "crossentropy"]


@dataclass
class Workload:
    net: nn.Module
    x: object
    labels: torch.Tensor
    classes: int
    metrics: list = field(default_factory=lambda: FOUR_METRICS)
    reduce: Callable | None = None
    """What the loops keep of each batch's outputs, where keeping them whole would be wasteful."""

    def arguments(self):
        return self.x, self.labels

    def loop(self, size, tuned=False, count=None):
        """The outputs for the first `count` observations."""
        return peers.forward_loop(self.net, self.x[:count], size, self.reduce)

    def scorers(self, metric):
        """Each library's way from what `loop` gives, and the labels, to the metric."""
        return peers.implementations(metric, self.classes)

    def sample(self, outputs):
        """Data, and the network's outputs for it, given what `loop` gave."""
        return self.arguments()[0], outputs


class Dense(Workload):
    """An output for each pixel or token. The loops score each batch, and keep its hits, loss and number of cases."""

    def loop(self, size, tuned=False, count=None):
        def scored(x, labels):
            outputs = self.net(x)
            if outputs.ndim == 3:
                outputs, labels = outputs.flatten(0, 1), labels.flatten()
            loss = nn.functional.cross_entropy(outputs, labels, reduction="sum")
            return [(outputs.max(1).indices == labels).sum(), loss, labels.numel()]

        with torch.inference_mode():
            return torch.tensor(
                list(map(scored, self.x[:count].split(size), self.labels[:count].split(size), strict=True))
            ).double()

    def scorers(self, metric):
        column, scale = {"accuracy": (0, 100), "crossentropy": (1, 1)}[metric]
        return {"torch": lambda sums, _: scale * sums[:, column].sum() / sums[:, 2].sum()}

    def sample(self, outputs):
        return self.x[:64], peers.forward_loop(self.net, self.x[:64], 8)


class Sequences(Workload):
    """The loops pad each batch. The tuned one sorts by length first."""

    def __init__(self, net):
        lengths = np.random.default_rng(0).lognormal(3.5, 0.9, 5000).clip(3, 500).astype(int)
        super().__init__(net.eval(), [torch.randn(length, 12) for length in lengths], torch.arange(5000) % 9, 9)

    def forward(self, batch):
        # A careful user of a network without lengths picks each sequence's last step too.
        run = models.GatheringLSTM.forward if isinstance(self.net, models.PlainLSTM) else type(self.net).forward
        return run(self.net, pad_sequence(batch, True), torch.tensor([len(each) for each in batch]))

    def loop(self, size, tuned=False, count=None):
        x = self.x[:count]
        order = torch.tensor([len(each) for each in x]).argsort() if tuned else torch.arange(len(x))
        with torch.inference_mode():
            return torch.cat([self.forward([x[row] for row in rows.tolist()]) for rows in order.split(size)])[
                order.argsort()
            ]


class Sentences(Sequences):
    def __init__(self):
        import transformers

        name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        table = pd.read_csv(models.SHARED_DATA / "sst2/dev.tsv", sep="\t", quoting=csv.QUOTE_NONE)
        self.encoded = transformers.AutoTokenizer.from_pretrained(name)(table.sentence.tolist())
        net = transformers.AutoModelForSequenceClassification.from_pretrained(name)
        ids = [torch.tensor(each) for each in self.encoded.input_ids]
        Workload.__init__(self, net, ids, torch.tensor(table.label.to_numpy()), 2, ["accuracy", "crossentropy"])

    def arguments(self):
        return self.encoded, self.labels

    def forward(self, batch):
        ids = pad_sequence(batch, True)
        return self.net(ids, attention_mask=ids != 0).logits


class Photos(Workload):
    """Crops of scikit-learn's two photographs. The loops use a DataLoader with its best number of workers."""

    def __init__(self):
        import torchvision

        self.folder, rng = tempfile.TemporaryDirectory(), np.random.default_rng(0)
        photos = load_sample_images().images
        for index in range(1000):
            top, left = rng.integers(50), rng.integers(140)
            path = Path(self.folder.name, f"class{index % 10}", f"{index:04}.jpg")
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(photos[index % 2][top : top + 375, left : left + 500]).save(path, quality=90)
        self.transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
        dataset = torchvision.datasets.ImageFolder(self.folder.name, self.transform)
        net = models.with_statistics(
            torchvision.models.resnet18(num_classes=10), next(iter(DataLoader(dataset, 32)))[0]
        )
        super().__init__(net, dataset, torch.tensor(dataset.targets), 10)
        self.workers = min(range(torch.get_num_threads() + 1), key=self._trial)

    def _trial(self, workers):
        self.workers = workers
        return peers.seconds(lambda: self.loop(16, count=128))

    def arguments(self):
        return (ImageDatastore(self.folder.name, transform=self.transform),)

    def loop(self, size, tuned=False, count=None):
        loader = peers.loader(Subset(self.x, range(count or len(self.x))), size, self.workers)
        with torch.inference_mode():
            return torch.cat([self.net(images) for images, _ in loader])
