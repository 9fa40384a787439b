"""Where a run keeps the arrays and frames that pass from one step to the next."""

import io
import math
import mmap
import tempfile
import threading
import uuid
import weakref
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.paths import AnyPath, RemotePath

ALIGNMENT = 64
MAX_BYTES_SENT_ALONG = 1 << 14
"""A smaller array travels with its job, since a request to a bucket would take longer."""


class Scratch:
    """The first `memory` bytes stay in memory. The rest go to temporary files that no crash leaves behind.

    With a `folder`, everything goes to files there, and a cluster's workers can share what is stored.
    Threads may use it at the same time.
    """

    def __init__(self, memory: int, folder: AnyPath | None = None) -> None:
        self._room, self._folder = 0 if folder else memory, folder
        self._idle_files: list[_File] = []
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type[Scratch], tuple[int, AnyPath | None]]:
        return Scratch, (0, self._folder)  # each task on a worker writes a file of its own

    def put(self, array: Array) -> StoredArray:
        if self._reserve(array.nbytes):
            kept = StoredArray(array.dtype, array.shape, array if array.base is None else array.copy())
            weakref.finalize(kept, self._reserve, -array.nbytes)
            return kept
        path = self._folder and self._folder / uuid.uuid4().hex
        if isinstance(path, RemotePath):
            if array.nbytes <= MAX_BYTES_SENT_ALONG:
                return StoredArray(array.dtype, array.shape, array.copy())
            path.write_bytes(array.tobytes())
            return StoredArray(array.dtype, array.shape, _Object(path))
        with self._lock:  # writes to one file would wait for each other
            file = self._idle_files.pop() if self._idle_files else _File(path)
        start = file.append(np.ascontiguousarray(array))
        self._idle_files.append(file)
        return StoredArray(array.dtype, array.shape, file, start)

    def put_frame(self, frame: pl.DataFrame) -> StoredFrame:
        size = int(frame.estimated_size())
        if self._reserve(size):
            kept = StoredFrame(frame.schema, frame.height, frame)
            weakref.finalize(kept, self._reserve, -size)
            return kept
        return StoredFrame(frame.schema, frame.height, self.put(np.frombuffer(encoded(frame, "lz4"), np.uint8)))

    def _reserve(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._room
            self._room -= size * fits
        return fits


def encoded(frame: pl.DataFrame, compression: Literal["lz4", "zstd"]) -> memoryview:
    # Polars locks the frame that it writes, and deadlocks if another thread uses that frame meanwhile.
    frame.clone().write_ipc_stream(buffer := io.BytesIO(), compression=compression)
    return buffer.getbuffer()


class _File:
    def __init__(self, path: Path | None) -> None:
        self._path, self._size, self._lock = path, 0, threading.Lock()
        self._unnamed = None if path else tempfile.TemporaryFile(prefix="evalcore-")  # noqa: SIM115
        if self._unnamed:
            weakref.finalize(self, self._unnamed.close)

    def __reduce__(self) -> tuple[type[_File], tuple[Path]]:
        assert self._path, "only a named file can go to another process"
        return _File, (self._path,)

    def append(self, array: Array) -> int:
        with self._lock, self._opened("ab") as file:
            start = file.seek(self._size)
            file.write(array.reshape(-1).view(np.uint8).data)
            file.write(padding := bytes(-array.nbytes % ALIGNMENT))
            file.flush()
            self._size += array.nbytes + len(padding)
        return start

    def read(self, start: int, array: Array) -> Array:
        with self._lock, self._opened("rb") as file:
            file.seek(start)
            if file.readinto(array.data) < array.nbytes:  # type: ignore[attr-defined]
                raise OSError(f"The scratch file {self._path} was cut short")
        return array

    def map(self, start: int, size: int) -> memoryview:
        skipped = start % mmap.ALLOCATIONGRANULARITY
        with self._opened("rb") as file:
            mapped = mmap.mmap(file.fileno(), skipped + size, access=mmap.ACCESS_READ, offset=start - skipped)
        return memoryview(mapped)[skipped:]

    def _opened(self, mode: str) -> AbstractContextManager[IO[bytes]]:
        if self._path:
            return self._path.open(mode)
        assert self._unnamed
        return nullcontext(self._unnamed)


class _Object(NamedTuple):
    """One array in a bucket."""

    path: RemotePath

    def read(self, start: int, array: Array) -> Array:
        return np.frombuffer(self.map(start, array.nbytes), array.dtype).copy() if array.size else array

    def map(self, start: int, size: int) -> memoryview:
        return memoryview(self.path.read_bytes(start, start + size))


@dataclass(frozen=True, eq=False)
class StoredArray:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    _content: Array | _File | _Object
    _start: int = 0

    def read(self, rows: slice | Array = slice(None), columns: slice = slice(None)) -> Array:
        """Some `rows`, which run along the last axis, and of a matrix some `columns`. Do not change the result."""
        content, length = self._content, self.shape[-1]
        is_one_line = math.prod(self.shape[:-1]) == 1 and not columns.start
        if not isinstance(content, np.ndarray) and isinstance(rows, slice) and is_one_line and not rows.step:
            first, last, _ = rows.indices(length)
            line = content.read(self._start + first * self.dtype.itemsize, np.empty(last - first, self.dtype))
            return line.reshape(*self.shape[:-1], last - first)
        whole = self._whole()[columns] if len(self.shape) > 1 else self._whole()
        if not isinstance(rows, slice):
            return whole.take(rows, axis=-1)
        # A copy lets the map go, with its file descriptor and the pages that were read.
        return whole[..., rows] if isinstance(content, np.ndarray) else whole[..., rows].copy()

    def search(self, values: Array) -> Array:
        """Where each of these would go in the array, which is sorted."""
        return np.searchsorted(self._whole(), values)

    def _whole(self) -> Array:
        if isinstance(self._content, np.ndarray):
            return self._content
        size = math.prod(self.shape) * self.dtype.itemsize
        return np.frombuffer(self._content.map(self._start, size), self.dtype).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class StoredFrame:
    schema: pl.Schema
    height: int
    _content: pl.DataFrame | StoredArray

    def read(self) -> pl.DataFrame:
        if isinstance(self._content, pl.DataFrame):
            return self._content
        return pl.read_ipc_stream(self._content.read().tobytes())

    def lazy(self) -> pl.LazyFrame:
        """It keeps this object alive, so that a frame in memory still counts against the scratch's share."""
        return pl.defer(self.read, schema=self.schema)
