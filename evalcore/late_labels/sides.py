"""What the join reads of the predictions and of the label table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.labels import label_texts, spellings_of
from evalcore.periods import period_at
from evalcore.sources import Partition, Reading, Source
from evalcore.sources.columns import matching_names
from evalcore.sources.expressions import parse_expressions
from evalcore.sources.pruning import WantedPeriods, wanted_files
from evalcore.sources.times import TimeColumn
from evalcore.spec import ClassificationSpec
from evalcore.spec.labels import LabelTable
from evalcore.timeframe import Timeframe, stated_reference


class Rule(NamedTuple):
    """Which label a prediction gets."""

    missing: str | None
    keep: str | None
    """Of several label rows: "any", "first" or "last", or "all" where "any" must wait for the derived label."""
    preferred: list[str]
    """The spellings of the positive label, which wins among rows that are otherwise equal."""
    stores_all: bool
    """Whether a label row matters even if its label is `missing`."""


@dataclass(frozen=True)
class Side:
    """The predictions or the labels."""

    partitions: Sequence[Partition]
    reading: Reading
    on: Sequence[str]
    timezone: str
    time: TimeColumn | None
    is_labels: bool = False

    # Of the labels:
    label: str | None = None
    further: Sequence[str] = ()
    order: str | None = None
    """The column that `keep` goes by."""
    until: datetime = datetime.max
    """Rows of later periods have not arrived yet."""

    @property
    def settings(self) -> object:
        """All that shapes a file of keys. A new model adds to `expected`, and is no reason to join again."""
        reading = replace(self.reading, expected=(), optional=())
        return replace(self, partitions=(), reading=reading, until=datetime.max)

    def can_reuse(self, partition: Partition) -> bool:
        return bool(partition.file.stamp) and self.reading.expressions.is_repeatable


class LateLabels:
    def __init__(self, spec: ClassificationSpec, table: LabelTable, predictions: Source, timeframe: Timeframe) -> None:
        assert spec.label
        self.spec, self.table, self.predictions, self.label = spec, table, predictions, spec.label
        self._timeframe, expressions = timeframe, predictions.reading.expressions
        self.is_derived = bool(matching_names(spec.label, list(spec.derive)))
        keep: str | None = ("all" if self.is_derived else "any") if table.keep else None
        self._order: str | None = None
        if isinstance(table.keep, dict):
            [(keep, self._order)] = table.keep.items()
        # A key that includes the time gives each label its prediction's time.
        self._time = table.time or next(iter(matching_names(spec.time or "", table.on)), None)

        in_roles = [
            name for name in (*spec.slice_columns, spec.weight, spec.count, spec.trials, spec.unit, spec.group) if name
        ]
        used = sorted(expressions.columns.union(*map(expressions.columns_behind, in_roles)))
        expected = [name for name in (spec.label, *table.on, self._order, self._time) if name]
        own = parse_expressions(table.where, table.derive, spec.timezone, spec.as_of)
        self.labels = Source(table.source, Reading(expected, spec.encoding, None, own))
        # The reference of `psi` needs no labels, unless they choose its rows or slices.
        choosing = {name for part in expressions.conditions for name in part.columns}
        choosing = choosing.union(*map(expressions.columns_behind, filter(None, [*spec.slice_columns, spec.count])))
        needs_labels = spec.ignore or any(not predictions.has_column(name, stored=True) for name in choosing)
        reference = stated_reference(spec) if needs_labels else None
        self._prune_labels(min(timeframe.first, reference.first if reference else datetime.max))
        self.further = [
            name for name in used if not predictions.has_column(name, stored=True) and self.labels.has_column(name)
        ]
        """The label table's columns that the spec uses, apart from the label itself. The predictions' own win."""
        for name in (*table.on, *filter(None, [spec.time])):
            if borrowed := expressions.columns_behind(name) & set(self.further) - {name.lower()}:
                raise EvalcoreError(
                    f"{name!r} is needed before the labels are joined, but is derived from their column "
                    f"{min(borrowed)!r}. Derive it from the predictions' own columns."
                )
        self.further = [name for name in self.further if not matching_names(name, table.on)]
        self.rule = Rule(
            None if table.missing is None else label_texts([table.missing])[0],
            keep,
            sorted(spellings_of(label_texts([spec.positive or "1"])[0])),
            stores_all=self.is_derived or bool(self.further),
        )
        self.gives_weights = bool(spec.weight and expressions.columns_behind(spec.weight) & set(self.further))
        self._labels_choose_rows = bool(needs_labels or spec.trials or self.gives_weights)

    @property
    def first_waiting(self) -> datetime:
        """From this period on, no result depends on the labels yet, so a new label is no reason to read a file."""
        return datetime.max if self._labels_choose_rows else self._timeframe.first_immature

    def predictions_side(self, partitions: Sequence[Partition]) -> Side:
        spec, reading = self.spec, self.predictions.reading
        own = [part for part in reading.expressions.conditions if not set(self.further).intersection(part.columns)]
        time = spec.time if self.table.maturity else None
        expressions = reading.expressions.only(own, [*self.table.on, time or ""])
        column = TimeColumn(time, spec.period, spec.timezone, self.predictions.date_order(time)) if time else None
        return Side(partitions, replace(reading, expressions=expressions), self.table.on, spec.timezone, column)

    def labels_side(self) -> Side:
        spec, source = self.spec, self.labels
        time = self.table.time
        return Side(
            source.partitions(),
            replace(source.reading, expected=[*source.reading.expected, *self.further]),
            self.table.on,
            spec.timezone,
            TimeColumn(time, spec.period, spec.timezone, source.date_order(time)) if time else None,
            is_labels=True,
            label=None if self.is_derived else self.label,
            further=self.further,
            order=self._order,
            until=self._last_arrival,
        )

    @property
    def _last_arrival(self) -> datetime:
        spec = self.spec
        return period_at(spec.as_of, spec.period, spec.timezone) if spec.as_of and self.table.time else datetime.max

    def _prune_labels(self, first: datetime) -> None:
        """No label arrives before its prediction. The two may be dated in different zones, so a day is added."""
        spec, column = self.spec, TimeColumn(self._time or "", self.spec.period, self.spec.timezone)
        start = period_at(first - timedelta(1), spec.period) if first.year > 1 else first
        wanted = Timeframe(start, self._last_arrival)
        self.labels.prune(WantedPeriods(column, [wanted]) if self._time and wanted.is_bounded else None)
        if self.table.missing is not None and self._time and first.year > 1 and not self.labels.files:
            earlier = WantedPeriods(column, [Timeframe(last=start)])
            if wanted_files(self.labels.pruned, self.labels.reading, earlier)[0]:
                raise EvalcoreError(
                    f"No label in {self.labels} has arrived since {start}, so every row would get the label in "
                    "`labels.missing`. Check what writes the labels. If there truly are none, add a file without rows."
                )
