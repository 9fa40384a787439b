"""CSV and TSV files. Every field is read as text, so that no reader's guess can round or merge values."""

import csv
import io
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from evalcore.errors import EvalcoreError, first_line
from evalcore.sources.columns import Column, Kind, categorical, writes_decimal_commas
from evalcore.sources.files import DataFile
from evalcore.sources.headers import ROWS_SEARCHED, find_header
from evalcore.sources.tables import Table

SEPARATORS = ",;\t|"
BYTES_PER_BATCH = 1 << 20
BYTES_PER_BLOCK = 16 << 20


class DelimitedTable(Table):
    is_text = True

    def __init__(self, file: DataFile, encoding: str, expected: Sequence[str]) -> None:
        self._file = file
        self._encoding = encoding
        with self._text() as text:
            top = list(islice(text, ROWS_SEARCHED))
        if any("\0" in line for line in top):
            raise self._wrong_encoding()
        headers = {mark: find_header([_fields(line, mark) for line in top], expected) for mark in SEPARATORS}
        self._separator = max(headers, key=lambda mark: (headers[mark].matches, len(headers[mark].names)))
        _, self.names, self._header_lines = headers[self._separator]
        self._longest_line = max(map(len, top), default=0)
        self._has_rows = len(top) > self._header_lines
        cells = (cell for line in top[self._header_lines :] for cell in _fields(line, self._separator))
        self.decimal_comma = writes_decimal_commas(cells, if_unknown=self._separator == ";")

    def blocks(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        if not self._has_rows:
            return
        places = {name: self.names.index(name) for name, _ in columns}
        batches = self._batches(size)
        # The next block is parsed while this one is worked on.
        with closing(batches), ThreadPoolExecutor(1) as parser:
            coming = parser.submit(next, batches, None)
            while (fields := coming.result()) is not None:
                coming = parser.submit(next, batches, None)
                try:
                    frame = pl.DataFrame({name: _tidied(fields[places[name]], kind) for name, kind in columns})
                    frame = _without_empty_rows(frame, fields)
                except (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):  # not UTF-8
                    raise self._wrong_encoding() from None
                yield frame

    def locate(self, row: int) -> str:
        line, _ = next(islice(self._records(), row, None))
        return f"line {line:,}"

    def _batches(self, size: int) -> Generator[Any, None, None]:
        spans_lines, waiting = False, []
        try:
            with open_decompressed(self._file) as stream:
                for batch in filter(len, self._reader(stream)):
                    spans_lines |= any(b"\n" in field.buffers()[2].to_pybytes() for field in batch.columns)
                    waiting.append(batch)
                    if sum(map(len, waiting)) >= size or sum(some.nbytes for some in waiting) > BYTES_PER_BLOCK:
                        yield pa.Table.from_batches(waiting)
                        waiting = []
            if waiting:
                yield pa.Table.from_batches(waiting)
        except (pa.ArrowInvalid, UnicodeError) as error:
            self._check_every_record()
            raise EvalcoreError(f"Cannot read {self._file}: {first_line(error)}. Export it again.") from None
        if spans_lines:  # a stray quote swallows rows in the same way
            self._check_every_record()

    def _reader(self, stream: Any) -> Any:
        names = [str(index) for index in range(len(self.names))]
        return arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                column_names=names,
                skip_rows=self._header_lines,
                encoding=self._encoding,
                block_size=max(BYTES_PER_BATCH, 100 * self._longest_line),
                use_threads=False,
            ),
            arrow_csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{SEPARATORS}') else "skip",
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()), null_values=[""], strings_can_be_null=True
            ),
        )

    def _records(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The rows with their line numbers. It is slow, and serves only to explain an error."""
        with self._text() as text:
            reader = csv.reader(islice(text, self._header_lines, None), delimiter=self._separator, strict=strict)
            line = self._header_lines + 1
            try:
                for fields in reader:
                    if any(field.strip() for field in fields):
                        yield line, fields
                    line = self._header_lines + reader.line_num + 1
            except csv.Error:
                raise EvalcoreError(
                    f"Line {line:,} of {self._file} opens a quote that is not closed properly. "
                    "Put such a field in quotes as a whole, and write each quote inside it twice."
                ) from None

    def _check_every_record(self) -> None:
        for line, fields in self._records(strict=True):
            if len(fields) != len(self.names):
                raise EvalcoreError(
                    f"Line {line:,} of {self._file} has {len(fields)} fields, but the header has "
                    f"{len(self.names)}. Mend or remove the line; a field that holds "
                    f"{self._separator!r} needs quotes."
                )

    @contextmanager
    def _text(self) -> Iterator[Iterator[str]]:
        try:
            with open_decompressed(self._file) as stream:
                lines = io.TextIOWrapper(stream, self._encoding, newline="")
                yield (line.removeprefix("\ufeff") for line in lines)
        except UnicodeError:
            raise self._wrong_encoding() from None

    def _wrong_encoding(self) -> EvalcoreError:
        return EvalcoreError(
            f"{self._file} is not text in the encoding {self._encoding!r}. Name the one it was saved in, as in "
            'encoding = "cp1252" (Western Windows), "cp932" (Shift-JIS) or "utf-16", or with --encoding.'
        )


@contextmanager
def open_decompressed(file: DataFile) -> Iterator[Any]:
    with closing(file.open()) as raw:
        stream = pa.PythonFile(raw, mode="r")
        yield pa.CompressedInputStream(stream, file.compression) if file.compression else stream


def _fields(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _tidied(field: Any, kind: Kind) -> pl.Series:
    text = pl.Series(field).cast(pl.String)
    if kind is Kind.NUMBER:
        return text  # trimmed only if it does not parse as it is
    if kind is Kind.KEY:  # it is far quicker to look at the distinct values alone
        keys = text.cast(dtype := categorical())
        distinct = dtype.categories.to_series()
        if _trimmed(distinct).equals(distinct):
            return keys
    return _trimmed(text)


def _trimmed(text: pl.Series) -> pl.Series:
    if text.str.starts_with(' "').any():  # quoted after a separator and a space
        text = text.str.replace(r'^ +"(.*)" *$', "$1")
    text = text.str.strip_chars()
    return text.replace("", None) if (text.str.len_bytes() == 0).any() else text


def _without_empty_rows(frame: pl.DataFrame, batch: Any) -> pl.DataFrame:
    """Drop the rows that are empty in every field, also in those that are not in use."""
    if not any(column.null_count() for column in frame):
        return frame
    fields = pl.DataFrame(batch)
    return frame.filter(fields.select(pl.any_horizontal(pl.all().cast(pl.String).str.strip_chars() != "")).to_series())
