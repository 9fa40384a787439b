"""Which cells make up each series. A series is one class's scores within a view, or the pool of all classes'."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.classification.arrays import Columns, as_columns, changes, spans
from evalcore.classification.classes import Classes
from evalcore.classification.ranking import Ranking
from evalcore.classification.raw_scores import ScoreStore
from evalcore.classification.running_totals import Frame

MICRO = -1
RESOLUTION_IN_ALL = 200_000
SCORES_PER_RANKING = 1 << 18
SCORES_PER_BINNING = 1 << 20
SCORES_PER_READ = 1 << 22


class Portion(NamedTuple):
    """As much of a store as one thread reads at a time."""

    segments: Columns
    """The `slab`, `start` and `size` of each, in the store's order."""
    roles: Columns
    """What ranking needs to know of each segment."""
    columns: range
    columns_at_once: int

    def first_score(self) -> "Portion":
        segment = {name: values[:1] for name, values in self.segments.items()} | {"size": np.ones(1, np.intp)}
        return Portion(segment, {name: values[:1] for name, values in self.roles.items()}, self.columns[:1], 1)


@dataclass(frozen=True, eq=False)
class SeriesGroup:
    """The classes' series, or else the pools, of views that are alike in their span and in being slices or not."""

    members: pl.DataFrame
    """Rows of `Views.members`."""
    classes: Classes
    is_pool: bool
    periods: int | None
    is_sliced: bool
    curve_resolution: int
    """A thinned curve keeps about this many points along each axis."""

    @classmethod
    def all_of(cls, members: pl.DataFrame, classes: Classes) -> Iterator[Self]:
        """The classes of the whole input come first."""
        kinds = members.sort("is_sliced", "periods").partition_by("is_sliced", "periods", as_dict=True)
        for is_pool in (False, True) if classes.positive is None else (False,):
            for (is_sliced, periods), cells in kinds.items():
                # The more curves there are, the fewer points each keeps.
                share = RESOLUTION_IN_ALL // (cells["view"].n_unique() * classes.scored)
                most = 100 if is_sliced or periods else 500
                yield cls(cells, classes, is_pool, periods, is_sliced, min(max(share, 25), most))

    @property
    def longest_whole_curve(self) -> int:
        return 10 * self.curve_resolution

    @property
    def is_overall(self) -> bool:
        return not self.is_sliced and self.periods is None

    @property
    def holds_every_score(self) -> bool:
        """Whether it is the one series that all of a model's scores are in."""
        return self.is_overall and (self.is_pool or self.classes.positive is not None)

    @property
    def has_one_vs_one(self) -> bool:
        return self.classes.positive is None and not self.is_pool

    @property
    def has_tallies(self) -> bool:
        """Whether its series are in the table of that name. Windows and pools are sums of those that are."""
        return self.periods in (None, 1) and not self.is_pool

    def split_at(self, scores: int) -> tuple[Self, Self]:
        """The series of up to this many scores, and the longer ones."""
        is_short = pl.col("rows").sum().over("view") * (self.classes.scored if self.is_pool else 1) <= scores
        return replace(self, members=self.members.filter(is_short)), replace(
            self, members=self.members.filter(~is_short)
        )

    def rank_rows(self, rows: Columns) -> Ranking | None:
        """Rank rows that name their `cell` and `column`. None if none of them belongs here."""
        rows = dict(rows)
        members, firsts, counts = self._by_cell
        cell = rows.pop("cell").astype(np.intp)
        member = firsts.take(cell, mode="clip")
        if ((repeats := counts.take(cell, mode="clip")) != 1).any():
            if not repeats.any():
                return None
            rows = {name: np.repeat(values, repeats) for name, values in rows.items()}
            member = spans(member, repeats.astype(np.intp))
        roles = {name: values if len(values) == 1 else values.take(member) for name, values in members.items()}
        return self._ranking(roles, rows.pop("column"), rows)

    def portions(self, store: ScoreStore, *, whole_series: bool) -> Iterator[Portion]:
        columns = self.classes.scored
        segments = self.members.join(store.segments, "cell").sort("view", "slab", "start")
        sizes = segments["size"].to_numpy()
        cuts = changes(segments["view"].to_numpy()) if whole_series else np.arange(len(sizes))
        before = (sizes.cumsum() - sizes)[cuts]
        cuts = cuts[changes(before * columns // SCORES_PER_RANKING if whole_series else before // SCORES_PER_BINNING)]
        for first, length in zip(cuts, np.diff(cuts, append=len(sizes)), strict=True):
            some = segments.slice(first, length).sort("slab", "start")
            places, roles = as_columns(some["slab", "start", "size"]), self._roles(some)
            rows = int(places["size"].sum())
            step = max(1, SCORES_PER_READ // rows)
            at_once = max(1, (SCORES_PER_RANKING if whole_series else SCORES_PER_BINNING) // rows)
            if whole_series and self.is_pool:
                step = at_once = columns
            for column in range(0, columns, step):
                yield Portion(places, roles, range(column, min(column + step, columns)), at_once)

    def rank_portion(self, store: ScoreStore, portion: Portion) -> Iterator[Ranking]:
        scores, weights = store.read(portion.segments, slice(portion.columns.start, portion.columns.stop))
        roles = {
            name: values if len(values) == 1 else np.repeat(values, portion.segments["size"])
            for name, values in portion.roles.items()
        }
        for first in range(0, len(scores), portion.columns_at_once):
            some = slice(first, first + portion.columns_at_once)
            rows = {"score": scores[some]} | ({} if weights is None else {"weight": weights})
            yield self._ranking(roles, np.array(portion.columns[some], np.int16)[:, None], rows)

    def numbered(self, rows: Frame) -> Frame:
        """Turn the `series` of rows into their `view` and `class`."""
        series = pl.col("series")
        class_ = pl.lit(MICRO if self.is_pool else self.classes.positive, pl.Int32).fill_null(series % self._stride)
        return rows.with_columns(**{"view": series // self._stride, "class": class_}).drop("series")

    @property
    def _stride(self) -> int:
        return 1 if self.is_pool else self.classes.scored

    @cached_property
    def _by_cell(self) -> tuple[Columns, NDArray[np.intp], NDArray[Any]]:
        """The members' roles, where each cell's first membership is among them, and how many it has."""
        members = self.members.sort("cell")
        counts = np.append(np.bincount(members["cell"].to_numpy()), 0)
        return self._roles(members), counts.cumsum() - counts, counts.astype(np.min_scalar_type(counts.max()))

    def _roles(self, members: pl.DataFrame) -> Columns:
        """What ranking needs to know of each member. A view that all share is given once."""
        views = members["view"].to_numpy().astype(np.int32)
        roles = {"view": views[:1] if (views == views[0]).all() else views}
        roles["actual"] = members["actual"].to_numpy().astype(np.int16)
        if self.has_one_vs_one:
            roles["balance"] = members["balance"].to_numpy()
        return roles

    def _ranking(self, roles: Columns, column: NDArray[Any], rows: Columns) -> Ranking:
        """Every array is broadcast to the shape of the scores."""
        shape = rows["score"].shape
        positive = self.classes.positive
        rows = rows | {"positive": roles["actual"] == (column if positive is None else positive)}
        if "balance" in roles:
            rows["balance"] = roles["balance"]
        series = roles["view"] if self._stride == 1 else roles["view"] * self._stride + column
        series = np.broadcast_to(series, shape).reshape(-1) if series.size > 1 else series.reshape(1)
        return Ranking(series, {name: np.broadcast_to(values, shape).reshape(-1) for name, values in rows.items()})
