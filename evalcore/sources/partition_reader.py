"""A partition's batches: its own columns, its folders' and its labels', derived, filtered and checked."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection

from evalcore.errors import BadValue, EvalcoreError
from evalcore.sources.columns import ROW_NUMBER, Column, Kind, conform, find_column, matching_names
from evalcore.sources.expressions import ROW
from evalcore.sources.joined import HAS_LABEL_ROW, LABEL
from evalcore.sources.partition import Batch, Partition
from evalcore.sources.tables import Table
from evalcore.sources.text_types import MixedColumn, TextTable, typed_by_spelling
lazy from evalcore.sources.reading import Reading

VALUES_PER_BATCH = 1 << 22
HIDDEN = (ROW_NUMBER, LABEL, HAS_LABEL_ROW)
"""Columns that are ours, and that no message lists."""


class PartitionReader:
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
            place = bad.place(self.partition.file, locate)
            raise EvalcoreError(f"In {place}, the column {column!r} {bad.problem}.") from None
