"""What the last join found, and the files that hold it."""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import duckdb
import polars as pl
lazy import pyarrow.parquet as parquet

from evalcore.aggregate.cache import load_record, save_record
from evalcore.paths import AnyPath, RemotePath, files_below, move, remove_files, unfinished_file

CACHE_LAYOUT = 2
"""Raise this when the meaning of a key or of a file changes. The join is then made anew."""
ROWS_PER_GROUP = 1 << 19


@dataclass
class Entry:
    """A partition of either table."""

    fingerprint: str | None
    """None if no later run may rely on it."""
    file: str
    """The fingerprint of its whole file."""
    is_labels: bool
    keys: str
    """The name of the file with its keys, which also stands for the entry."""
    rows: int
    filtered: int
    """The further rows that `where` took out."""
    is_blank: bool
    """Not even a header shows that it is meant to have no rows."""
    lacks_keys: bool
    numeric: list[str]
    padded: list[str]
    """These two are as in `KeyEncoder`."""
    key_range: list[int]
    """The lowest and the highest first half of a key, if it has any."""
    first_period: int
    last_period: int
    read_until: int
    """The last period whose rows were taken. These three are in microseconds since 1970."""
    verified: int = 0
    """The modification time that the file of keys had when its checksum was last found right."""

    # Of predictions:
    label_files: list[str] = field(default_factory=list)
    """The entries that hold a label for one of its rows."""
    values: str | None = None
    """The name of the file with those labels."""
    digest: int | None = None
    is_behind: bool = False
    """Whether labels have changed since `values`, while it was too early for any to count."""

    # Of labels:
    matched: int = 0
    matched_filtered: int = 0
    """Labels that match only predictions that `where` took out."""


@dataclass
class Index:
    """Once saved, each of its predictions has been joined to each of its labels. Without `keep`, no key repeats."""

    folder: AnyPath
    predictions: list[Entry] = field(default_factory=list)
    labels: list[Entry] = field(default_factory=list)
    pruned: list[Entry] = field(default_factory=list)
    """Of either table, those that this run passed over. They are not joined, and a later run may want their keys."""

    @classmethod
    def load(cls, folder: AnyPath) -> Self:
        """An index that is absent or damaged is an empty one."""
        sides = load_record(cls(folder).path) or []
        return cls(folder, *([Entry(**fields) for fields in side] for side in sides))

    def save(self) -> None:
        save_record(self.path, [list(map(vars, side)) for side in (self.predictions, self.labels, self.pruned)])
        self.remove_unlisted()

    def remove_unlisted(self) -> None:
        listed = {*self.files(), *(self.folder / entry.keys for entry in self.pruned)}
        remove_files(set(files_below(self.folder)) - listed)

    def is_whole(self, name: str) -> bool:
        """Whether this file of an earlier run is. A bucket checks its objects itself."""
        path = self.folder / name
        return (
            path in self._objects if isinstance(path, RemotePath) else path.is_file() and path.suffix == _checksum(path)
        )

    def has_whole_keys(self, entry: Entry) -> bool:
        """A file that has not been touched since it was checked is not read again."""
        path = self.folder / entry.keys
        changed = path.stat().st_mtime_ns if isinstance(path, Path) and path.is_file() else 0
        is_whole = bool(changed and changed == entry.verified) or self.is_whole(entry.keys)
        entry.verified = changed if is_whole else 0
        return is_whole

    @cached_property
    def _objects(self) -> set[AnyPath]:
        return set(files_below(self.folder))

    @property
    def path(self) -> AnyPath:
        return self.folder / f"{self.folder.name}.json.gz"

    @property
    def numeric(self) -> frozenset[str]:
        """The key columns that some file stores as numbers."""
        return frozenset(name for entry in (*self.predictions, *self.labels) for name in entry.numeric)

    def files(self) -> list[AnyPath]:
        names = (name for entry in (*self.predictions, *self.labels) for name in (entry.keys, entry.values))
        return [self.path, *(self.folder / name for name in names if name)]

    def counts(self) -> dict[str, int]:
        read = sum(entry.rows + entry.filtered for entry in self.labels)
        matched = sum(entry.matched for entry in self.labels)
        filtered = sum(entry.filtered + entry.matched_filtered for entry in self.labels)
        return {
            "labels_read": read,
            "labels_matched": matched,
            "labels_unmatched": read - matched - filtered,
            "labels_filtered": filtered,
        }


def index_folder(parent: AnyPath, *settings: object) -> AnyPath:
    """A folder for each way of reading and joining. Keys depend on Polars' hash and on DuckDB's zone rules."""
    versions = (CACHE_LAYOUT, pl.__version__, duckdb.__version__)
    digest = hashlib.sha256(repr((versions, settings)).encode()).hexdigest()[:32]
    folder = parent / f"labels-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_file(folder: AnyPath, if_empty: dict[str, Any], frames: Iterable[pl.DataFrame]) -> str:
    """Write a Parquet file, and return its name, which ends in its checksum. `if_empty` is a schema."""
    filled = filter(len, frames)
    first = next(filled, pl.DataFrame(schema=if_empty))
    # Ids and row numbers mostly count up, and then take next to no room.
    encodings = {name: "DELTA_BINARY_PACKED" for name, dtype in first.schema.items() if dtype == pl.Int64}
    with unfinished_file(folder) as unfinished:
        with parquet.ParquetWriter(
            unfinished,
            first.clear().to_arrow().schema,
            compression="zstd",
            use_dictionary=["value"],
            column_encoding=encodings,
        ) as writer:
            for frame in chain([first], filled):
                writer.write_table(frame.cast(first.schema).to_arrow(), ROWS_PER_GROUP)
        name = unfinished.stem + _checksum(unfinished)
        move(unfinished, folder / name)
    return name


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return f".{checksum:08x}"
