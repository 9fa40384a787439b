"""Which cells make up each series. A series is one class's scores within a view, or the pool of all classes'."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.tasks.classification.arrays import Columns, spans
from evalcore.tasks.classification.classes import Classes
from evalcore.tasks.classification.ranking import Ranking
from evalcore.tasks.classification.running_totals import Frame

MICRO = -1
RESOLUTION_IN_ALL = 200_000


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
        short, long = (replace(self, members=self.members.filter(side)) for side in (is_short, ~is_short))
        return short, long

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
        return self.rank(roles, rows.pop("column"), rows)

    def numbered(self, rows: Frame) -> Frame:
        """Turn the `series` of rows into their `view` and `class`."""
        series = pl.col("series")
        class_ = pl.lit(MICRO if self.is_pool else self.classes.positive, pl.Int32).fill_null(series % self._stride)
        return rows.with_columns(**{"view": series // self._stride, "class": class_}).drop("series")

    def roles_of(self, members: pl.DataFrame) -> Columns:
        """What ranking needs to know of each member. A view that all share is given once."""
        views = members["view"].to_numpy().astype(np.int32)
        roles = {"view": views[:1] if (views == views[0]).all() else views}
        roles["actual"] = members["actual"].to_numpy().astype(np.int16)
        if self.has_one_vs_one:
            roles["balance"] = members["balance"].to_numpy()
        return roles

    def rank(self, roles: Columns, column: NDArray[Any], rows: Columns) -> Ranking:
        """Every array is broadcast to the shape of the scores."""
        shape = rows["score"].shape
        positive = self.classes.positive
        rows = rows | {"positive": roles["actual"] == (column if positive is None else positive)}
        if "balance" in roles:
            rows["balance"] = roles["balance"]
        series = roles["view"] if self._stride == 1 else roles["view"] * self._stride + column
        series = np.broadcast_to(series, shape).reshape(-1) if series.size > 1 else series.reshape(1)
        return Ranking(series, {name: np.broadcast_to(values, shape).reshape(-1) for name, values in rows.items()})

    @property
    def _stride(self) -> int:
        return 1 if self.is_pool else self.classes.scored

    @cached_property
    def _by_cell(self) -> tuple[Columns, NDArray[np.intp], NDArray[Any]]:
        """The members' roles, where each cell's first membership is among them, and how many it has."""
        members = self.members.sort("cell")
        counts = np.append(np.bincount(members["cell"].to_numpy()), 0)
        return self.roles_of(members), counts.cumsum() - counts, counts.astype(np.min_scalar_type(counts.max()))
