"""One file of a source."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from evalcore import filesystems
from evalcore.errors import EvalcoreError, without_credentials
from evalcore.sources.formats import COMPRESSIONS, suffixes
from evalcore.sources.snapshots import TableFile

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
NULL_FOLDERS = (HIVE_NULL, "_NULL_", "__NULL__")
"""Where Hive, Snowflake and BigQuery put the rows whose partition value is null."""


@dataclass(frozen=True)
class DataFile:
    location: str
    format: str
    size: int = 0
    stamp: str | None = None
    """Changes whenever the content does. None where there is no telling, as for a frame."""
    frame: Any = None
    """What stands in place of a file: a frame, or a `DatabaseTable`."""
    companions: tuple[str, ...] = ()
    """Further Parquet files that are read as if they were part of this one."""
    in_table: TableFile | None = None
    """What a Delta or Iceberg table says of it."""

    def __repr__(self) -> str:
        return without_credentials(self.location)

    @property
    def is_remote(self) -> bool:
        return self.frame is None and "://" in self.location

    @property
    def is_text(self) -> bool:
        """Whether its format has no types, and a person may have typed it."""
        return self.format in ("delimited", "workbook", "json_lines")

    @property
    def compression(self) -> str | None:
        return _compression(self.location)

    @property
    def folder_columns(self) -> Mapping[str, Any]:
        """The columns that folders such as `country=JP` give to their rows as text, or a table's typed partitions."""
        if self.in_table or self.frame is not None:
            return self.in_table.partition if self.in_table else {}
        pairs = (unquote(part).partition("=") for part in path_of(self.location).split("/")[:-1] if "=" in part)
        return {name: None if value in ("", *NULL_FOLDERS) else value for name, _, value in pairs}

    def open(self) -> IO[bytes]:
        return open_file(self.location)

    def has_changed(self) -> bool:
        """A table never changes one of its files, and rows that are at hand have been read already."""
        can_change = bool(self.stamp) and not self.in_table and self.frame is None
        return can_change and (self.size, self.stamp) != size_and_stamp(self.location)


def open_file(location: str) -> IO[bytes]:
    if "://" in location:
        return filesystems.open_stream(location, is_compressed=bool(_compression(location)))
    return Path(location).open("rb")


def first_bytes(location: str, count: int = 1 << 16) -> bytes:
    """With a count of -1, all of them."""
    try:
        with closing(open_file(location)) as stream:
            return stream.read(count)
    except OSError as error:
        raise EvalcoreError(f"Cannot read {location}: {error.strerror or error}. Restore or remove it.") from None


def size_and_stamp(location: str) -> tuple[int, str | None]:
    if "://" in location:
        return filesystems.size_and_stamp(location)
    try:
        status = os.stat(location)
    except OSError as error:
        raise EvalcoreError(f"Cannot read {location}: {error.strerror}. Restore or remove it.") from None
    # The change time, unlike the modification time, cannot be set back by a copy that keeps dates.
    return status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}"


def path_of(location: str) -> str:
    """Without a URL's query, and with / between its parts."""
    return without_credentials(location).rstrip("/") if "://" in location else location.replace(os.sep, "/")


def is_hidden(parts: Iterable[str]) -> bool:
    """Markers, checksums, unfinished output and Excel's lock files, by the rule of Spark and Hive."""
    return any(
        part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part and part not in NULL_FOLDERS)
        for part in parts
    )


def _compression(location: str) -> str | None:
    return COMPRESSIONS.get(suffixes(path_of(location))[1])
