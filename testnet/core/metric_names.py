"""The names of the built-in metrics, apart from their code, so that a misspelt one is refused before torch loads."""

import re
from typing import Any

from testnet.core.errors import brief, invalid
from testnet.core.spelling import choose, plain

NAMES = """accuracy auc average-precision balanced-accuracy binary-crossentropy brier crossentropy dice ece edge
entity-fscore fscore huber indexcrossentropy iou kappa mae mape max-error mcc minkowski mse nse perplexity precision
recall rmse rsquared specificity sse""".split()  # noqa: SIM905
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
    name = choose(argument, word, [*NAMES, *ALIASES, "top5-accuracy"])
    return ALIASES.get(name, name), {}
