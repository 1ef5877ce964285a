"""Write four reports: ``python -m examples.reports [FOLDER [NAME]...]``, from the root of the clone.

The data is in ../shared/data: CIFAR-10 (Krizhevsky) with Yerlan Idelbayev's ResNet-20, the UCI breast cancer and
airfoil tables, and Box and Jenkins' airline passengers.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from benchmarks.models import CIFAR_CLASSES, SHARED_DATA, cifar10
from testnet import Network, evaluate


def trained(x, y, loss, hidden, steps):
    """A small network with one output, which standardises its inputs."""
    x, y = (torch.tensor(np.asarray(each), dtype=torch.float32) for each in (x, y))
    net = nn.Sequential(
        nn.BatchNorm1d(x.shape[1], momentum=1), nn.Linear(x.shape[1], hidden), nn.Tanh(), nn.Linear(hidden, 1)
    )
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(net(x)[:, 0], y).backward()
        optimizer.step()
    return net


def split_table(name):
    table = pd.read_csv(SHARED_DATA / "tabular" / name, sep=";").dropna().sample(frac=1, random_state=0)
    return table[: len(table) * 3 // 5], table[len(table) * 3 // 5 :]


def cifar(path):
    net, images, labels = cifar10()
    metadata = {"brightness": images.mean((1, 2, 3)), "contrast": images.std((1, 2, 3))}
    evaluation = evaluate(net, images, labels, class_names=CIFAR_CLASSES, metadata=metadata)
    evaluation.to_html(path, title="ResNet-20 on CIFAR-10")
    return evaluation


def breast_cancer(path):
    train, test = split_table("breast_cancer.csv")
    net = trained(train.iloc[:, :-1], train["diagnose"], nn.BCEWithLogitsLoss(), hidden=3, steps=60)
    evaluation = evaluate(net, test, "diagnose", class_names=["benign", "malignant"], ids=test.index)
    evaluation.to_html(path, title="Breast cancer diagnosis")
    return evaluation


def airfoil(path):
    train, test = split_table("airfoil_self_noise.csv")
    level = train.iloc[:, -1]
    net = trained(train.iloc[:, :-1], (level - level.mean()) / level.std(), nn.MSELoss(), hidden=16, steps=600)
    in_decibels = Network(net, postprocess=lambda y: y * level.std() + level.mean())
    both = pd.concat([train.assign(stage="training"), test.assign(stage="test")])
    print(evaluate(in_decibels, both, level.name, metadata=["stage"]).errors(by="stage"))
    evaluation = evaluate(in_decibels, test, ids=test.index)
    evaluation.to_html(path, title="Airfoil self-noise")
    return evaluation


def airline(path):
    """Each month's growth, from that of the twelve before it. The last four years are the test."""
    table = pd.read_csv(SHARED_DATA / "tabular/airline_passengers.csv", parse_dates=["Month"])
    windows = np.lib.stride_tricks.sliding_window_view(table["Passengers"].to_numpy(np.float32), 14).copy()
    growth = np.diff(np.log(windows))
    net = trained(growth[:-48, :-1], growth[:-48, -1], nn.MSELoss(), hidden=2, steps=300).eval()

    def forecast(history):
        return history[:, -1:] * net(history.log().diff()).exp()

    months = table["Month"][-48:]
    passengers = table["Passengers"][-48:]
    evaluation = evaluate(forecast, windows[-48:, :-1], passengers, task="forecasting", metadata=months)
    evaluation.to_html(path, title="Airline passengers, one month ahead", time="Month")
    return evaluation


REPORTS = {each.__name__: each for each in (cifar, breast_cancer, airfoil, airline)}

if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/reports")
    for name in sys.argv[2:] or REPORTS:
        torch.manual_seed(0)
        print(REPORTS[name](folder / f"{name}.html").metrics(interval=0.95), f"\n{folder / name}.html\n")
