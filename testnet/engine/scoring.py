"""The consumer that turns outputs into the values of metrics."""

from collections.abc import Sequence

from torch import Tensor, nn

from testnet.core.batch import Batch, Key
from testnet.core.options import Options
from testnet.datastores.source import Source
from testnet.engine.builtin import BuiltinScorer
from testnet.engine.custom import CustomScorer
from testnet.engine.heads import Heads
from testnet.engine.plan import Plan
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.custom import CustomMetric, FunctionMetric
from testnet.networks import Network
from testnet.networks.copying import Copier


class Scoring:
    def __init__(
        self,
        metrics: Sequence[BuiltinMetric | CustomMetric],
        plan: Plan,
        source: Source,
        network: Network,
        options: Options,
    ) -> None:
        heads = Heads(plan, source, network, options)
        keys = {metric.key for metric in metrics if isinstance(metric, BuiltinMetric)}
        one_hot = "indexcrossentropy" not in keys or "crossentropy" in keys
        groups: dict[tuple[Key, bool], dict[int, BuiltinMetric]] = {}
        self._scorers: list[tuple[list[int], BuiltinScorer | CustomScorer]] = []
        for index, metric in enumerate(metrics):
            if isinstance(metric, BuiltinMetric):
                head = heads.of(metric.network_output, metric.labels()[0])
                groups.setdefault((head.output_key, metric.classifies), {})[index] = metric
                continue
            if isinstance(metric, FunctionMetric) and isinstance(metric.function, nn.Module):
                metric.function = Copier(plan.device, share=False)(metric.function).eval()
            own = heads.all() if metric.network_output is None else [heads.of(metric.network_output)]
            self._scorers.append(([index], CustomScorer(own, metric, len(source), one_hot, options)))
        for (key, _), group in groups.items():
            self._scorers.append((list(group), BuiltinScorer(heads.of(key), list(group.values()), options)))

    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        for _, scorer in self._scorers:
            scorer.add(batch, outputs)

    def result(self) -> list[float]:
        values = {
            index: value
            for indices, scorer in self._scorers
            for index, value in zip(indices, scorer.values(), strict=True)
        }
        return [values[index] for index in sorted(values)]
