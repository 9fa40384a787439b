"""What passes from one step to the next: in memory when it is small, and otherwise through a folder."""

import pickle
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from evalcore.tasks.detection.arrays import Array, Columns, concatenate, order_by_group, take

Value = TypeVar("Value")


@contextmanager
def scratch_folder(cache: Path | None) -> Iterator[Path]:
    """A cluster shares only the output folder, so the scratch folder goes there when there is one."""
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="evalcore-boxes-", dir=cache, ignore_cleanup_errors=True) as folder:
        yield Path(folder).absolute()


class Parcel(Generic[Value]):
    """Any value, which a job can carry as a path."""

    def __init__(self, value: Value, folder: Path | None) -> None:
        self._content: Path | list[Value] = folder / uuid.uuid4().hex if folder else [value]
        if isinstance(self._content, Path):
            self._content.write_bytes(pickle.dumps(value))

    def open(self) -> Value:
        if isinstance(self._content, list):
            return self._content[0]
        value: Value = pickle.loads(self._content.read_bytes())
        return value


@dataclass(frozen=True)
class _ColumnFile:
    path: Path
    length: int
    types: dict[str, np.dtype[np.generic]]

    def read(self, rows: slice, names: Sequence[str]) -> Columns:
        columns, start = {}, 0
        with self.path.open("rb") as file:
            for name, dtype in self.types.items():
                if name in names or not names:
                    columns[name] = np.empty(rows.stop - rows.start, dtype)
                    file.seek(start + rows.start * dtype.itemsize)
                    if file.readinto(columns[name].data) < columns[name].nbytes:
                        raise OSError(f"{self.path} was cut short")
                start += self.length * dtype.itemsize
        return columns


class Stack:
    """Rows sorted into numbered buckets, so that any range of buckets can be read alone."""

    def __init__(self, columns: Columns, buckets: Array, count: int, folder: Path | None) -> None:
        if (buckets[1:] < buckets[:-1]).any():
            order = order_by_group(buckets)
            columns, buckets = take(columns, order), buckets[order]
        self.edges = np.searchsorted(buckets, np.arange(count + 1, dtype=buckets.dtype))
        self._rows: Columns | _ColumnFile = columns
        if folder:
            types = {name: values.dtype for name, values in columns.items()}
            self._rows = _ColumnFile(folder / uuid.uuid4().hex, len(buckets), types)
            with self._rows.path.open("wb") as file:
                file.writelines(np.ascontiguousarray(values).data for values in columns.values())

    def cut(self, buckets: range) -> "Cut":
        return Cut(self._rows, slice(int(self.edges[buckets.start]), int(self.edges[buckets.stop])))


@dataclass(frozen=True)
class Cut:
    """Some consecutive rows of a stack."""

    stack: Columns | _ColumnFile
    rows: slice

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def read(self, *names: str) -> Columns:
        """The named columns, or else all."""
        if isinstance(self.stack, _ColumnFile):
            return self.stack.read(self.rows, names)
        return {name: self.stack[name][self.rows] for name in names or self.stack}


def cuts(stacks: Sequence[Stack], buckets: range) -> list[Cut]:
    """The rows of `buckets`. There is always one cut, even if empty, to give the columns."""
    return [cut for stack in stacks if len(cut := stack.cut(buckets))] or [stacks[0].cut(buckets)]


def read_all(parts: Sequence[Cut]) -> Columns:
    return concatenate([cut.read() for cut in parts])


def even_ranges(stacks: Sequence[Stack], rows: int) -> list[range]:
    """Ranges of buckets with about `rows` rows each. A bucket larger than that stands alone."""
    edges = sum((stack.edges for stack in stacks[1:]), stacks[0].edges)
    bounds = [0]
    while bounds[-1] < len(edges) - 1:
        furthest = int(np.searchsorted(edges, edges[bounds[-1]] + rows, "right")) - 1
        bounds.append(max(furthest, bounds[-1] + 1))
    return [range(start, stop) for start, stop in pairwise(bounds)]
