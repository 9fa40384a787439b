"""The unit of reading and caching, and the batches that it is read in."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from evalcore.sources.files import DataFile
from evalcore.sources.joined import JoinedLabels


class Partition(NamedTuple):
    """A file, or a range of a large file's rows."""

    file: DataFile
    rows: range | None = None
    joined: JoinedLabels | None = None

    @property
    def size(self) -> int:
        return self.file.size if self.rows is None else 0

    @property
    def fingerprint(self) -> str:
        """Changes whenever the partition's rows may have."""
        file = self.file
        # A signed URL changes its query string from run to run, but its stamp tells one file from another.
        place = repr(file) if file.is_remote else str(Path(file.location).absolute())
        parts = (place, file.size, file.stamp, file.folder_columns, self.rows, self.joined and self.joined.digest)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Batch(NamedTuple):
    frame: pl.DataFrame
    filtered: int
    """How many rows `where` took out."""
    locate: Callable[[int], str]
    """Where a person finds a row of the frame, such as "line 12"."""
