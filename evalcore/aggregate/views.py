"""The views that results are reported for. A view is a slice over all time, one period or a rolling window."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, positions, run_lengths, run_starts, union_of_ranges
from evalcore.aggregate.slices import (
    MAX_SLICES,
    SLICE_ORDER,
    describe_slices,
    refuse_too_many,
    with_one_boolean_spelling,
)
from evalcore.aggregate.state import SUMS, Cells, Members
from evalcore.engine import shared_engine
from evalcore.periods import period_number
from evalcore.spec import Spec

WHOLE_INPUT = 0
"""The number of the slice that holds every row."""
UNKNOWN_SLICE = -1
NUMBERS_PER_KEY = 1 << 32
"""A key and a period's number are searched for as one integer."""


class Slices:
    """Every slice that occurs at any time, numbered in the order in which tables list them."""

    def __init__(self, cells: Cells, spec: Spec) -> None:
        whole_input = pl.DataFrame({"slicing": [0], "slice": [None]}, cells.frame.select("slicing", "slice").schema)
        spellings = pl.concat([whole_input, cells.frame.select("slicing", "slice")]).unique()
        for slicing, columns in enumerate(spec.by, 1):
            refuse_too_many(spellings.filter(slicing=slicing)["slice"], ",".join(columns), "slices", MAX_SLICES)
        named = (
            with_one_boolean_spelling(spellings, spec.by)
            .rename({"slice": "spelling", "name": "slice"})
            .sort(SLICE_ORDER)
        )
        self._spellings = named.with_columns(number=pl.struct("slicing", "slice").rle_id())
        distinct = self._spellings.unique("number", maintain_order=True).select("slicing", "slice")
        self.keys = describe_slices(distinct, spec.by).drop("slicing")
        """The public keys of each slice, at its number."""
        self.renamed = sorted(named.filter(pl.col("spelling") != pl.col("slice"))["spelling"])

    def __len__(self) -> int:
        return self.keys.height

    def numbers_of(self, cells: pl.DataFrame) -> Array:
        keys = cells.select("slicing", spelling="slice")
        found = keys.join(self._spellings, ["slicing", "spelling"], "left", nulls_equal=True, maintain_order="left")
        return found["number"].cast(pl.Int64).fill_null(UNKNOWN_SLICE).to_numpy()


class Views:
    """Those over all time or, given `periods`, those that end in one of them."""

    def __init__(self, cells: Cells, slices: Slices, spec: Spec, periods: pl.Series | None = None) -> None:
        self.cells, self.slices, self._spec = cells, slices, spec
        self.is_all_time = periods is None
        self._lengths = [1] if periods is None else spec.period_lengths
        self._periods = periods
        self._ends = np.zeros(1, np.int64) if periods is None else _numbers(periods, spec)
        self.cell_slices = slices.numbers_of(cells.frame)
        self.cell_numbers = self.period_numbers(cells.frame["period"])

        # The whole input is the sum of the first slicing's slices, so those cells are members twice.
        self._in_first_slicing = (cells.frame["slicing"] == 1).to_numpy()
        twice = np.flatnonzero(self._in_first_slicing)
        keys = np.append(self.cell_numbers[twice], self.cell_slices * NUMBERS_PER_KEY + self.cell_numbers)
        order = np.argsort(keys, kind="stable")
        self._members = np.append(twice, np.arange(cells.frame.height))[order]
        """Places in `cells`, by slice and then by period. Each view's members lie side by side."""
        self._member_keys = keys = keys[order]

        ends = [_window_ends(keys[run_starts(keys)], length, self._ends) for length in self._lengths]
        self.length = np.repeat(self._lengths, list(map(len, ends)))
        """How many periods each view covers. It is 1 over all time too."""
        self._keys = np.concatenate(ends)
        self.slice, self.end = np.divmod(self._keys, NUMBERS_PER_KEY)
        self._first = np.searchsorted(keys, self._keys - self.length, "right")
        self._last = np.searchsorted(keys, self._keys, "right")
        rows_before = np.append(0, cells.frame["rows"].to_numpy()[self._members].cumsum())
        self.rows = rows_before[self._last] - rows_before[self._first]

    def __len__(self) -> int:
        return len(self.slice)

    def period_numbers(self, periods: pl.Series) -> Array:
        """As `end` counts them. Over all time, they are all 0."""
        return np.zeros(len(periods), np.int64) if self.is_all_time else _numbers(periods, self._spec)

    def disjoint_sets(self, slices: Array, numbers: Array) -> Iterator[Array]:
        """For each set of views that do not overlap, the view that each of these slices and periods is in, or -1.

        Windows of 7 periods make 7 such sets.
        """
        for length in self._lengths:
            views = np.flatnonzero(self.length == length)
            for phase in np.unique(self.end[views] % length):
                keys = slices * NUMBERS_PER_KEY + numbers + (phase - numbers) % length
                found = views.take(np.searchsorted(self._keys[views], keys), mode="clip")
                yield np.where(self._keys[found] == keys, found, -1).astype(np.int32)

    def where(self, condition: pl.Expr) -> Views | None:
        """The views that some of the cells would have alone. None if they have none."""
        cells, periods = self.cells.where(condition), self._periods
        if periods is not None:
            periods = periods.filter(periods.is_in(cells.frame["period"].unique().implode()))
        if cells.frame.is_empty() or (periods is not None and periods.is_empty()):
            return None
        return self if cells is self.cells else Views(cells, self.slices, self._spec, periods)

    def numbers_of(self, some: Views) -> Array:
        """Which of these views each of those is that `where` gave."""
        starts = np.searchsorted(self.length, self._lengths)
        found = (
            start + np.searchsorted(self._keys[self.length == length], some._keys[some.length == length])
            for start, length in zip(starts, self._lengths, strict=True)
        )
        return np.concatenate(list(found)).astype(np.int32)

    def sums(self, places: Array, amounts: Array, columns: Array | int = 0, width: int = 1) -> Array:
        """A matrix with a row for each view. Each amount belongs to the cell at its place, and goes to its column."""
        starts = run_starts(self._member_keys)
        run = np.repeat(np.arange(len(starts)), run_lengths(starts, len(self._members)))
        by_run = np.zeros((len(starts) + 1) * width)
        is_whole = self._member_keys < NUMBERS_PER_KEY
        for side in (is_whole, ~is_whole):
            run_of_cell = np.full(self.cells.frame.height, len(starts))
            run_of_cell[self._members[side]] = run[side]
            by_run += np.bincount(run_of_cell[places] * width + columns, amounts, len(by_run))
        edges = np.searchsorted(starts, np.stack([self._first, self._last], axis=1).ravel())
        return np.add.reduceat(by_run.reshape(-1, width), edges)[::2]

    def members(self, views: Array, **roles: Array) -> tuple[Members, Array, Array]:
        """The cells of some views, each once, and the range of them that each view covers.

        `views` must be in order, and of one length. `roles` have a value for each of `self.cells`, and the
        members also get the `number` of their period.
        """
        covered, first, last = union_of_ranges(self._first[views], self._last[views])
        places = self._members[covered]
        own = {name: values[places] for name, values in (roles | {"number": self.cell_numbers}).items()}
        return self.cells.members(places, **own), first, last

    def counts(self, name: str, *, has_slices: bool = True, **keys: Array) -> pl.DataFrame:
        """A table of counts summed for each `view`. `keys` are further keys, with a value for each of `self.cells`."""
        rows = self.cells.counts(
            name, slice=self.cell_slices, number=self.cell_numbers, twice=self._in_first_slicing, **keys
        )
        whole_input = rows.filter("twice").with_columns(slice=pl.lit(WHOLE_INPUT, pl.Int64))
        own = rows if has_slices else rows.filter(slice=WHOLE_INPUT)
        return self.sums_by_view(pl.concat([whole_input, own]).drop("twice"))

    def sums_by_view(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Some of `SUMS` by `slice`, the `number` of a period and any further keys, summed for each `view`."""
        by_period = rows.group_by(pl.exclude(SUMS)).sum()
        found = []
        for length in self._lengths:
            sums = by_period if length == 1 else self._windows(by_period, length)
            views = np.flatnonzero(self.length == length)
            numbered = pl.DataFrame({"view": views.astype(np.int32), "slice": self.slice[views]})
            found.append(sums.join(numbered.with_columns(number=self.end[views]), ["slice", "number"]))
        summed = pl.concat(found, how="diagonal_relaxed").drop("slice", "number")
        unweighted = {} if "weight" in summed else dict.fromkeys(SUMS[1:], pl.col("count").cast(pl.Float64))
        return summed.with_columns(**unweighted)

    def named(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Add the keys that users see to rows that have a `view`."""
        return rows.with_columns(
            pl.col("view").map_batches(column.gather, column.dtype, is_elementwise=True).alias(column.name)
            for column in self._public_keys
        )

    @cached_property
    def _public_keys(self) -> pl.DataFrame:
        keys: pl.DataFrame = self.slices.keys[self.slice]
        if self._periods is None:
            return keys
        return keys.with_columns(
            period=self._periods.gather(np.searchsorted(self._ends, self.end)), periods=self.length
        )

    def _windows(self, by_period: pl.DataFrame, length: int) -> pl.DataFrame:
        sums = [name for name in SUMS if name in by_period]
        keys = by_period.drop("number", *sums).columns
        rows = by_period.sort(*keys, "number").with_columns(key=pl.struct(keys).rle_id().cast(pl.Int64))
        ends = _window_ends(rows["key"].to_numpy() * NUMBERS_PER_KEY + rows["number"].to_numpy(), length, self._ends)
        zeros = pl.DataFrame({"key": ends // NUMBERS_PER_KEY, "number": ends % NUMBERS_PER_KEY, "is_end": True})
        with shared_engine() as engine:
            counts = pl.concat([rows.select("key", "number", *sums), zeros], how="diagonal")
            engine.register(counts_by_period=counts.fill_null(strategy="zero"))
            windows = engine.query("aggregate/windows", length=length)
        windows.columns = ["key", "number", *sums]
        return windows.cast({"count": pl.Int64}).join(rows.select("key", *keys).unique("key"), "key").drop("key")


def _numbers(periods: pl.Series, spec: Spec) -> Array:
    """Consecutive periods get consecutive numbers, all of them far above 0."""
    numbers = pl.select(period_number(pl.lit(periods), spec.period)).to_series()
    return np.asarray(numbers, np.int64) + NUMBERS_PER_KEY // 2


def _window_ends(keyed_periods: Array, length: int, ends: Array) -> Array:
    """For each key, those of the period numbers `ends` whose window holds one of the key's periods."""
    numbers = keyed_periods % NUMBERS_PER_KEY
    until_next = np.diff(keyed_periods, append=np.iinfo(np.int64).max)
    first, last = np.searchsorted(ends, numbers), np.searchsorted(ends, numbers + np.minimum(until_next, length))
    reached: Array = np.repeat(keyed_periods - numbers, last - first) + ends[positions(first, last - first)]
    return reached
