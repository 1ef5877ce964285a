"""The table of built-in metrics, apart from their code, so that a misspelt name is refused before torch loads."""

import re
from typing import Any

from testnet.core.errors import brief, invalid
from testnet.core.spelling import choose, plain

METRICS = {
    "accuracy": ("classification", "AccuracyMetric"),
    "auc": ("ranking", "AUCMetric"),
    "average-precision": ("ranking", "AveragePrecisionMetric"),
    "balanced-accuracy": ("classification", "BalancedAccuracyMetric"),
    "binary-crossentropy": ("probability", "BinaryCrossEntropyMetric"),
    "brier": ("probability", "BrierMetric"),
    "crossentropy": ("probability", "CrossEntropyMetric"),
    "dice": ("classification", "DiceMetric"),
    "ece": ("probability", "ECEMetric"),
    "edge": ("probability", "EdgeMetric"),
    "entity-fscore": ("spans", "EntityFScoreMetric"),
    "fscore": ("classification", "FScoreMetric"),
    "huber": ("regression", "HuberMetric"),
    "indexcrossentropy": ("probability", "IndexCrossEntropyMetric"),
    "iou": ("classification", "IoUMetric"),
    "kappa": ("classification", "KappaMetric"),
    "mae": ("regression", "MAEMetric"),
    "mape": ("regression", "MAPEMetric"),
    "max-error": ("regression", "MaxErrorMetric"),
    "mcc": ("classification", "MCCMetric"),
    "minkowski": ("regression", "MinkowskiMetric"),
    "mse": ("regression", "MSEMetric"),
    "nse": ("regression", "NSEMetric"),
    "perplexity": ("probability", "PerplexityMetric"),
    "precision": ("classification", "PrecisionMetric"),
    "recall": ("classification", "RecallMetric"),
    "rmse": ("regression", "RMSEMetric"),
    "rsquared": ("regression", "RSquaredMetric"),
    "specificity": ("classification", "SpecificityMetric"),
    "sse": ("regression", "SSEMetric"),
}
"""Each name's module in `testnet.metrics`, and its class."""
ALIASES = {"mean-absolute-error": "mae", "l1loss": "mae", "mean-squared-error": "mse", "l2loss": "mse"}


def read_metric_name(word: str, argument: str = "metrics") -> tuple[str, dict[str, Any]]:
    """The metric that `word` spells, and the options that it implies.

    >>> read_metric_name("Top3Accuracy"), read_metric_name("L1Loss")
    (('accuracy', {'num_top_k_classes': 3}), ('mae', {}))
    """
    if top := re.fullmatch(r"top(\d{1,9})accuracy", plain(word)):
        return "accuracy", {"num_top_k_classes": int(top[1])}
    if plain(word) in ("f1", "f1score"):
        raise invalid(argument, "a known name", brief(word), "Did you mean 'fscore'?")
    name = choose(argument, word, [*METRICS, *ALIASES, "top5-accuracy"])
    return ALIASES.get(name, name), {}
