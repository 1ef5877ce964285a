"""Metric objects, for when a name is not enough: ``FScoreMetric(average_type="weighted")``."""

from typing import TYPE_CHECKING

from testnet.core.libraries import lazy_names
from testnet.core.metric_names import METRICS

if TYPE_CHECKING:
    from testnet.metrics.classification import *  # noqa: F403
    from testnet.metrics.custom import Metric as Metric
    from testnet.metrics.probability import *  # noqa: F403
    from testnet.metrics.ranking import *  # noqa: F403
    from testnet.metrics.regression import *  # noqa: F403
    from testnet.metrics.spans import *  # noqa: F403
else:
    _HOMES = {"Metric": "custom"} | {kind: module for module, kind in METRICS.values()}
    __all__ = sorted(_HOMES)
    __getattr__ = lazy_names(__name__, _HOMES)

    def __dir__() -> list[str]:
        return __all__
