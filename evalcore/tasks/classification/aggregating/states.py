"""How a classifier's rows become states: cells, their counts, and their scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, length, take
from evalcore.aggregate.cells import CELL_SCHEMA, find_cells
from evalcore.aggregate.notes import LEFT_OUT, period_sizes
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import State
from evalcore.sizes import Sizes
from evalcore.sources.columns import categorical, has_categories, recoded
from evalcore.tasks.classification.aggregating.batches import RowBatch
from evalcore.tasks.classification.aggregating.confusion import CellCounter
from evalcore.tasks.classification.aggregating.histograms import make_histograms
from evalcore.tasks.classification.aggregating.ranges import RANGES, score_ranges
from evalcore.tasks.classification.aggregating.resolution import Resolution
from evalcore.tasks.classification.aggregating.stored_scores import (
    GROUP_KEY_BITS,
    GROUPS,
    ROWS,
    scores_name,
    with_squares,
)
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.rows import valid_name

FETCHED = pl.Schema({"partition": pl.UInt32(), "reason": pl.String()})
"""Why a database's rows were fetched, and not its tallies."""
NO_NOTES = {
    "fetched": FETCHED.to_frame(),
    "left_out": LEFT_OUT.to_frame(),
    "ranges": RANGES.to_frame(),
    "periods": period_sizes(CELL_SCHEMA.to_frame()),
}


@dataclass(frozen=True)
class StateMaker:
    plan: Plan
    slicings: Sequence[tuple[int, tuple[str, ...]]]
    """Some or all of the plan's."""
    at_least: Resolution
    tolerance: float
    sizes: Sizes

    def states(self, batches: Sequence[RowBatch], scratch: Scratch) -> Iterator[State]:
        """One for each population and slicing, and at least one."""
        left_out = [(batch.partition, *key, rows) for batch in batches for key, rows in batch.left_out.items() if rows]
        # The first slicing's states count them for all.
        note = pl.DataFrame(left_out if self.slicings[0][0] <= 1 else [], LEFT_OUT, orient="row")
        return with_note(self._states_of_populations(batches, scratch), "left_out", note, scratch)

    def _states_of_populations(self, batches: Sequence[RowBatch], scratch: Scratch) -> Iterator[State]:
        if usable := [(batch.partition, batch.frame) for batch in batches if batch.frame.height]:
            rows = _joined(usable)
            for number, population in enumerate(self.plan.populations):
                own = (
                    rows.filter(pl.col(str(self.plan.models[model].seen)) for model in population.scored_by)
                    if number
                    else rows
                )
                if own.height:
                    yield from self._states_of(number, own, usable[0][0], scratch)
        if skipped := [(batch.partition, batch.skipped) for batch in batches if batch.skipped is not None]:
            rows = _joined(skipped)
            is_valid = {number: rows[valid_name(number)].to_numpy() for number in range(len(self.plan.models))}
            for cells, cell_of_row in self._cells(self.plan.skipped_population, rows, skipped[0][0]):
                counts = {
                    "valid": CellCounter(cell_of_row, cells["rows"].to_numpy(), _sums_of(rows)).by_model(is_valid)
                }
                notes = NO_NOTES | ({"periods": period_sizes(cells)} if cells["slicing"][0] <= 1 else {})
                yield State(scratch.put_frame(cells), stored_frames(counts, scratch), stored_frames(notes, scratch), {})

    def _cells(self, population: int, rows: pl.DataFrame, partition: int) -> Iterator[tuple[pl.DataFrame, Array]]:
        """Under each slicing. `partition` is that of all the rows, unless they say otherwise."""
        for slicing, columns in self.slicings:
            cells, cell_of_row = find_cells(rows, population, slicing, columns, self.plan.column_names)
            yield (
                cells if "partition" in rows else cells.with_columns(partition=pl.lit(partition, pl.UInt32)),
                cell_of_row,
            )

    def _states_of(self, population: int, rows: pl.DataFrame, partition: int, scratch: Scratch) -> Iterator[State]:
        plan, (_, models, measured, _) = self.plan.of(population), self.plan.populations[population]
        scores, sums = {number: _matrix(rows, model.scores) for number, model in plan.scoring_models}, _sums_of(rows)
        resampled = {"bucket": rows["bucket"].to_numpy()} if "bucket" in rows else {}
        if resampled and "count" in sums and "unit" not in plan.columns:
            # Dealt one by one, n equal rows would leave the buckets as uneven as the square root of n of them in one.
            resampled["spread"] = np.sqrt(sums.get("weight_squares", sums["count"]))
        for cells, cell_of_row in self._cells(population, rows, partition):
            notes = dict(NO_NOTES)
            if cells["slicing"][0] <= 1:
                own = {models[number]: matrix for number, matrix in scores.items() if models[number] in measured}
                ranges = (score_ranges(*model, cells, cell_of_row, sums.get("count")) for model in own.items())
                notes["ranges"] = pl.concat([notes["ranges"], *ranges])
                notes |= {"periods": period_sizes(cells)} if "period" in rows else {}
            counter = CellCounter(cell_of_row, cells["rows"].to_numpy(), with_squares(sums), resampled)
            counts = counter.tables(plan, rows, scores, cells["label"])
            if not population and len(self.plan.populations) > 1:
                is_faulty = {n: rows[model.faulty].to_numpy() for n, model in enumerate(self.plan.models) if model.seen}
                counts["faulty"] = counter.by_model(is_faulty)
            columns = {"cell": cell_of_row, **sums} | {scores_name(number): matrix for number, matrix in scores.items()}
            shuffled = self._shuffled(plan, cells, columns | resampled, scratch) if scores else {}
            # Scores that are kept as they are cannot be added up, and one cell's could outgrow memory.
            kept = sum(one.columns["score"].shape[0] for one in shuffled.values() if "score" in one.columns)
            is_mergeable = bool(self.tolerance) and kept < self.sizes.rows_per_state // 20
            if scores and "group" in rows:
                shuffled[GROUPS], is_mergeable = _by_group(rows, columns, "unit" in plan.columns, scratch), False
            yield State(
                scratch.put_frame(cells),
                stored_frames(counts, scratch),
                stored_frames(notes, scratch),
                shuffled,
                is_mergeable,
            )

    def _shuffled(self, plan: Plan, cells: pl.DataFrame, columns: Columns, scratch: Scratch) -> dict[str, Shuffled]:
        cell_rows, is_small = cells["rows"].to_numpy(), self.are_short(cells)
        if self.at_least.keeps_rows:
            is_small |= cells["label"].is_not_null().to_numpy()
        elif cells["population"][0] or "arm" in plan.columns:  # the size of the log says nothing of such a part's
            is_small |= self.are_of_small_input(cells)
        small, large = (_in_cells(columns, side) for side in (is_small, ~is_small))
        shuffled = {}
        if length(small):
            sizes = None if "count" in small else cell_rows * is_small
            shuffled[ROWS] = Shuffled.store(small.pop("cell"), cells.height, small, scratch, sizes)
        for number, model in plan.scoring_models if length(large) else ():
            own = large | {"scores": large[scores_name(number)]}
            shuffled |= make_histograms(number, model, own, cell_rows, self.at_least, self.tolerance, scratch)
        return shuffled

    def are_short(self, cells: pl.DataFrame) -> Array:
        """Whether each cell may be part of a short series. Those keep their rows, and a histogram would save little."""
        limit = self.sizes.short_series_rows * max(1, len(self.plan.scored_classes) // 2)
        return _rows_over(cells, "slice", "period") <= limit

    def are_of_small_input(self, cells: pl.DataFrame) -> Array:
        """Whether each cell's model may have so few labelled rows that its results must be exact."""
        width = max(1, len(self.plan.scored_classes))
        is_labelled = cells["label"].is_not_null().to_numpy()
        return np.asarray(is_labelled & (_rows_over(cells) * width <= self.sizes.exact_scores))


def with_note(states: Iterator[State], name: str, note: pl.DataFrame, scratch: Scratch) -> Iterator[State]:
    """The first state gets it. If there is none, an empty one does."""
    first = next(states, None) or State(
        scratch.put_frame(CELL_SCHEMA.to_frame()), {}, stored_frames(NO_NOTES, scratch), {}
    )
    yield replace(first, notes=first.notes | {name: scratch.put_frame(note)})
    yield from states


def _by_group(rows: pl.DataFrame, columns: Columns, has_units: bool, scratch: Scratch) -> Shuffled:
    """A group's rows may lie in any files, so they are kept until all have been read."""
    groups = rows["group"].to_numpy()
    further = {name: rows[name].to_numpy() for name in ("gain", *["bucket"] * has_units) if name in rows}
    keys = (groups >> np.uint64(64 - GROUP_KEY_BITS)).astype(np.uint16)
    return Shuffled.store(keys, 1 << GROUP_KEY_BITS, columns | further | {"group": groups}, scratch)


def _rows_over(cells: pl.DataFrame, *keys: str) -> Array:
    group = ["partition", "arm", "slicing", *keys, pl.col("label").is_null()]
    return cells.select(pl.sum("rows").over(group)).to_series().to_numpy()


def _joined(parts: Sequence[tuple[int, pl.DataFrame]]) -> pl.DataFrame:
    """Frames by their partitions."""
    frames = [frame for _, frame in parts]
    if parts[0][0] != parts[-1][0]:
        frames = [frame.with_columns(partition=pl.lit(partition, pl.UInt32)) for partition, frame in parts]
    if any(frame.dtypes != frames[0].dtypes for frame in frames):  # each file has categories of its own
        shared = {column.name: categorical() for column in frames[0] if has_categories(column)}
        frames = [frame.with_columns(recoded(frame[name], shared[name]) for name in shared) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed", rechunk=False)


def _sums_of(rows: pl.DataFrame) -> Columns:
    """Those of `SUMS` that do not go without saying."""
    sums = {name: rows[name].to_numpy() for name in ("count", "weight") if name in rows}
    if "weight" in sums:
        sums["weight"] = weight = sums["weight"].astype(np.float64, copy=False)
        if "count" in sums:
            sums |= {"weight": weight * sums["count"], "weight_squares": np.square(weight) * sums["count"]}
    return sums


def _matrix(rows: pl.DataFrame, columns: Sequence[str]) -> Array:
    """Its shape is (score columns, rows)."""
    return (
        rows[columns[0]].to_numpy()[None, :] if len(columns) == 1 else rows[list(columns)].to_numpy(order="fortran").T
    )


def _in_cells(rows: Columns, is_wanted: Array) -> Columns:
    if is_wanted.all() or not is_wanted.any():
        return dict(rows) if is_wanted.all() else take(rows, slice(0))
    return take(rows, np.flatnonzero(is_wanted.take(rows["cell"])))


def stored_frames(frames: dict[str, pl.DataFrame], scratch: Scratch) -> dict[str, StoredFrame]:
    return {name: scratch.put_frame(frame) for name, frame in frames.items()}
