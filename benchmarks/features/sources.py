"""Each kind of data and of file, through an MLP to its accuracy, beside its usual reader and a loop."""

from functools import partial

import datasets
import matio
import numpy as np
import pandas as pd
import scipy.io
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks import models, peers
from benchmarks.scaling import Generated, Stream
from testnet import datastores, testnet

SIZE = 4096
"""The loops' best batch size for this network."""


def of_arrays(net, x, labels):
    outputs = peers.forward_loop(net, torch.as_tensor(x, dtype=torch.float32), SIZE)
    return 100 * (outputs.argmax(1) == torch.as_tensor(labels).flatten()).double().mean()


def of_batches(net, batches):
    with torch.inference_mode():
        return 100 * torch.cat([net(x).argmax(1) == labels for x, labels in batches]).double().mean()


def split(frame):
    return torch.tensor(frame.iloc[:, :-1].to_numpy(np.float32)), torch.tensor(frame.iloc[:, -1].to_numpy())


def loaders(net, dataset, workers=(0, 2)):
    return {f"DataLoader, {n} workers": partial(of_batches, net, peers.loader(dataset, 512, n)) for n in workers}


def in_memory(net, x, labels, frame):
    plain, few = {"loop": partial(of_arrays, net, x, labels)}, len(x) // 5 + 800
    yield "arrays", (x, labels), plain
    yield "float64 arrays", (wide := x.astype(float), labels), {"loop": partial(of_arrays, net, wide, labels)}
    yield "list of arrays", (rows := list(x), labels), {"loop": lambda: of_arrays(net, np.stack(rows), labels)}
    yield "DataFrame", (frame,), {"loop": lambda: of_arrays(net, *split(frame))}
    yield "DataLoader of tensors", (DataLoader(TensorDataset(*split(frame)), 128),), plain
    yield "Dataset", (items := Generated(few),), loaders(net, items)
    yield "IterableDataset", (stream := Stream(few),), loaders(net, stream, [0])
    batches = list(zip(*(each.split(128) for each in split(frame)), strict=True))
    yield "list of batches", (batches,), {"loop": partial(of_batches, net, batches)}
    hub = datasets.Dataset.from_dict({"input": x[:few], "label": labels[:few]})
    read = partial(hub.with_format("torch").iter, SIZE)
    yield "Hugging Face dataset", (hub,), {"iter": lambda: of_batches(net, (each.values() for each in read()))}
    store = datastores.combine(datastores.ArrayDatastore(x), datastores.ArrayDatastore(labels))
    yield "ArrayDatastore", (store,), plain
    yield "MinibatchQueue", (datastores.MinibatchQueue(store),), plain
    doubled = datastores.transform(store.subset(range(few)), lambda row, label: (2 * row, label))
    mapped = partial(map, lambda row, label: (2 * row, label), x[:few], labels[:few])
    stacked = {"loop": lambda: of_arrays(net, *map(np.array, zip(*mapped(), strict=True)))}
    yield "TransformedDatastore", (doubled,), stacked


def in_files(net, x, labels, frame, folder):
    def table(read, path):
        return lambda: of_arrays(net, *split(read(path)))

    def variables(read, path):
        return lambda: of_arrays(net, *map(read(path).get, ("x", "y")))

    np.save(path := folder / "x.npy", x)
    yield "memmap", (mapped := np.load(path, "c"), labels), {"loop": partial(of_arrays, net, mapped, labels)}
    np.savez(path := folder / "test.npz", x=x, y=labels)
    yield ".npz", (path, "y"), {"NumPy": variables(np.load, path)}
    scipy.io.savemat(path := folder / "test.mat", {"x": x, "y": labels[:, None]})
    yield (
        ".mat",
        (path, "y"),
        {"SciPy": variables(scipy.io.loadmat, path), "mat-io": variables(matio.load_from_mat, path)},
    )
    frame.to_parquet(path := folder / "test.parquet")
    yield ".parquet", (path,), {"pandas": table(pd.read_parquet, path)}
    frame[: len(x) // 5 + 800].to_csv(path := folder / "test.csv", index=False)
    arrow = partial(pd.read_csv, engine="pyarrow")
    yield ".csv", (path,), {"pandas": table(pd.read_csv, path), "pandas with Arrow": table(arrow, path)}
    chunks = {"pandas": lambda path=path: of_batches(net, map(split, pd.read_csv(path, chunksize=20_000)))}
    yield "TabularTextDatastore", (datastores.TabularTextDatastore(path),), chunks
    frame[: len(x) // 200 + 100].to_excel(path := folder / "test.xlsx", index=False)
    yield ".xlsx", (path,), {"pandas": table(pd.read_excel, path)}


def images(count, folder):
    rng, net = np.random.default_rng(0), torch.nn.Sequential(torch.nn.Flatten(), *models.mlp(3072, 64, 10))
    for at in range(count // 200 + 100):
        (own := folder / "images" / str(at % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(own / f"{at}.png")
    root, plain = folder / "images", transforms.ToTensor()
    yield net, "image folder", (root,), loaders(net, ImageFolder(root, plain))
    net = torch.nn.Sequential(torch.nn.Flatten(), *models.mlp(1728, 64, 10))
    store = datastores.AugmentedImageDatastore((24, 24), root, output_size_mode="centercrop")
    cropped = ImageFolder(root, transforms.Compose([transforms.CenterCrop(24), plain]))
    yield net, "AugmentedImageDatastore", (store,), loaders(net, cropped)


def contests(count, folder):
    net, x = models.mlp(32, 128, 128, 10).eval(), torch.randn(count, 32).numpy().round(3)
    labels = np.arange(count) % 10
    given = net, x, labels, pd.DataFrame(x).add_prefix("x").assign(label=labels)
    tables = ((net, *each) for source in (in_memory(*given), in_files(*given, folder)) for each in source)
    for source in (tables, images(count, folder)):
        for network, name, data, calls in source:
            yield name, partial(testnet, network, *data, "accuracy", execution_environment="cpu"), calls
