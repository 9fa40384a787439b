"""A partition of a source as batches of checked columns."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from evalcore.errors import BadValue, EvalcoreError, first_line
from evalcore.sizes import Sizes
from evalcore.sources.column_uses import Use
from evalcore.sources.columns import Column, Kind, conform, find_column, matching_names
from evalcore.sources.expressions import ROW, Expressions
from evalcore.sources.files import DataFile
from evalcore.sources.joined import JoinedColumn
from evalcore.sources.parquet import scan_parquet
from evalcore.sources.tables import Table, scan_delta, scan_frame
from evalcore.sources.text_types import MixedColumn, TextTable, typed_by_spelling

VALUES_PER_BATCH = 1 << 22


class Partition(NamedTuple):
    """A file, or a range of a large file's rows."""

    file: DataFile
    rows: range | None = None
    joined: JoinedColumn | None = None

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
    expressions: Expressions | None = None
    rows_per_batch: int = Sizes.rows_per_batch

    def open(self, file: DataFile, columns: Sequence[Column] = ()) -> Table:
        uses = self.expressions.names if self.expressions else {}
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
        return scan_delta(file) if file.format == "delta" else scan_parquet(file.location, *file.companions)

    def names(self, file: DataFile) -> list[str]:
        """The columns that `batches` can give from this file, which has none if it is empty."""
        with blaming(file):
            stored = self.open(file).names
        derived = self.expressions.derive if self.expressions else {}
        return list(dict.fromkeys([*stored, *file.folder_columns, *derived])) if stored else []

    def batches(self, partition: Partition, columns: Mapping[str, Column]) -> Iterator[Batch]:
        """Yield the rows of `partition`, with each of `columns` under its key's name."""
        with blaming(partition.file):
            table = self.open(partition.file, list(columns.values()))
            if table.names and partition.joined:
                attach = partition.joined.attacher(partition.file)
                reader = _PartitionReader(partition, table, partition.joined.with_keys(columns), self.expressions)
                yield from (batch._replace(frame=attach(batch.frame)) for batch in reader.batches(self.rows_per_batch))
            elif table.names:
                yield from _PartitionReader(partition, table, columns, self.expressions).batches(self.rows_per_batch)
        if partition.rows and partition.file.has_changed():  # its other partitions may be of the old content
            raise EvalcoreError(f"{partition.file} changed while it was being read. Run again once it is complete.")


class _PartitionReader:
    def __init__(
        self, partition: Partition, table: Table, columns: Mapping[str, Column], expressions: Expressions | None
    ) -> None:
        self.partition, self.table, self.columns, self.expressions = partition, table, columns, expressions
        self.folder_columns = {
            name: value
            for name, value in partition.file.folder_columns.items()
            if not matching_names(name, table.names)
        }
        stored = [*table.names, *self.folder_columns]
        self.derived = list(expressions.derive) if expressions else []
        # Each name as the spec spells it, with the file's own spelling.
        self.operands = {
            name: find_column(name, stored, partition.file)
            for name in (expressions.names if expressions else ())
            if matching_names(name, stored)
        }
        if len({name.lower() for name in self.operands}) < len(set(self.operands.values())):
            raise EvalcoreError(
                f"`where` or `derive` uses columns of {partition.file} that differ only by case. Rename one."
            )
        place = f"{partition.file}{table.part}"
        self.actual = {
            name: next(iter(matching_names(name, self.derived)), None)
            or find_column(name, [*stored, *self.derived], place)
            for name, _ in columns.values()
        }

    def batches(self, max_rows: int) -> Iterator[Batch]:
        needed = self._stored_columns()
        width = sum(100 if kind is Kind.VECTOR else 1 for _, kind in needed)
        size = min(max_rows, VALUES_PER_BATCH // width)
        first_row = self.partition.rows.start if self.partition.rows else 0
        with ExitStack() as stack:
            connection = stack.enter_context(self.expressions.connect()) if self.expressions else None
            for frame in self.table.batches(needed, size, self.partition.rows):
                # Polars takes some names, such as `^a$`, for patterns.
                values = {column.name: column.alias("") for column in frame}
                for name in self.folder_columns.keys() & {*self.actual.values(), *self.operands.values()}:
                    values[name] = pl.repeat(self.folder_columns[name], frame.height, dtype=pl.String, eager=True)
                kept = None
                if self.expressions and connection:
                    operands = self._operands(values, self.expressions.names, first_row)
                    derived = self.expressions.apply(
                        connection, operands, frame.height, partial(self._rows_like, first_row)
                    )
                    kept = derived[ROW]
                    values = {name: column.gather(kept) for name, column in values.items()} | {
                        column.name: column.alias("") for column in derived
                    }
                locate = partial(self._locate, first_row, kept)
                checked = pl.DataFrame(
                    {key: self._conformed(values, column, locate) for key, column in self.columns.items()}
                )
                yield Batch(checked, frame.height - checked.height, locate)
                first_row += frame.height

    def _stored_columns(self) -> list[Column]:
        kinds: dict[str, Kind] = {}
        for name, kind in self.columns.values():
            if self.actual[name] not in self.derived:
                kinds[self.actual[name]] = kind if kinds.get(self.actual[name], kind) is kind else Kind.RAW
        kinds |= dict.fromkeys(self.operands.values(), Kind.RAW)
        needed = [Column(name, kind) for name, kind in kinds.items() if name not in self.folder_columns]
        return needed or [Column(self.table.names[0], Kind.RAW)]

    def _operands(
        self, values: dict[str, pl.Series], uses: Mapping[str, Use], first_row: int
    ) -> dict[str, pl.Series | MixedColumn]:
        operands: dict[str, pl.Series | MixedColumn] = {}
        for name, actual in self.operands.items():
            column = values[actual]
            with self._naming_bad_values(name, partial(self._locate, first_row, None)):
                if actual in self.folder_columns:
                    value = typed_by_spelling(column.head(1), uses[name], decimal_comma=False).unified()
                    operands[name.lower()] = value.new_from_index(0, len(column))
                elif isinstance(self.table, TextTable):
                    operands[name.lower()] = self.table.for_expression(actual, column, uses[name])
                else:
                    operands[name.lower()] = column.cast(pl.Float32) if column.dtype == pl.Float16 else column
        return operands

    def _locate(self, first_row: int, kept: pl.Series | None, row: int) -> str:
        return self.table.locate(first_row + (row if kept is None else kept[row]))

    def _rows_like(self, first_row: int, row: int | None) -> str:
        example = "" if row is None else f", in rows such as {self._locate(first_row, None, row)}"
        return f"{self.partition.file}{example}"

    def _conformed(self, values: dict[str, pl.Series], column: Column, locate: Callable[[int], str]) -> pl.Series:
        actual = self.actual[column.name]
        stored = values[actual]
        with self._naming_bad_values(column.name, locate):
            if isinstance(self.table, TextTable) and actual not in self.derived and actual not in self.folder_columns:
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
        if isinstance(error, OSError) and file.is_remote:
            # The network's fault is not the input's, so a flow will retry it.
            raise ConnectionError(str(EvalcoreError(f"Cannot read {file}: {first_line(error)}"))) from None
        raise EvalcoreError(
            f"Cannot read {file}: {first_line(error)}. If it is damaged or still being written, "
            "replace it or take it out of the source."
        ) from None
