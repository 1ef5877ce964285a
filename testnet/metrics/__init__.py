"""Metric objects, for when a name is not enough: ``FScoreMetric(average_type="weighted")``."""

from testnet.metrics.classification import (
    AccuracyMetric,
    BalancedAccuracyMetric,
    DiceMetric,
    FScoreMetric,
    IoUMetric,
    KappaMetric,
    MCCMetric,
    PrecisionMetric,
    RecallMetric,
    SpecificityMetric,
)
from testnet.metrics.custom import Metric
from testnet.metrics.probability import (
    BinaryCrossEntropyMetric,
    BrierMetric,
    CrossEntropyMetric,
    ECEMetric,
    EdgeMetric,
    IndexCrossEntropyMetric,
    PerplexityMetric,
)
from testnet.metrics.ranking import AUCMetric, AveragePrecisionMetric
from testnet.metrics.regression import (
    HuberMetric,
    MAEMetric,
    MAPEMetric,
    MaxErrorMetric,
    MinkowskiMetric,
    MSEMetric,
    NSEMetric,
    RMSEMetric,
    RSquaredMetric,
    SSEMetric,
)
from testnet.metrics.spans import EntityFScoreMetric

__all__ = [
    "AUCMetric",
    "AccuracyMetric",
    "AveragePrecisionMetric",
    "BalancedAccuracyMetric",
    "BinaryCrossEntropyMetric",
    "BrierMetric",
    "CrossEntropyMetric",
    "DiceMetric",
    "ECEMetric",
    "EdgeMetric",
    "EntityFScoreMetric",
    "FScoreMetric",
    "HuberMetric",
    "IndexCrossEntropyMetric",
    "IoUMetric",
    "KappaMetric",
    "MAEMetric",
    "MAPEMetric",
    "MCCMetric",
    "MSEMetric",
    "MaxErrorMetric",
    "Metric",
    "MinkowskiMetric",
    "NSEMetric",
    "PerplexityMetric",
    "PrecisionMetric",
    "RMSEMetric",
    "RSquaredMetric",
    "RecallMetric",
    "SSEMetric",
    "SpecificityMetric",
]
