"""Which reader opens a file, and with which settings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import polars as pl

from evalcore.errors import EvalcoreError, first_line
from evalcore.sizes import Sizes
from evalcore.sources.column_uses import Use
from evalcore.sources.columns import Column, Kind
from evalcore.sources.expressions import NO_EXPRESSIONS, Expressions
from evalcore.sources.files import DataFile
from evalcore.sources.parquet import scan_parquet
from evalcore.sources.partition import Batch, Partition
from evalcore.sources.partition_reader import PartitionReader
from evalcore.sources.table_files import FileOfTable
from evalcore.sources.tables import Table, scan_frame
lazy from evalcore.sources.delimited import DelimitedTable
lazy from evalcore.sources.json_lines import JsonTable
lazy from evalcore.sources.workbook import SheetTable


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
            return DelimitedTable(file, self.encoding, expected, numeric)
        if file.format == "workbook":
            return SheetTable(file, self.sheet, expected, numeric)
        if file.format == "json_lines":
            return JsonTable(file, expected)
        if file.format == "frame":
            return scan_frame(file.frame)
        if file.format == "database":
            return cast("Table", file.frame)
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
                batches = PartitionReader(partition, table, joined.request(columns), self).batches()
                yield from (batch._replace(frame=joined.finish(batch.frame, partition.file)) for batch in batches)
            elif table.names:
                yield from PartitionReader(partition, table, columns, self).batches()
        if partition.rows and partition.file.has_changed():  # its other partitions may be of the old content
            raise EvalcoreError(f"{partition.file} changed while it was being read. Run again once it is complete.")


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
