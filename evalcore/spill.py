"""Frames that move to disk when they outgrow memory.

They go to an unnamed temporary file, which the system removes however the process ends.
"""

import io
import math
import mmap
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

ROWS_IN_MEMORY = 2_000_000
ROWS_PER_PART = 600_000
PARTITIONS = 128
ARRAY_BYTES_IN_MEMORY = 32 << 20

Fetch = Callable[[], pl.DataFrame]


class KeptArray(Protocol):
    def __getitem__(self, rows: slice, /) -> NDArray[Any]:
        """A range along the first axis, for reading only."""


class Scratch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._array_bytes = 0

    @cached_property
    def _file(self) -> io.BufferedRandom:
        file = tempfile.TemporaryFile(prefix="evalcore-")  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, file.close)
        return file

    def put(self, frame: pl.DataFrame) -> Fetch:
        encoded = io.BytesIO()
        frame.write_ipc_stream(encoded, compression="lz4")
        return partial(self._get, self._append(encoded.getbuffer()), encoded.tell())

    def put_array(self, array: NDArray[Any]) -> KeptArray:
        array = np.ascontiguousarray(array)
        with self._lock:
            self._array_bytes += array.nbytes
        if self._array_bytes <= ARRAY_BYTES_IN_MEMORY:
            return array.copy()
        return _StoredArray(self, self._append(array.data), array.dtype, array.shape)

    def _append(self, content: memoryview) -> int:
        with self._lock:
            start = self._file.seek(-self._file.seek(0, io.SEEK_END) % 64, io.SEEK_END)  # aligned, for NumPy
            self._file.write(content)
            self._file.flush()
        return start

    def read_into(self, start: int, buffer: memoryview) -> None:
        with self._lock:
            self._file.seek(start)
            self._file.readinto(buffer)

    def map(self, start: int, size: int) -> memoryview:
        skipped = start % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._file.fileno(), skipped + size, access=mmap.ACCESS_READ, offset=start - skipped)
        return memoryview(mapped)[skipped:]

    def _get(self, start: int, size: int) -> pl.DataFrame:
        with self._lock:
            self._file.seek(start)
            encoded = self._file.read(size)
        return pl.read_ipc_stream(encoded)


@dataclass(frozen=True)
class _StoredArray:
    scratch: Scratch
    place: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        if len(self.shape) == 1 and rows.stop:  # for a short stretch, a copy is quicker than a map
            values = np.empty(rows.stop - rows.start, self.dtype)
            self.scratch.read_into(self.place + rows.start * self.dtype.itemsize, values.data)
            return values
        # Mapped anew each time, so that pages once read do not stay with the process.
        mapped = self.scratch.map(self.place, math.prod(self.shape) * self.dtype.itemsize)
        return np.frombuffer(mapped, self.dtype).reshape(self.shape)[rows]


class Shelf:
    """An append-only table."""

    def __init__(self) -> None:
        self.parts: list[pl.LazyFrame] = []
        self._scratch = Scratch()
        self._rows = 0

    def add(self, frame: pl.DataFrame) -> pl.LazyFrame:
        self._rows += frame.height
        is_small = self._rows <= ROWS_IN_MEMORY
        self.parts.append(frame.lazy() if is_small else pl.defer(self._scratch.put(frame), schema=frame.schema))
        return self.parts[-1]


def by_family(frame: pl.DataFrame, family: Callable[[pl.DataFrame], pl.Series]) -> Iterator[pl.DataFrame]:
    """Parts of a handy size. Rows to which `family` gives the same value stay together."""
    count = -(-frame.height // ROWS_PER_PART)
    if count <= 1:
        return iter([frame])
    part = family(frame).hash() % count
    return (frame.filter(part == number) for number in part.unique())


class Pile:
    """A group-by of any size, fed by any number of threads.

    `merge` must give the same result however its input is split. Rows to which `family` gives the
    same value come back in the same part.
    """

    # One for all piles: a merge keeps every core busy, and two at once would only double the memory.
    _lock = threading.Lock()

    def __init__(
        self, merge: Callable[[pl.LazyFrame], pl.LazyFrame], family: Callable[[pl.DataFrame], pl.Series]
    ) -> None:
        self._merge = merge
        self._family = family
        self._frames: list[pl.DataFrame] = []
        self._unmerged_rows = 0
        self._shrinks = True
        self._spilled: defaultdict[int, list[Fetch]] = defaultdict(list)
        self._spilled_rows: defaultdict[int, int] = defaultdict(int)
        self._scratch = Scratch()

    def add(self, frame: pl.DataFrame) -> None:
        with self._lock:
            self._frames.append(frame)
            self._unmerged_rows += frame.height
            if self._unmerged_rows > ROWS_IN_MEMORY:
                self._compact()

    @property
    def is_empty(self) -> bool:
        return not self._frames and not self._spilled

    def parts(self) -> Iterator[pl.DataFrame]:
        return (self._merged([part]) if self._spilled else part for part in self.loose_parts())

    def loose_parts(self) -> Iterator[pl.DataFrame]:
        """Parts that may repeat a group, for a caller who is about to group them anyway."""
        with self._lock:
            if self._unmerged_rows:
                self._compact()
        if not self._spilled:
            for frame in self._frames:
                yield from by_family(frame, self._family)
            return
        self._spill()
        waiting: list[Fetch] = []
        rows = 0
        for partition, fetches in sorted(self._spilled.items()):
            if waiting and rows + self._spilled_rows[partition] > ROWS_PER_PART:
                yield pl.concat((fetch() for fetch in waiting), how="diagonal_relaxed")
                waiting, rows = [], 0
            waiting += fetches
            rows += self._spilled_rows[partition]
        yield pl.concat((fetch() for fetch in waiting), how="diagonal_relaxed")

    def _merged(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        return self._merge(pl.concat(frames, how="diagonal_relaxed").lazy()).collect()

    def _compact(self) -> None:
        before = sum(map(len, self._frames))
        self._frames = [
            self._merged(self._frames) if self._shrinks else pl.concat(self._frames, how="diagonal_relaxed")
        ]
        self._unmerged_rows = 0
        if self._frames[0].height > ROWS_IN_MEMORY or not self._shrinks:
            # Once merging is seen to save little, it waits until a family's rows come back together.
            self._shrinks = self._frames[0].height < 0.7 * before
            self._spill()

    def _spill(self) -> None:
        while self._frames:
            frame = self._frames.pop()
            keyed = frame.with_columns(partition=self._family(frame).hash() % PARTITIONS)
            for (partition,), rows in keyed.partition_by("partition", as_dict=True, include_key=False).items():
                self._spilled[partition].append(self._scratch.put(rows))
                self._spilled_rows[partition] += rows.height
