"""Choose what the report of an evaluation shows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from testnet.analysis.classes import MOST_CLASSES
from testnet.analysis.gallery import WORST
from testnet.analysis.pairing import relative_paths
from testnet.analysis.record import Raw
from testnet.api.evaluation import Evaluation
from testnet.core.errors import holding_warnings
from testnet.report.page import Headline, Picture, Section, fragment, page
from testnet.report.tables import Table
from testnet.report.text import cell, number, shortened

_LEVEL = 0.95
_MOST_SLICED_COLUMNS, _MOST_GROUPS, _MOST_RESPONSES, _LISTED_CLASSES = 6, 20, 4, 30
_MOST_RANKED = 1 << 25
"""Cases × curves. Sorting more would take minutes."""


def subject(evaluation: Evaluation) -> str:
    record = evaluation._record
    parts = [record.task, f"{record.count:,} observations"]
    if not record.is_single:
        parts.append(f"{int(record.sizes.sum()):,} cases")
    if len(record.names) > 1 + (record.task == "binary"):
        parts.append(f"{len(record.names):,} {'classes' if record.classifies else 'responses'}")
    return ", ".join(parts)


def summary(evaluation: Evaluation) -> str:
    with holding_warnings():
        return fragment(f"Evaluation: {subject(evaluation)}", Table.of(evaluation.metrics(interval=_LEVEL)))


def report_page(evaluation: Evaluation, title: str | None, metrics: Any, time: Any) -> str:
    with holding_warnings() as caught:
        values = evaluation.metrics(metrics, interval=_LEVEL)
        sections = list(_Report(evaluation, time).sections())
    notes = [f"Each value is followed by its {_LEVEL:.0%} confidence interval."]
    notes[0] += " Accuracy is in percent." * ("accuracy" in values.index)
    notes += list(dict.fromkeys(caught))[:5]
    if not isinstance(evaluation._record.kept, Raw):
        notes.append("The raw scores were not kept, so the analyses that need them are left out.")
    headlines = [
        Headline(
            str(name),
            number(row["value"]),
            "" if np.isnan(row["low"]) else f"{number(row['low'])} to {number(row['high'])}",
        )
        for name, row in values.iterrows()
    ]
    network = evaluation.info.get("network")
    return page(
        title or (f"Test of {network}" if network else "Test report"), subject(evaluation), headlines, notes, sections
    )


class _Report:
    def __init__(self, evaluation: Evaluation, time: Any) -> None:
        self._evaluation, self._record, self._plot, self._time = evaluation, evaluation._record, evaluation.plot, time
        self._has_scores = isinstance(self._record.kept, Raw)

    def sections(self) -> Iterator[Section]:
        yield from self._of_classes() if self._record.classifies else self._of_values()
        yield from self._slices()
        yield self._worst()
        info = {
            name: value
            for name, value in self._evaluation.info.items()
            if not isinstance(value, list) and value not in (None, "")
        }
        yield Section("How it ran", tables=[Table.of(pd.Series(info, name="value").rename_axis("setting").to_frame())])

    def _of_classes(self) -> Iterator[Section]:
        evaluation, record, plot, size = self._evaluation, self._record, self._plot, len(self._record.names)
        is_binary, multilabel = size == 2 and not record.reading.multilabel, record.reading.multilabel
        report = evaluation.class_report()
        text = "Precision is the share of a class's predictions that are right, and recall that of its cases found."
        if size > _LISTED_CLASSES:
            rows = report.iloc[:-2]
            report = pd.concat([report.iloc[-2:], rows[rows["support"] > 0].nsmallest(_LISTED_CLASSES, "fscore")])
            text += f" Of the {size:,} classes, the table has the weakest."
        plots = [
            Picture.of_plot(each, height=3.7 if size < 6 else 4.6)
            for each in [*[plot.confusion_matrix] * (size <= MOST_CLASSES), *[plot.class_report] * (not is_binary)]
        ]
        tables = [Table.of(report)]
        if not is_binary and not multilabel and len(mistakes := evaluation.confusions(min(len(report), 20))):
            tables.append(Table.of(mistakes, index=False))
        yield Section("Classes", text, plots, tables)
        if is_binary:
            text = f"The positive class is {shortened(record.names[1])}, predicted from a probability of 0.5."
            yield Section(
                "Binary tests",
                text,
                [Picture.of_plot(plot.rates)],
                [Table.of(evaluation.binary_tests().to_frame("value"))],
            )
        if self._has_scores and int(record.sizes.sum()) * (1 if is_binary else min(size, 10)) <= _MOST_RANKED:
            draws: list[Any] = [plot.roc, plot.precision_recall, plot.cumulative_gain, plot.lift]
            text = "Each class against the rest." if size <= 10 else "The ten weakest classes, each against the rest."
            if is_binary:
                draws += [partial(plot.profit, 1, 2), plot.best_threshold]
                text = "The profit takes a cost of 1 for each case contacted, and an income of 2 for each positive."
            yield Section("Ranking", text, list(map(Picture.of_plot, draws)))
        draws = [*[plot.calibration] * self._has_scores, *[plot.margin] * (not multilabel)]
        tables = [Table.of(evaluation.errors().T, index=False)] if self._has_scores else []
        if draws:
            text = "Calibrated probabilities lie on the diagonal." + " A margin below 0 is a mistake." * (
                not multilabel
            )
            yield Section("Probabilities", text, list(map(Picture.of_plot, draws)), tables)

    def _of_values(self) -> Iterator[Section]:
        evaluation, record, plot = self._evaluation, self._record, self._plot
        yield Section(
            "Errors", "Over all the cases and responses.", tables=[Table.of(evaluation.errors().T, index=False)]
        )
        names = record.names.tolist()
        if not self._has_scores:
            return
        if len(names) > 1:
            text = f"The first {_MOST_RESPONSES} follow in detail." * (len(names) > _MOST_RESPONSES)
            yield Section("Responses", text, tables=[Table.of(evaluation.goodness_of_fit())])
        for name in names[:_MOST_RESPONSES]:
            plots = [
                Picture.of_plot(partial(draw, response=name))
                for draw in (plot.goodness_of_fit, partial(plot.error_histogram, bins=20))
            ]
            if record.task == "forecasting" or self._time is not None:
                plots.insert(0, Picture.of_plot(partial(plot.outputs, response=name, time=self._time), wide=True))
                plots.append(Picture.of_plot(partial(plot.error_autocorrelation, response=name), wide=True, height=2.6))
            tables = [
                Table.of(evaluation.goodness_of_fit(response=name), index=False),
                Table.of(evaluation.error_statistics(response=name)),
            ]
            title = "Fit" if len(names) == 1 else f"Fit of {shortened(name, 32)}"
            yield Section(title, "Relative errors are shares of the targets' range.", plots, tables)

    def _slices(self) -> Iterator[Section]:
        evaluation, record, description = self._evaluation, self._record, self._record.description
        metric = record.main_metric
        if not description.searchable or not record.can_slice(metric if record.classifies else "mse"):
            return
        weak = evaluation.weak_slices()
        text = f"Slices with a worse {metric} than chance explains: {len(weak)} of the {weak.attrs['tried']:,} tried."
        few = [name for name in description.metadata if 1 < description.frame[name].nunique() <= _MOST_GROUPS]
        plots = [Picture.of_plot(partial(self._plot.metrics, by=name)) for name in few[:_MOST_SLICED_COLUMNS]]
        if plots or weak.attrs["tried"]:
            yield Section("Slices", text, plots, [Table.of(weak, index=False)] if len(weak) else [])

    def _worst(self) -> Section:
        record, table = self._record, self._evaluation._table
        losses = table["loss"].take(record.members.numpy())
        worst = table.loc[losses.nlargest(WORST).index]
        if (files := record.description.role("file")) is not None:
            worst = worst.assign(file=relative_paths(files))
        cards = []
        for position, row in zip(worst.index, worst.to_dict("records"), strict=True):
            if position in record.thumbnails:
                name = shortened(row.get("file", row.get("id")), 40)
                shown: list[str] = [key for key in ("target", "prediction", "mistakes", "loss") if key in row]
                lines = [name, *(f"{key} {shortened(cell(row[key]), 40)}" for key in shown)]
                cards.append((Picture.of_pixels(record.thumbnails[position].numpy(), name), lines))
        return Section(
            "Worst observations", "Those with the largest loss.", tables=[Table.of(worst, index=False)], cards=cards
        )
