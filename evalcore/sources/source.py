"""A source as partitions of work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, Protocol

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.sizes import Sizes
from evalcore.sources.column_uses import Use
from evalcore.sources.columns import Column, Kind, is_text, matching_names, name_pattern
from evalcore.sources.files import DataFile
from evalcore.sources.partition import Partition
from evalcore.sources.pruning import WantedPeriods, wanted_files
from evalcore.sources.reading import Reading, blaming
from evalcore.sources.search import search
from evalcore.sources.snapshots import snapshots_of
from evalcore.sources.tables import Table
from evalcore.sources.text_types import TextTable
from evalcore.sources.times import YEAR_LAST, DateOrder, find_date_order
lazy from evalcore.sources.databases.pushdown import push_down, within_periods

BYTES_PER_CHUNK = 64 << 20
BYTES_ALWAYS_WHOLE = 1 << 20
BYTES_BUNDLED = 1 << 18
BYTES_PER_TEXT_ROW = 20
ROWS_OF_DATES = 1 << 16


class Source:
    def __init__(self, locations: list[Any], reading: Reading) -> None:
        self.files, self.files_skipped = search(locations, [*reading.expected, *reading.expressions.names])
        self.pruned: list[DataFile] = []
        """The further files, which hold no wanted row."""
        self.reading = reading
        self._names_by_file: dict[int, list[str]] = {}
        self._names_found: list[str] = []

    def __repr__(self) -> str:
        first, *others = self.files or self.pruned
        if first.in_table:
            return first.in_table.snapshot.table
        return f"{first} and {len(others):,} more" if others else repr(first)

    def prune(self, periods: WantedPeriods | None) -> None:
        """Set aside the files that `where` or the periods rule out. It must come before any other use."""
        kept, expressions = wanted_files(self.files, self.reading, periods)
        is_kept = set(map(id, kept))
        self.files, self.pruned = kept, [file for file in self.files if id(file) not in is_kept]
        # The header row is still known by the names that `where` had.
        settled = [name for name in self.reading.expressions.names if name not in expressions.names]
        self.reading = replace(self.reading, expressions=expressions, expected=[*self.reading.expected, *settled])

    def hand_over_to_database(self, periods: WantedPeriods | None) -> None:
        """If the source is one table of a database, have that filter and derive. It must come before any other use."""
        file, *others = self.files
        if file.format == "database" and not others:
            table, left = push_down(file.frame, self.reading.expressions)
            if periods and not matching_names(periods.column.name, list(left.derive)):
                table = within_periods(table, periods)
            self.files, self.reading = [replace(file, frame=table)], replace(self.reading, expressions=left)

    def keep_order_by(self, names: Sequence[str]) -> None:
        """So that a second reading gives these columns in the same order, which a database does not promise."""
        stored = sorted(set().union(*map(self.reading.expressions.columns_behind, names)))
        self.files = [
            replace(file, frame=file.frame.ordered_by(stored)) if file.format == "database" else file
            for file in self.files
        ]

    @property
    def snapshots(self) -> list[dict[str, str]]:
        """Of its Delta and Iceberg tables."""
        return snapshots_of(file.in_table for file in (*self.files, *self.pruned))

    @cached_property
    def largest(self) -> DataFile:
        return max(self.files or self.pruned, key=lambda file: file.size)

    @cached_property
    def _sample(self) -> Table:
        with blaming(self.largest):
            return self.reading.open(self.largest)

    @property
    def names(self) -> list[str]:
        """The columns of the largest file, and those that `has_column` found in others."""
        own = [*self._sample.names, *self.largest.folder_columns, *self.reading.expressions.derive]
        return list(dict.fromkeys([*own, *self._names_found]))

    def has_column(self, name: str, *, in_any_file: bool = False, stored: bool = False) -> bool:
        """Of this name or pattern. Unless `in_any_file`, only the largest, the last and the first file are asked."""
        fits = name_pattern(name).fullmatch
        if not stored and any(fits(derived) for derived in self.reading.expressions.derive):
            return True
        others = [*self.files[::-1], *self.pruned[::-1]] if in_any_file else []
        for file in (self.largest, *self.files[-1:], *self.files[:1], *others):
            if id(file) not in self._names_by_file:
                with blaming(file):
                    table = self._sample if file is self.largest else self.reading.open(file)
                self._names_by_file[id(file)] = [*table.names, *file.folder_columns]
            if found := [own for own in self._names_by_file[id(file)] if fits(own.strip())]:
                self._names_found += found
                return True
        return False

    def date_order(self, column: str) -> DateOrder | None:
        """How to read dates such as 01/03/2026, if the column has them. Each file must show it, and all must agree."""
        if matching_names(column, list(self.reading.expressions.derive)):
            return None
        with blaming(self.largest):
            sample = next(_text_of(self._sample, column), None)
        if sample is None or not sample.str.contains(YEAR_LAST).any():
            return None
        remedy = f"Say which with `derive`, as in strptime({column}, '%d/%m/%Y') or '%m/%d/%Y'."
        shown: dict[DateOrder, str] = {}
        for file in self.files:
            with blaming(file):
                order, example = find_date_order(_text_of(self.reading.open(file), column))
            if order:
                shown.setdefault(order, f"{example!r} in {file}")
            elif example:
                raise EvalcoreError(
                    f"The column {column!r} of {file} holds {example!r}, and no date in that file shows whether "
                    f"the day or the month comes first. {remedy}"
                )
        if len(shown) > 1:
            raise EvalcoreError(
                f"The column {column!r} has the day first in some files and the month in others: "
                f"{' and '.join(shown.values())}. Write the dates of all files in one way."
            )
        return next(iter(shown), DateOrder.DAY_FIRST)  # only dates such as 03/03/2026, which read alike

    def estimate_rows(self) -> int | None:
        """A rough figure, which may steer the speed of a run but never its results."""
        with blaming(self.largest):
            rows = self._sample.count_rows()
        size = sum(file.size for file in self.files)
        if rows is None:
            return size // BYTES_PER_TEXT_ROW if size else None
        return rows * size // self.largest.size if size else rows * len(self.files)

    def opening_partition(self, rows: int) -> Partition:
        """A partition whose first batch is quick to read."""
        return self._part_of(self.largest, slice(rows))

    def _part_of(self, file: DataFile, rows: slice) -> Partition:
        with blaming(file):
            count = self.reading.open(file).count_rows()
        return Partition(file, range(count)[rows] if count else None)

    def partitions(self, max_rows: int = Sizes.rows_per_partition) -> list[Partition]:
        partitions = []
        rows_per_byte = (self.estimate_rows() or 0) / max(1, sum(file.size for file in self.files))
        for file in self.files:
            rows = file.in_table.rows if file.in_table else None
            # Counting opens the file, so it is done only where there may well be too many rows.
            may_be_long = file.format == "frame" or file.size * max(rows_per_byte, 1) > max_rows / 4
            if rows is None and file.format in ("parquet", "frame") and may_be_long:
                with blaming(file):
                    rows = self.reading.open(file).count_rows()
            if not rows or rows <= max_rows:
                partitions.append(Partition(file))
            else:
                step = -(-rows // -(-rows // max_rows))
                partitions += [Partition(file, range(start, min(start + step, rows))) for start in range(0, rows, step)]
        return partitions


def _text_of(table: Table, column: str) -> Iterator[pl.Series]:
    """The batches of a column, if it holds text."""
    names = matching_names(column, table.names)
    if not names or not table.may_hold_text(names[0]):
        return
    for frame in table.batches([Column(names[0], Kind.RAW)], ROWS_OF_DATES, None):
        values = frame.to_series().alias("")
        if isinstance(table, TextTable):
            values = table.for_expression(names[0], values, Use.AS_TEXT).unified()
        if not is_text(values.dtype):
            return
        yield values.cast(pl.String)


def bundle_tiny_files(partitions: Sequence[Partition]) -> Iterator[tuple[Partition | None, list[Partition]]]:
    """Runs of tiny Parquet files, each with one partition that reads them all at once if their columns agree."""

    def family(partition: Partition) -> object:
        file = partition.file
        is_tiny = file.format == "parquet" and file.size < BYTES_BUNDLED and not (partition.rows or partition.joined)
        if own := file.in_table:
            is_tiny &= not (own.deletes or own.snapshot.is_renamed)
        return (file.folder_columns, own and own.snapshot, file.location.rpartition("://")[0]) if is_tiny else object()

    for _, run in groupby(partitions, family):
        members = list(run)
        others = tuple(partition.file.location for partition in members[1:])
        yield Partition(replace(members[0].file, companions=others)) if others else None, members


class FilePart(Protocol):
    """A part of any task's input, as far as it matters for sharing out the work."""

    @property
    def file(self) -> DataFile: ...

    @property
    def size(self) -> int:
        """In bytes. 0 if that is unknown, and it then gets a job of its own."""


class Readable(FilePart, Protocol):
    """One that the cache can tell from others."""

    @property
    def fingerprint(self) -> str | None:
        """Changes whenever its rows may have. None if there is no telling."""


def pack_chunks[R: FilePart](
    partitions: Sequence[R], workers: int, max_files: int = Sizes.files_per_task
) -> list[list[R]]:
    """Group small files, so that each task has enough to do and every worker has some."""
    max_bytes = min(BYTES_PER_CHUNK, max(BYTES_ALWAYS_WHOLE, sum(p.file.size for p in partitions) // workers))
    chunks: list[list[R]] = []
    filled = max_bytes
    for partition in partitions:
        size = partition.size or max_bytes
        if filled + size > max_bytes or len(chunks[-1]) == max_files:
            chunks.append([])
            filled = 0
        chunks[-1].append(partition)
        filled += size
    return chunks
