"""`fitcnet` on Fisher's irises: ``python -m examples.classifier [PICTURE]``.

It asks what the examples of Octave's ClassificationNeuralNetwork ask.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_iris

from testnet import evaluate, fitcnet

iris = load_iris()
x, species = iris.data, iris.target_names[iris.target]
model = fitcnet(x, species, iteration_limit=200)
figure = Figure((16, 12), layout="constrained")
panels = iter(figure.subplots(3, 4).flat)


def panel(title):
    ax = next(panels)
    ax.set_title(title)
    return ax


def predictions():
    extremes = [x.min(0), x.mean(0), x.max(0)]
    labels, scores = model.predict(extremes)
    print(pd.DataFrame(scores, labels, model.class_names))
    print(model.compact(), "\nIt predicts the same:", (model.compact().predict(extremes)[0] == labels).all())
    pd.DataFrame(model.predict(x[66:74])[1]).plot.bar(stacked=True, legend=False, ax=panel("Scores sum to 1"))

    lengths, widths = np.meshgrid(np.linspace(0.5, 7.5, 120), np.linspace(0, 3, 120))
    scores = fitcnet(x[:, 2:], species).predict(np.c_[lengths.ravel(), widths.ravel()])[1]
    ax = panel("Regions by petal length and width")
    ax.contourf(lengths, widths, scores.argmax(1).reshape(lengths.shape), alpha=0.3)
    ax.scatter(*x[:, 2:].T, c=iris.target, edgecolors="k")

    evaluate(model, x, species).plot.confusion_matrix(ax=next(panels))
    panel("Score of the chosen class").hist(model.resub_predict()[1].max(1), 20)


def margins():
    values = model.margin(x, species)
    print("Margins: least, median, most", np.quantile(values, [0, 0.5, 1]), "wrong:", (model.resub_margin() <= 0).sum())
    print("Edge:", model.edge(x, species), model.resub_edge(), "mean margin:", values.mean())
    panel("Sorted margins").bar(range(len(values)), np.sort(values))
    panel("Margins by species").boxplot(
        [values[species == name] for name in model.class_names], tick_labels=model.class_names
    )
    edges = [model.edge(x, species, weights=species == name) for name in model.class_names]
    panel("Edge by species").bar(model.class_names, edges)


def losses():
    print("Loss:", model.loss(x, species, "classiferror"), model.resub_loss(), model.loss(x, species, weights=model.w))
    names = ["classiferror", "mincost", "hinge", "quadratic", "binodeviance", "logit", "exponential"]
    panel("One fit under each loss").barh(names, [model.loss(x, species, name) for name in names])
    limits = [5, 10, 25, 50, 100, 200, 400]
    fits = [fitcnet(x, species, iteration_limit=limit) for limit in limits]
    panel("Error by iteration limit").semilogx(limits, [each.resub_loss() for each in fits], "o-")
    panel("Edge by iteration limit").semilogx(limits, [each.resub_edge() for each in fits], "o-")


def cross_validation():
    folds = model.crossval(kfold=5)
    print(folds)
    panel("Seen and unseen rows").bar(["training", "5-fold"], [model.resub_loss(), folds.kfold_loss()])
    panel("Error of each fold").bar(range(5), [folds.kfold_loss(folds=fold) for fold in range(5)])
    few = np.r_[0:15, 50:65, 100:115]
    print("Leave-one-out error:", fitcnet(x[few], species[few]).crossval(leaveout=True).kfold_loss())


if __name__ == "__main__":
    for part in (predictions, margins, losses, cross_validation):
        part()
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "build/classifier.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=70)
