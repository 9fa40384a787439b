"""Which series a job works on, and where their scores are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, even_slices, positions, take, union_of_ranges
from evalcore.aggregate.state import Members
from evalcore.sizes import Sizes
from evalcore.spec.operating_points import OperatingPoints
from evalcore.tasks.classification.aggregating.stored_scores import StoredScores
from evalcore.tasks.classification.reading.plan import ModelPlan

MICRO = -1
"""In place of a class: the series that holds the scores of all the classes."""


@dataclass(frozen=True)
class Scoring:
    """What all of a model's series have in common."""

    number: int
    model: ModelPlan
    positive: int | None
    """None for a multiclass task."""
    label_sets: Array | None
    """In a multilabel task, a cell's `actual` is a set of classes, and this says which classes each has."""
    are_probabilities: bool
    is_small_input: bool
    tolerance: float
    level: float
    operating_points: OperatingPoints
    with_tallies: bool
    sizes: Sizes
    are_replicates: bool = False
    """Those serve only for intervals."""

    @property
    def stride(self) -> int:
        """A series' number is its view's times this, plus 1, plus its score column or `MICRO`."""
        return len(self.model.scores) + 1


@dataclass(frozen=True)
class SeriesSet:
    """Some score columns within some views. The views are alike in their span, and in being slices or not."""

    scoring: Scoring
    members: Members
    """The views' cells. Each has its true class as `actual`, and the `number` of its period."""
    views: Columns
    """Each one's `view`, `slice`, last period (`end`), `rows`, and range of `members` from `first` to `last`.

    For one-vs-one AUC, `balance` is a matrix of classes by views: the factors that give all classes one weight.
    """
    columns: range
    is_micro: bool
    """If so, each view has one series for all the columns."""
    periods: int
    is_overall: bool
    curve_resolution: int
    """A thinned curve keeps about this many points along each axis."""

    @property
    def series_per_view(self) -> int:
        return 1 if self.is_micro else len(self.columns)

    @property
    def numbers(self) -> Array:
        """Of the series, view by view."""
        columns = np.array([MICRO] if self.is_micro else self.columns)
        return np.ravel(self.views["view"][:, None] * self.scoring.stride + 1 + columns).astype(np.int32)

    @property
    def scores_per_series(self) -> Array:
        """For each view."""
        return self.views["rows"] * (len(self.columns) if self.is_micro else 1)

    @property
    def scores_per_read(self) -> int:
        """A cell has few rows when there are many classes, so several columns are then read together."""
        sizes = self.scoring.sizes
        return sizes.scores_per_sort if len(self.columns) > 1 else sizes.scores_per_step

    @property
    def own_class(self) -> int:
        """The positive class of its first column."""
        return self.columns.start if self.scoring.positive is None else self.scoring.positive

    @property
    def has_one_vs_one(self) -> bool:
        return "balance" in self.views

    @property
    def has_tallies(self) -> bool:
        """Whether its series go into the table of that name. Windows and micro averages are sums of those that do."""
        return self.scoring.with_tallies and self.periods == 1 and not self.is_micro

    @property
    def longest_whole_curve(self) -> int:
        return 10 * self.curve_resolution

    def can_share_queries(self, other: SeriesSet) -> bool:
        return (self.scoring.number, self.is_micro) == (other.scoring.number, other.is_micro)

    def subset(self, views: Array | slice, columns: range | None = None) -> Self:
        return replace(self, views=take(self.views, views), columns=columns or self.columns)

    def without_one_vs_one(self) -> Self:
        return replace(self, views={name: values for name, values in self.views.items() if name != "balance"})

    def only(self, numbers: Array) -> Iterator[Self]:
        """The series of these numbers, a column at a time."""
        views, columns = np.divmod(np.sort(numbers), self.scoring.stride)
        for column in np.unique(columns).tolist():
            places = np.searchsorted(self.views["view"], views[columns == column])
            yield self.subset(places, None if self.is_micro else range(column - 1, column))

    def split(self, costs: Array, limit: float) -> Iterator[Self]:
        """Parts that cost about `limit`, given what one series of each view costs."""
        for some in even_slices(costs * self.series_per_view, limit):
            step = len(self.columns) if self.is_micro else max(1, int(limit // max(1, costs[some].sum())))
            for first in range(0, len(self.columns), step):
                yield self.subset(some, self.columns[first : first + step])

    def for_a_worker(self) -> Self:
        """Without the members that none of its views has."""
        kept, first, last = union_of_ranges(self.views["first"], self.views["last"])
        return replace(self, members=self.members.subset(kept), views=self.views | {"first": first, "last": last})

    def stored_scores(self) -> Iterator[StoredScores]:
        """Their rows are for `in_series`. A cell is read once for each view that it is part of."""
        sizes = self.views["last"] - self.views["first"]
        places = positions(self.views["first"], sizes)
        view = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        roles = {"actual": self.members.roles["actual"][places]} | ({"view": view} if len(sizes) > 1 else {})
        if self.has_one_vs_one:
            roles["balance"] = self.views["balance"][roles["actual"], view]
        return self.read(self.members.subset(places, roles))

    def read(self, members: Members) -> Iterator[StoredScores]:
        scoring, size = self.scoring, self.scores_per_read
        step = max(1, size // int(self.views["rows"].sum())) if self.is_micro else len(self.columns)
        for first in range(0, len(self.columns), step):
            yield StoredScores(members, scoring.number, scoring.model, self.columns[first : first + step], size)

    def in_series(self, rows: Columns, stored: StoredScores) -> tuple[Array, Columns]:
        """Each row's place in `numbers`, or one place for all, and the rows with whether each is `positive`."""
        rows = dict(rows)
        view, column = rows.pop("view", np.zeros(1, np.int32)), rows.pop("column", np.zeros(1, np.int16))
        own_class = column + stored.columns.start if self.scoring.positive is None else self.scoring.positive
        actual, sets = rows.pop("actual"), self.scoring.label_sets
        rows["positive"] = actual == own_class if sets is None else sets[actual, own_class]
        return view if self.series_per_view == 1 else view * self.series_per_view + column, rows
