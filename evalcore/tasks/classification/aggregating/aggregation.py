"""Which of a classifier's rows share a state, and how states are merged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, concatenate
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import Members, State
from evalcore.sizes import Sizes
from evalcore.sources import Partition, Reading
from evalcore.tasks.classification.aggregating.batches import BatchReader, RowBatch
from evalcore.tasks.classification.aggregating.histograms import merge_histograms
from evalcore.tasks.classification.aggregating.resolution import Resolution
from evalcore.tasks.classification.aggregating.states import StateMaker
from evalcore.tasks.classification.aggregating.stored_scores import BINS_PER_CELL, ROWS, binned_cells, keeps_buckets
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.rows import LeftOut
lazy from evalcore.tasks.classification.in_database.aggregation import database_states


@dataclass(frozen=True)
class ClassifierAggregation:
    reading: Reading
    plan: Plan
    at_least: Resolution
    tolerance: float
    keeps_partitions_apart: bool
    """So that a cached state still serves its other partitions when one of them changes."""
    sizes: Sizes
    slicing: int | None = None
    """The number of the one entry of `by` to make states for, if not for all."""

    @property
    def resolution(self) -> str:
        return self.at_least.as_json()

    def aggregate(self, partitions: Sequence[Partition], scratch: Scratch) -> Iterator[State]:
        if partitions[0].file.format != "database":
            return self.states_of_rows(partitions, scratch)
        [partition] = partitions  # one of unknown size has a job to itself
        return database_states(self, partition, scratch)

    def states_of_rows(self, partitions: Sequence[Partition], scratch: Scratch) -> Iterator[State]:
        waiting: list[RowBatch] = []
        rows = 0
        for batch in BatchReader(
            self.reading, self.plan, self.keeps_partitions_apart, self.at_least.has_buckets
        ).batches(partitions):
            if waiting and self._needs_new_state(waiting[-1], batch, rows):
                yield from self._states(waiting, scratch)
                waiting, rows = [], 0
            waiting.append(batch)
            rows += batch.frame.height + (0 if batch.skipped is None else batch.skipped.height)
        yield from self._states(waiting or [RowBatch(0, pl.DataFrame(), LeftOut())], scratch)

    def merged_sizes(self, cells: pl.DataFrame) -> Array:
        rows = cells["rows"].to_numpy()
        is_small = self._keep_their_rows(cells)
        return np.asarray(np.where(is_small, rows, rows.clip(max=BINS_PER_CELL)) / self._rows_per_state)

    def merge(self, cells: pl.DataFrame, members: Members, scratch: Scratch) -> dict[str, Shuffled]:
        population = cells["population"][0]
        if population == self.plan.skipped_population or not (plan := self.plan.of(population)).scoring_models:
            return {}
        is_small = self._keep_their_rows(cells)
        is_small[members.roles["cell"][binned_cells(members)]] = False
        is_small = is_small.take(members.roles["cell"])
        small, large = (members.subset(np.flatnonzero(side)) for side in (is_small, ~is_small))
        merged, parts, has_buckets = {}, [], all(map(keeps_buckets, members.shuffled.values()))
        for shuffled, own_cells, roles in small.by_state:
            names = shuffled[ROWS].columns.keys() - (set() if has_buckets else {"bucket", "spread"})
            sizes, rows = shuffled[ROWS].read(own_cells, names)
            parts.append(rows | {"cell": np.repeat(roles["cell"], sizes)})
        if parts:
            rows = concatenate(parts)
            merged[ROWS] = Shuffled.store(rows.pop("cell"), cells.height, rows, scratch)
        part_size = self.sizes.rows_per_state
        for number, model in plan.scoring_models if large.by_state else ():
            merged |= merge_histograms(
                number, model, large, cells.height, self.at_least, has_buckets, part_size, scratch
            )
        return merged

    @property
    def _rows_per_state(self) -> int:
        columns = sum(len(model.scores) for model in self.plan.models)
        return max(1, min(self.sizes.rows_per_state, self.sizes.scores_per_state // max(1, columns)))

    def _needs_new_state(self, last: RowBatch, batch: RowBatch, rows: int) -> bool:
        """Types must not change within a state: a float32 score is compared with a threshold in float32."""
        is_full = rows + batch.frame.height > self._rows_per_state
        # A cached state is loaded whole for any of its files, so it is kept to few of them.
        enough = self._rows_per_state // (10 if self.keeps_partitions_apart else 3)
        is_new_file = batch.partition != last.partition and rows > enough
        types = [{column.name: column.dtype.base_type() for column in one.frame} for one in (last, batch)]
        return is_full or is_new_file or (bool(rows) and types[0] != types[1])

    @property
    def maker(self) -> StateMaker:
        slicings = [own for own in self.plan.tallied_slicings if self.slicing in (None, own[0])]
        return StateMaker(self.plan, slicings, self.at_least, self.tolerance, self.sizes)

    def _states(self, batches: Sequence[RowBatch], scratch: Scratch) -> Iterator[State]:
        if not self.keeps_partitions_apart:
            batches = [batch._replace(partition=0) for batch in batches]
        return self.maker.states(batches, scratch)

    def _keep_their_rows(self, cells: pl.DataFrame) -> Array:
        return np.asarray(self.maker.are_short(cells) | self.maker.are_of_small_input(cells))
