"""Which analyses fit which task."""

from testnet.analysis.record import Record
from testnet.core.errors import TestnetError

_ANY = ("metrics", "errors", "weak_slices")
_CLASSES = (
    *("confusion_matrix", "binary_tests", "class_report", "misclassified", "roc", "precision_recall"),
    *("cumulative_gain", "lift", "rates", "profit", "calibration", "best_threshold"),
)
_ONE_CLASS = ("confusions", "margin", "edge", "loss")
_VALUES = (
    "error_statistics",
    "error_histogram",
    "maximal_errors",
    "goodness_of_fit",
    "outputs",
    "error_autocorrelation",
)


def fitting_analyses(record: Record) -> tuple[str, ...]:
    if not record.classifies:
        return _ANY + _VALUES
    return _ANY + _CLASSES + (() if record.reading.multilabel else _ONE_CLASS)


def check_fits(record: Record, analysis: str) -> Record:
    if analysis not in (fitting := fitting_analyses(record)):
        raise TestnetError(
            f"{analysis}: it does not fit the task {record.task!r}. These do: {', '.join(fitting)}. "
            "If the task is another, pass task= to evaluate."
        )
    return record
