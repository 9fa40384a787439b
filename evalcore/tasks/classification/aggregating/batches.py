"""Partitions as batches of usable rows."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.units import bucket_of
from evalcore.errors import EvalcoreError, OutsideFault
from evalcore.metrics.resampling import BUCKETS
from evalcore.sources import Partition, Reading
from evalcore.sources.source import bundle_tiny_files
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.rows import LeftOut, Rows, usable_rows

BATCHES_PER_BUNDLE = 16
MAX_FILES_UNBUNDLED = 50
"""Up to here, a run without a cache deals the rows as one with a cache does."""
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
    has_buckets: bool

    def batches(self, partitions: Sequence[Partition]) -> Iterator[RowBatch]:
        if self.plan.hashed_by not in (None, pl.__version__):  # its hashes might match none of the other workers'
            raise OutsideFault(
                f"A worker has Polars {pl.__version__}, not {self.plan.hashed_by}. Install the same on all."
            )
        if self.keeps_partitions_apart or (self.has_buckets and len(partitions) <= MAX_FILES_UNBUNDLED):
            bundles: Iterable[tuple[Partition | None, list[Partition]]] = ((None, [own]) for own in partitions)
        else:
            bundles = bundle_tiny_files(partitions)
        for number, (bundle, files) in enumerate(bundles):
            # A row's bucket follows from its file and its place there, so every run gives it the same one.
            file = files[0].file
            place = zlib.crc32(
                repr(
                    (repr(file).split("/")[-2:] if file.frame is None else (), file.folder_columns, file.size)
                ).encode()
            )
            place += (files[0].rows or [0])[0]
            for frame, left_out, skipped in self._bundled_rows(bundle, files):
                yield RowBatch(number, self._with_buckets(frame, place), left_out, skipped)
                place += frame.height

    def _with_buckets(self, frame: pl.DataFrame, place: int) -> pl.DataFrame:
        if not (self.has_buckets and frame.height):
            return frame
        if "unit" not in frame:
            return frame.hstack([pl.Series("bucket", _buckets(place, frame.height))])
        return frame.drop("unit").hstack([pl.Series("bucket", bucket_of(frame["unit"].to_numpy()))])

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
