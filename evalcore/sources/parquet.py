"""Parquet files. Polars reads them, unless one is large and remote, or has a type that only pyarrow knows."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import date
from typing import Any

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from evalcore import filesystems
from evalcore.errors import EvalcoreError
from evalcore.sources.columns import Column, matching_names
from evalcore.sources.files import DataFile, first_bytes
from evalcore.sources.formats import PARQUET_SIGNATURE
from evalcore.sources.other_formats import refuse_by_content
from evalcore.sources.tables import ScannedTable, Table

INSTANT = pl.Datetime("us", "UTC")
INTERVAL = pl.Struct({"months": pl.Int32, "days": pl.Int32, "nanoseconds": pl.Duration("ns")})
BYTES_FETCHED_WHOLE = 8 << 20
"""Of a larger remote file, only the columns and the rows in use are fetched."""


def scan_parquet(file: DataFile) -> Table:
    """It is read together with its companions, which fails unless their columns agree."""
    if file.is_remote and file.size > BYTES_FETCHED_WHOLE:
        return ArrowParquetTable(file)
    try:
        return ParquetTable(file)
    except pl.exceptions.ComputeError as error:
        if not file.companions and "LogicalType" in str(error):  # such as VARIANT and GEOMETRY
            return ArrowParquetTable(file)
        _refuse_other_content(file.location)
        raise


class ParquetTable(ScannedTable):
    def __init__(self, file: DataFile) -> None:
        self._file, locations = file, [file.location, *file.companions]
        self._contents: list[Any] = filesystems.read_whole(locations) if file.is_remote else locations
        super().__init__(self._scan_with(), knows_length=True)

    def _scan_with(self, **options: Any) -> pl.LazyFrame:
        return pl.scan_parquet(self._contents, glob=False, hive_partitioning=False, **options)

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        types = {name: self._schema[name] for name, _ in columns}
        for name, dtype in types.items():
            if dtype == INTERVAL:
                raise EvalcoreError(
                    f"The column {name!r} of {self._file} is an INTERVAL, which cannot be used. "
                    "Store it as a number, as DuckDB's epoch() gives it."
                )
        # Polars does not tell INT96 from a time without a zone, so the footers are read if there is one.
        unzoned = [name for name, dtype in types.items() if _with_times(dtype, _in_utc) != dtype]
        instants = self._int96_among(unzoned) if unzoned else frozenset()
        if not instants:
            yield from super().batches(columns, size, rows)
            return
        # Nanoseconds end in the year 2262, and warehouses write 9999 for "never".
        schema = dict(self._schema) | {name: _with_times(types[name], _in_microseconds) for name in instants}
        scan = self._scan_with(schema=schema, cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast"))
        for frame in ScannedTable(scan, knows_length=True).batches(columns, size, rows):
            yield _as_instants(frame, instants)

    def _int96_among(self, names: Sequence[str]) -> frozenset[str]:
        answers = set()
        for content in self._contents:
            with _opened(content) as file:
                answers.add(_int96_among(file, names))
        if len(answers) > 1:
            raise EvalcoreError(f"{self._file} stores its times in another way than the files read with it.")
        return answers.pop()


class ArrowParquetTable(Table):
    def __init__(self, file: DataFile) -> None:
        self._file = file
        with _opened(file) as opened:
            self._footer, self._schema = opened.metadata, opened.schema_arrow
        self.names = self._schema.names
        self._group_sizes = [self._footer.row_group(group).num_rows for group in range(self._footer.num_row_groups)]

    def may_hold_text(self, name: str) -> bool:
        return "string" in str(self._schema.field(self.names.index(name)).type)

    def count_rows(self) -> int:
        return int(sum(self._group_sizes))

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        names = [name for name, _ in columns]
        rows = rows or range(self.count_rows())
        start = 0
        with _opened(self._file, metadata=self._footer, pre_buffer=True) as file:
            instants = _int96_among(file, names)
            for group, length in enumerate(self._group_sizes):
                if start + length <= rows.start:
                    start += length
                    continue
                for batch in file.iter_batches(size, row_groups=[group], columns=names):
                    wanted = batch.select(names)[max(0, rows.start - start) : rows.stop - start]
                    if len(wanted):
                        yield _as_instants(pl.DataFrame(wanted), instants)
                    start += len(batch)
                    if start >= rows.stop:
                        return


def range_of_times(file: DataFile, name: str) -> tuple[date, date] | None:
    """The earliest and the latest in a column of times without nulls, if the file's footer knows them."""
    with suppress(pl.exceptions.ComputeError, OSError, ValueError, OverflowError), _opened(file) as opened:
        footer = opened.metadata
        paths = [footer.schema.column(leaf).path for leaf in range(footer.num_columns)]
        [leaf] = map(paths.index, matching_names(name, paths))
        found = [footer.row_group(group).column(leaf).statistics for group in range(footer.num_row_groups)]
        if found and all(own and own.has_min_max and own.null_count == 0 for own in found):
            first, last = min(own.min for own in found), max(own.max for own in found)
            return (first, last) if isinstance(first, date) else None
    return None


def arrow_schema(file: DataFile) -> Any:
    with _opened(file) as opened:
        return opened.schema_arrow


@contextmanager
def _opened(file: DataFile | str | bytes, **options: Any) -> Iterator[Any]:
    # These imports are slow, and most runs need neither.
    if isinstance(file, DataFile):
        opened = filesystems.open_seekable(file.location, file.size) if file.is_remote else pa.OSFile(file.location)
    else:
        opened = io.BytesIO(file) if isinstance(file, bytes) else pa.OSFile(file)
    try:
        with closing(opened) as stream:
            yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", **options)
    except pa.ArrowException as error:
        raise pl.exceptions.ComputeError(str(error)) from None


def _int96_among(file: Any, names: Sequence[str]) -> frozenset[str]:
    """The columns that hold INT96 times, at any depth. Spark, Hive and Impala write them, and they are in UTC."""
    paths = [f"{leaf.path}." for leaf in file.schema if leaf.physical_type == "INT96"]
    return frozenset(name for name in names if any(path.startswith(f"{name}.") for path in paths))


def _as_instants(frame: pl.DataFrame, names: frozenset[str]) -> pl.DataFrame:
    return pl.DataFrame(
        [column.cast(_with_times(column.dtype, _in_utc)) if column.name in names else column for column in frame]
    )


def _in_utc(dtype: pl.Datetime) -> pl.Datetime:
    return dtype if dtype.time_zone else INSTANT


def _in_microseconds(dtype: pl.Datetime) -> pl.Datetime:
    return pl.Datetime("us", dtype.time_zone) if dtype.time_unit == "ns" else dtype


def _with_times(dtype: Any, change: Callable[[pl.Datetime], pl.Datetime]) -> Any:
    """`dtype`, with `change` made to each time in it."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _with_times(field.dtype, change) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_with_times(dtype.inner, change))
    return change(dtype) if isinstance(dtype, pl.Datetime) else dtype


def _refuse_other_content(location: str) -> None:
    start = first_bytes(location)
    refuse_by_content(location, start)
    if b"\n" in start and b"\0" not in start and not start.startswith(PARQUET_SIGNATURE):
        raise EvalcoreError(
            f"Cannot read {location}: it is text, not Parquet. If it holds rows, give it the suffix .csv or .jsonl. "
            "If not, move it, or start its name with an underscore."
        ) from None
