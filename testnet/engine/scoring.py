"""The consumer that turns outputs into the values of metrics."""

from collections.abc import Sequence

from torch import Tensor

from testnet.core.batch import Batch, Key
from testnet.core.sharing import Gather
from testnet.engine.builtin import BuiltinScorer
from testnet.engine.custom import CustomScorer
from testnet.engine.heads import Head
from testnet.engine.pairing import Heads
from testnet.engine.plan import Job, Plan
from testnet.metrics.base import BuiltinMetric
from testnet.metrics.custom import CustomMetric, FunctionMetric
from testnet.networks.copying import Copier


class Scoring:
    def __init__(self, metrics: Sequence[BuiltinMetric | CustomMetric], plan: Plan, job: Job) -> None:
        self._metrics, self._plan, self._job = metrics, plan, job
        heads = Heads(plan, job)
        self._heads = [
            heads.all()
            if isinstance(metric, CustomMetric) and metric.network_output is None
            else [heads.of(metric.network_output, metric.labels()[0])]
            for metric in metrics
        ]
        self._scorers: list[tuple[list[int], BuiltinScorer | CustomScorer]] = []
        self._held: list[tuple[Batch, dict[Key, Tensor]]] = []

    def _start(self) -> None:
        plan, options = self._plan, self._job.options
        keys = {metric.key for metric in self._metrics if isinstance(metric, BuiltinMetric)}
        one_hot = "indexcrossentropy" not in keys or "crossentropy" in keys
        groups: dict[tuple[Head, bool], dict[int, BuiltinMetric]] = {}
        for index, (metric, heads) in enumerate(zip(self._metrics, self._heads, strict=True)):
            if isinstance(metric, BuiltinMetric):
                groups.setdefault((heads[0], metric.classifies), {})[index] = metric
                continue
            if isinstance(metric, FunctionMetric):
                copier = Copier(plan.device, share=False)
                metric.function = copier(metric.function)
                for module in copier.modules:
                    module.training = False
            size = min(options.plain_batch_size, self._job.source.count or options.plain_batch_size)
            self._scorers.append(
                ([index], CustomScorer(heads, metric, size, plan.varied, one_hot, options, self._job.source.start))
            )
        for (head, _), group in groups.items():
            self._scorers.append((list(group), BuiltinScorer(head, list(group.values()))))
        for held in self._held:
            self.add(*held)
        self._held.clear()

    def add(self, batch: Batch, outputs: dict[Key, Tensor]) -> None:
        if not self._scorers:
            if any(head.awaits_names for heads in self._heads for head in heads):
                # Sorted names give the classes' order only once a stream has shown them all.
                light = Batch({}, batch.targets, batch.weights, batch.positions, batch.steps)
                self._held.append((light, {key: output.clone() for key, output in outputs.items()}))
                return
            self._start()
        for _, scorer in self._scorers:
            scorer.add(batch, outputs)

    def merge(self, gather: Gather) -> None:
        if not self._scorers:
            self._start()
        for _, scorer in self._scorers:
            scorer.merge(gather)

    def result(self) -> list[float]:
        if not self._scorers:
            self._start()
        values = {
            index: value
            for indices, scorer in self._scorers
            for index, value in zip(indices, scorer.values(), strict=True)
        }
        return [values[index] for index in sorted(values)]
