"""What a format must offer, and the formats that Polars scans by itself."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.sources.columns import Column, Kind, categorical, is_text

# Otherwise one column in a zone such as +05:30, even an unused one, makes a whole file unreadable.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
# The same goes for an INTERVAL column.
os.environ.setdefault("POLARS_IMPORT_INTERVAL_AS_STRUCT", "1")
pl.Config.reload_env_vars()


class Table(ABC):
    decimal_comma = False
    part = ""
    """Which part of the file this is, for messages."""
    names: list[str]

    @abstractmethod
    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        """Yield the columns about `size` rows at a time. Only a table that counts its rows gets `rows`."""

    def count_rows(self) -> int | None:
        """The number of rows, if the format knows it without reading them."""
        return None

    def may_hold_text(self, name: str) -> bool:
        """False if the format knows, without reading the column, that it has another type."""
        return True

    def locate(self, row: int) -> str:
        """Where a person finds the row of this index."""
        return f"row {row + 1:,}"


class ScannedTable(Table):
    def __init__(self, scan: pl.LazyFrame, *, knows_length: bool) -> None:
        self._scan = scan
        self._knows_length = knows_length
        self._schema = scan.collect_schema()
        self.names = self._schema.names()

    @cached_property
    def _length(self) -> int:
        return int(self._scan.select(pl.len()).collect().item())

    def count_rows(self) -> int | None:
        return self._length if self._knows_length else None

    def may_hold_text(self, name: str) -> bool:
        return is_text(self._schema[name])

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        scan = self._scan if rows is None else self._scan.slice(rows.start, len(rows))
        position = {name: index for index, name in enumerate(self.names)}
        selected = []
        for name, kind in columns:
            column = pl.nth(position[name])  # by name, `*` or `^a$` would be a pattern
            is_text_key = kind is Kind.KEY and self._schema[name] == pl.String
            selected.append(column.cast(categorical()) if is_text_key else column)
        yield from scan.select(selected).collect_batches(chunk_size=size)


class PandasTable(Table):
    """Converts only the columns in use, since others may hold objects that Arrow has no type for."""

    def __init__(self, frame: Any) -> None:
        indexed = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._frame = frame.reset_index(indexed) if indexed else frame
        self.names = [
            "_".join(str(level) for level in name if level != "") if isinstance(name, tuple) else str(name)
            for name in self._frame.columns
        ]

    def count_rows(self) -> int:
        return len(self._frame)

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        rows = rows or range(len(self._frame))
        for start in rows[::size]:
            batch = self._frame.iloc[start : min(start + size, rows.stop)]
            yield pl.DataFrame({name: _converted(batch.iloc[:, self.names.index(name)]) for name, _ in columns})


def _converted(column: Any) -> pl.Series:
    if getattr(column.dtype, "tz", None):
        column = column.dt.tz_convert("UTC")  # Polars has no fixed offsets such as +05:30
    elif str(getattr(getattr(column.dtype, "categories", column), "dtype", "")).startswith(("interval", "period")):
        column = column.astype("string")
    try:
        return pl.Series(pl.from_pandas(column))
    except TypeError, ValueError:  # objects of several types, such as 1 and "1"
        return pl.Series(pl.from_pandas(column.astype("string")))


def scan_frame(frame: Any) -> Table:
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return PandasTable(frame)
    if isinstance(frame, pl.LazyFrame):
        return ScannedTable(frame, knows_length=False)
    if hasattr(frame, "sql_query"):  # a DuckDB relation
        return ScannedTable(frame.pl(lazy=True), knows_length=False)
    if hasattr(frame, "read_next_batch"):
        raise EvalcoreError("An Arrow stream can be read only once. Pass the table from its `read_all()`.")
    if hasattr(frame, "__arrow_c_stream__"):
        return ScannedTable(pl.DataFrame(frame).lazy(), knows_length=True)
    raise EvalcoreError(
        f"A {type(frame).__name__} is not a source. Give a path, a URL, a Polars or pandas frame, "
        "an Arrow table or a DuckDB relation."
    )
