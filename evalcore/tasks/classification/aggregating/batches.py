"""Partitions as batches of usable rows."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.errors import EvalcoreError
from evalcore.sources import Partition, Reading
from evalcore.sources.source import bundle_tiny_files
from evalcore.tasks.classification.aggregating.stored_scores import (
    BUCKETS,
)
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.rows import LeftOut, Rows, usable_rows

BATCHES_PER_BUNDLE = 16
BUCKET_CYCLE = 1 << 20


class RowBatch(NamedTuple):
    partition: int
    frame: pl.DataFrame
    left_out: LeftOut
    skipped: pl.DataFrame | None = None


@dataclass(frozen=True)
class BatchReader:
    reading: Reading
    plan: Plan
    keeps_partitions_apart: bool

    def batches(self, partitions: Sequence[Partition]) -> Iterator[RowBatch]:
        if not self.keeps_partitions_apart and self.plan.baseline is None:
            for number, (bundle, files) in enumerate(bundle_tiny_files(partitions)):
                yield from (RowBatch(number, *rows) for rows in self._bundled_rows(bundle, files))
            return
        for number, partition in enumerate(partitions):
            # A row's bucket follows from its file's name and its place there, so every run gives it the same one.
            place = zlib.crc32(repr(partition.file).rpartition("/")[2].encode()) + (partition.rows or [0])[0]
            for frame, left_out, skipped in self._rows(partition):
                if self.plan.baseline is not None:
                    frame = frame.hstack([pl.Series("bucket", _buckets(place, frame.height))])
                yield RowBatch(number, frame, left_out, skipped)
                place += frame.height

    def _bundled_rows(self, bundle: Partition | None, files: Sequence[Partition]) -> Iterator[Rows]:
        together = []
        with suppress(EvalcoreError):  # one by one, files may differ in their types, and an error names the right one
            together = list(islice(self._rows(bundle), BATCHES_PER_BUNDLE)) if bundle else []
        was_read_to_the_end = 0 < len(together) < BATCHES_PER_BUNDLE
        return iter(together) if was_read_to_the_end else chain.from_iterable(map(self._rows, files))

    def _rows(self, partition: Partition) -> Iterator[Rows]:
        return usable_rows(self.reading.batches(partition, self.plan.columns), self.plan, partition.file)


def _buckets(first: int, count: int) -> Array:
    return np.resize(np.roll(_bucket_cycle(), -first), count)


@cache
def _bucket_cycle() -> Array:
    """A fixed random sequence. The legacy generator is the one whose stream NumPy never changes."""
    return np.random.RandomState(0).randint(0, BUCKETS, BUCKET_CYCLE, np.uint8)
