"""What a task reduces rows to: a state that can be merged with others, saved and loaded."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, even_slices, run_starts, sort_order, take
from evalcore.aggregate.cells import CELL_ORDER, as_cells
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.timeframe import Timeframe

SUMS = ("count", "weight", "weight_squares")
"""The columns of a table of counts that add up. Without weights, it has only the first."""


@dataclass(frozen=True)
class State:
    cells: StoredFrame
    """A row for each cell. The other members refer to a cell by its position here."""
    counts: dict[str, StoredFrame]
    """Tables of `SUMS`, by `cell` and any keys of the task's own."""
    notes: dict[str, StoredFrame]
    """Small tables about each `partition`, such as the rows that were left out."""
    shuffled: dict[str, Shuffled]
    """Rows or histogram bins: by cell if the state is mergeable, and otherwise by any key of the task's."""
    is_mergeable: bool = True
    """False if merging it would make it no smaller."""


class Selection(NamedTuple):
    """A state, less those of its partitions that have since changed or gone, and the periods outside a timeframe."""

    state: State
    partitions: list[int] | None = None
    timeframe: Timeframe | None = None

    def wanted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Of its cells or of one of its notes."""
        if self.partitions is not None:
            rows = rows.filter(pl.col("partition").is_in(self.partitions))
        if self.timeframe and "period" in rows:
            period, (first, last, first_immature) = pl.col("period"), self.timeframe
            rows = rows.filter(period.is_between(first, last).fill_null(True))
            if "label" in rows:
                rows = rows.with_columns(label=pl.when((period < first_immature).fill_null(True)).then("label"))
        return rows


class Cells:
    """The cells of several states in one table. Each row has its `state` and its `cell` there."""

    def __init__(self, selections: Sequence[Selection]) -> None:
        self._selections = selections
        self.states = [selection.state for selection in selections]
        self.frame = pl.concat(
            selection.wanted(selection.state.cells.read().with_row_index("cell")).with_columns(
                state=pl.lit(number, pl.UInt32)
            )
            for number, selection in enumerate(selections)
        ).rechunk()

    def where(self, condition: pl.Expr) -> Self:
        """Some of the cells, with all the notes."""
        if self.frame.select(condition.fill_null(False).all()).item():
            return self
        some = copy(self)
        some.frame = self.frame.filter(condition)
        return some

    def counts(self, name: str, **keys: Array) -> pl.DataFrame:
        """A table of counts from every state, with `keys` in place of `cell`. They have a value for each cell."""
        states, cells = self.frame["state"].to_numpy(), self.frame["cell"].to_numpy()
        tables: list[pl.DataFrame] = []
        for start, stop in pairwise([*run_starts(states), len(states)]):
            counts = self.states[states[start]].counts[name].read()
            own = counts["cell"].to_numpy()
            places = start + np.searchsorted(cells[start:stop], own).clip(max=stop - start - 1)
            keyed = counts.drop("cell").with_columns(**take(keys, places))
            tables.append(keyed.filter(cells.take(places) == own))
        return pl.concat(tables, how="diagonal")

    def notes(self, name: str) -> pl.DataFrame:
        return pl.concat(selection.wanted(selection.state.notes[name].read()) for selection in self._selections)

    def members(self, places: Array, **roles: Array) -> Members:
        """The cells at these places of the table. `roles` say something of each, such as whose member it is."""
        states = self.frame["state"].to_numpy().take(places)
        shuffled = {number: self.states[number].shuffled for number in np.unique(states).tolist()}
        return Members(shuffled, states, self.frame["cell"].to_numpy().take(places), roles)


@dataclass(frozen=True)
class Members:
    """Some cells of some states: all that a task on a worker needs to read their rows."""

    shuffled: dict[int, dict[str, Shuffled]]
    states: Array
    cells: Array
    roles: Columns

    def subset(self, places: Array, roles: Columns | None = None) -> Members:
        """With their own roles, or else with these."""
        states = self.states.take(places)
        shuffled = {number: self.shuffled[number] for number in np.unique(states).tolist()}
        return Members(shuffled, states, self.cells.take(places), take(self.roles, places) if roles is None else roles)

    @cached_property
    def by_state(self) -> list[tuple[dict[str, Shuffled], Array, Columns]]:
        """Each state's shuffled rows, with the cells to read from them and those cells' roles."""
        order = sort_order(self.states.astype(np.int64) * (int(self.cells.max(initial=0)) + 1) + self.cells)
        runs = np.split(order, run_starts(self.states.take(order))[1:]) if len(order) else []
        return [
            (self.shuffled[int(self.states[run[0]])], self.cells.take(run).astype(np.int64), take(self.roles, run))
            for run in runs
        ]


class Aggregation(Protocol):
    """How a task makes and merges states. It is sent to the workers."""

    @property
    def resolution(self) -> str:
        """Says how fine its states are at least."""

    def aggregate(self, partitions: Sequence[Any], scratch: Scratch) -> Iterator[State]:
        """The states of some of the task's partitions, which they refer to by their positions."""

    def merged_sizes(self, cells: pl.DataFrame) -> Array:
        """For each of these merged cells, about what share of a full state it takes."""

    def merge(self, cells: pl.DataFrame, members: Members, scratch: Scratch) -> dict[str, Shuffled]:
        """The shuffled rows of the merged `cells`. The role `cell` is the merged cell that a member goes to."""


def merge_states(selections: Sequence[Selection], aggregation: Aggregation, scratch: Scratch) -> list[State]:
    """Add up states over their partitions and periods. The sum comes as several states if it is large."""
    old = Cells(selections)
    populations = old.frame["population"].unique().sort()
    merged = [
        state for own in populations for state in _merged(old.where(pl.col("population") == own), aggregation, scratch)
    ]
    notes = {name: old.notes(name).with_columns(partition=pl.lit(0, pl.UInt32)) for name in old.states[0].notes}
    return [
        replace(
            state, notes={name: scratch.put_frame(rows.clear() if number else rows) for name, rows in notes.items()}
        )
        for number, state in enumerate(merged or [State(scratch.put_frame(as_cells(old.frame)), {}, {}, {})])
    ]


def _merged(old: Cells, aggregation: Aggregation, scratch: Scratch) -> list[State]:
    """Those of one population, without notes."""
    keys = ["population", "arm", "slicing", "slice", "label"]
    cells = as_cells(old.frame.group_by(keys).agg(pl.sum("rows"))).sort(CELL_ORDER)
    numbered = cells.select(keys).with_row_index("owner")
    owners = (
        old.frame.join(numbered, keys, "left", nulls_equal=True, maintain_order="left")["owner"]
        .to_numpy()
        .astype(np.int32)
    )
    counts = {}
    tables = [old.states[number].counts for number in old.frame["state"].unique()]
    for name in (name for name in tables[0] if all(name in own for own in tables)):
        rows = old.counts(name, cell=owners)
        counts[name] = rows.group_by(pl.exclude(SUMS)).sum()
    slice_starts = run_starts(cells.select(pl.struct("arm", "slicing", "slice").rle_id()).to_series().to_numpy())
    slice_sizes = np.add.reduceat(aggregation.merged_sizes(cells), slice_starts)
    slice_starts = np.append(slice_starts, cells.height)
    states: list[State] = []
    for some in even_slices(np.ceil(slice_sizes * 1e9).astype(np.int64), 1e9):
        first, last = int(slice_starts[some.start]), int(slice_starts[some.stop])
        places = np.flatnonzero((owners >= first) & (owners < last))
        own = {
            name: rows.filter(pl.col("cell").is_between(first, last - 1)).with_columns(pl.col("cell") - first)
            for name, rows in counts.items()
        }
        states.append(
            State(
                scratch.put_frame(cells[first:last]),
                {name: scratch.put_frame(rows) for name, rows in own.items()},
                {},
                aggregation.merge(cells[first:last], old.members(places, cell=owners[places] - first), scratch),
            )
        )
    return states
