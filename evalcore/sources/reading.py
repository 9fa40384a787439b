"""A partition of a source as batches of checked columns."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from duckdb import DuckDBPyConnection

from evalcore.errors import BadValue, EvalcoreError, first_line
from evalcore.sizes import Sizes
from evalcore.sources.column_uses import Use
from evalcore.sources.columns import ROW_NUMBER, Column, Kind, conform, find_column, matching_names
from evalcore.sources.expressions import NO_EXPRESSIONS, ROW, Expressions
from evalcore.sources.files import DataFile
from evalcore.sources.joined import HAS_LABEL_ROW, LABEL, JoinedLabels
from evalcore.sources.parquet import scan_parquet
from evalcore.sources.table_files import FileOfTable
from evalcore.sources.tables import Table, scan_frame
from evalcore.sources.text_types import MixedColumn, TextTable, typed_by_spelling

VALUES_PER_BATCH = 1 << 22
HIDDEN = (ROW_NUMBER, LABEL, HAS_LABEL_ROW)
"""Columns that are ours, and that no message lists."""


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


@dataclass(frozen=True)
class Reading:
    """How to read each file of a source."""

    expected: Sequence[str]
    """Names or patterns that mark the header row."""
    encoding: str = "utf-8"
    sheet: str | None = None
    expressions: Expressions = NO_EXPRESSIONS
    rows_per_batch: int = Sizes.rows_per_batch
    optional: tuple[str, ...] = ()
    """The columns, in lower case, that are null in a file that lacks them."""

    def open(self, file: DataFile, columns: Sequence[Column] = ()) -> Table:
        uses = self.expressions.names
        expected = [*self.expected, *uses]
        # A slice such as "1,2" says nothing about the decimal mark.
        words = {name for name, kind in columns if kind is Kind.KEY}
        words |= {name for name, use in uses.items() if use not in (Use.AS_NUMBER, Use.UNKNOWN)} - {*self.expected}
        numeric = [name for name in (*expected, *(name for name, _ in columns)) if name not in words]
        # Most runs need none of these readers, and their imports are slow.
        if file.format == "delimited":
            from evalcore.sources.delimited import DelimitedTable

            return DelimitedTable(file, self.encoding, expected, numeric)
        if file.format == "workbook":
            from evalcore.sources.workbook import SheetTable

            return SheetTable(file, self.sheet, expected, numeric)
        if file.format == "json_lines":
            from evalcore.sources.json_lines import JsonTable

            return JsonTable(file, expected)
        if file.format == "frame":
            return scan_frame(file.frame)
        return FileOfTable(file, file.in_table) if file.in_table else scan_parquet(file)

    def names(self, file: DataFile) -> list[str]:
        """The columns that `batches` can give from this file, which has none if it is empty."""
        with blaming(file):
            stored = self.open(file).names
        return list(dict.fromkeys([*stored, *file.folder_columns, *self.expressions.derive])) if stored else []

    def batches(self, partition: Partition, columns: Mapping[str, Column]) -> Iterator[Batch]:
        """Yield the rows of `partition`, with each of `columns` under its key's name."""
        with blaming(partition.file):
            table = self.open(partition.file, list(columns.values()))
            if table.names and (joined := partition.joined):
                batches = _PartitionReader(partition, table, joined.request(columns), self).batches()
                yield from (batch._replace(frame=joined.finish(batch.frame, partition.file)) for batch in batches)
            elif table.names:
                yield from _PartitionReader(partition, table, columns, self).batches()
        if partition.rows and partition.file.has_changed():  # its other partitions may be of the old content
            raise EvalcoreError(f"{partition.file} changed while it was being read. Run again once it is complete.")


class _PartitionReader:
    def __init__(self, partition: Partition, table: Table, columns: Mapping[str, Column], reading: Reading) -> None:
        self.partition, self.table, self.columns, self.reading = partition, table, columns, reading
        self.joined = partition.joined.names if partition.joined else []
        own = [name for name in table.names if not matching_names(name, self.joined)]
        self.constants: dict[str, Any] = {
            name: value for name, value in partition.file.folder_columns.items() if not matching_names(name, own)
        }
        """The columns that have one value for the whole file: those of its folders, and those that it lacks."""
        self.derived = list(reading.expressions.derive)
        for name in (*reading.expressions.names, *(name for name, _ in columns.values())):
            if name.lower() in reading.optional and not matching_names(name, [*own, *self.constants, *self.joined]):
                self.constants[name] = None
        self.supplied = [*self.constants, *self.joined, ROW_NUMBER]
        stored = [*own, *self.constants, *(name for name in self.joined if name not in HIDDEN)]
        # Each name as the spec spells it, with the file's own spelling.
        self.operands = {
            name: find_column(name, stored, partition.file)
            for name in reading.expressions.names
            if matching_names(name, stored)
        }
        if len({name.lower() for name in self.operands}) < len(set(self.operands.values())):
            raise EvalcoreError(
                f"`where` or `derive` uses columns of {partition.file} that differ only by case. Rename one."
            )
        place = f"{partition.file}{table.part}"
        self.actual = {
            name: next(iter(matching_names(name, [*self.derived, *HIDDEN])), None)
            or find_column(name, [*stored, *self.derived], place)
            for name, _ in columns.values()
        }

    def batches(self) -> Iterator[Batch]:
        needed, expressions = self._stored_columns(), self.reading.expressions
        width = sum(100 if kind is Kind.VECTOR else 1 for _, kind in needed)
        size = min(self.reading.rows_per_batch, VALUES_PER_BATCH // width)
        first_row = start = self.partition.rows.start if self.partition.rows else 0
        with ExitStack() as stack:
            connection = stack.enter_context(expressions.connect()) if expressions else None
            for frame in self.table.batches(needed, size, self.partition.rows):
                # Polars takes some names, such as `^a$`, for patterns.
                values = {column.name: column.alias("") for column in frame}
                values |= self._supplied_columns(rows := range(first_row - start, first_row - start + frame.height))
                values, kept = self._evaluated(values, rows, first_row, connection)
                locate = partial(self._locate, first_row, kept)
                checked = pl.DataFrame(
                    {key: self._conformed(values, column, locate) for key, column in self.columns.items()}
                )
                yield Batch(checked, frame.height - checked.height, locate)
                first_row += frame.height

    def _evaluated(
        self, values: dict[str, pl.Series], rows: range, first_row: int, connection: DuckDBPyConnection | None
    ) -> tuple[dict[str, pl.Series], pl.Series | None]:
        """With the labels and the derived columns, for the rows that pass `where`, and those rows' places."""
        joined, kept = self.partition.joined, None

        def keep(places: pl.Series) -> None:
            nonlocal values, kept
            values = {name: column.gather(places) for name, column in values.items()}
            kept = places if kept is None else kept.gather(places)

        of_labels, owners = joined.columns(rows) if joined else ({}, None)
        if owners is not None:
            keep(owners)
        values |= of_labels
        if connection:
            height, operands = (
                len(rows if kept is None else kept),
                self._operands(values, partial(self._locate, first_row, kept)),
            )
            derived = self.reading.expressions.apply(
                connection, operands, height, partial(self._rows_like, first_row, kept)
            )
            if derived.height < height:
                keep(derived[ROW])
            values |= {column.name: column.alias("") for column in derived}
        if joined and owners is not None and kept is not None:
            keep(joined.chosen(kept, values[self.actual[joined.label]]))
        return values, kept

    def _stored_columns(self) -> list[Column]:
        kinds: dict[str, Kind] = {}
        for name, kind in self.columns.values():
            if self.actual[name] not in self.derived:
                kinds[self.actual[name]] = kind if kinds.get(self.actual[name], kind) is kind else Kind.RAW
        kinds |= dict.fromkeys(self.operands.values(), Kind.RAW)
        needed = [Column(name, kind) for name, kind in kinds.items() if name not in self.supplied]
        return needed or [Column(self.table.names[0], Kind.RAW)]

    def _supplied_columns(self, rows: range) -> dict[str, pl.Series]:
        """The columns in use that neither the file nor the labels store, for these rows of the partition."""
        values = {}
        for name in self.constants.keys() & {*self.actual.values(), *self.operands.values()}:
            value = self.constants[name]
            values[name] = pl.Series([value], dtype=pl.String if value is None else None).new_from_index(0, len(rows))
        if ROW_NUMBER in self.actual:
            values[ROW_NUMBER] = pl.int_range(rows.start, rows.stop, eager=True)
        return values

    def _operands(
        self, values: dict[str, pl.Series], locate: Callable[[int], str]
    ) -> dict[str, pl.Series | MixedColumn]:
        operands: dict[str, pl.Series | MixedColumn] = {}
        for name, actual in self.operands.items():
            column, use = values[actual], self.reading.expressions.names[name]
            with self._naming_bad_values(name, locate):
                if self.constants.get(actual) is not None and self.partition.file.in_table:
                    operands[name.lower()] = column
                elif self.constants.get(actual) is not None:
                    value = typed_by_spelling(column.head(1), use, decimal_comma=False).unified()
                    operands[name.lower()] = value.new_from_index(0, len(column))
                elif actual in self.supplied and column.dtype == pl.String:
                    operands[name.lower()] = typed_by_spelling(column, use, decimal_comma=False)
                elif actual not in self.supplied and isinstance(self.table, TextTable):
                    operands[name.lower()] = self.table.for_expression(actual, column, use)
                else:
                    operands[name.lower()] = column.cast(pl.Float32) if column.dtype == pl.Float16 else column
        return operands

    def _locate(self, first_row: int, kept: pl.Series | None, row: int) -> str:
        return self.table.locate(first_row + (row if kept is None else kept[row]))

    def _rows_like(self, first_row: int, kept: pl.Series | None, row: int | None) -> str:
        example = "" if row is None else f", in rows such as {self._locate(first_row, kept, row)}"
        return f"{self.partition.file}{example}"

    def _conformed(self, values: dict[str, pl.Series], column: Column, locate: Callable[[int], str]) -> pl.Series:
        actual = self.actual[column.name]
        stored = values[actual]
        with self._naming_bad_values(column.name, locate):
            if actual in self.constants and actual not in self.derived and len(stored):
                return conform(stored[:1], column.kind, decimal_comma=False).new_from_index(0, len(stored))
            if isinstance(self.table, TextTable) and actual not in (*self.derived, *self.supplied):
                stored = self.table.for_role(actual, stored, column.kind)
            return conform(stored, column.kind, decimal_comma=self.table.decimal_comma)

    @contextmanager
    def _naming_bad_values(self, column: str, locate: Callable[[int], str]) -> Iterator[None]:
        try:
            yield
        except BadValue as bad:
            place = repr(self.partition.file)
            if bad.row is not None:
                place += f", {locate(bad.row)}"
            raise EvalcoreError(f"In {place}, the column {column!r} {bad.problem}.") from None


@contextmanager
def blaming(file: DataFile) -> Iterator[None]:
    """Turn a reader's complaint into a message that names the file."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise EvalcoreError(
            f"Cannot read {file}: {first_line(error)}. If it is damaged or still being written, "
            "replace it or take it out of the source."
        ) from None
