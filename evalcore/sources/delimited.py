"""CSV and TSV files. Every field is read as text, so that no reader's guess can round or merge values."""

import codecs
import csv
import io
import re
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from evalcore.errors import EvalcoreError, first_line
from evalcore.sources.columns import Column, Kind, categorical, writes_decimal_commas
from evalcore.sources.files import DataFile
from evalcore.sources.headers import ROWS_SEARCHED, find_header, first_data_above, places_of
from evalcore.sources.records import Record, records
from evalcore.sources.streams import MAX_LINE_LENGTH, open_text, rest_of_line, whole_lines
from evalcore.sources.text_types import TextTable

SEPARATORS = ",;\t|"
CHARACTERS_SEARCHED = 4 << 20
BYTES_PER_BATCH = 16 << 20
UNDECODED = re.compile("[\0\udc80-\udcff]")


class DelimitedTable(TextTable):
    def __init__(self, file: DataFile, encoding: str, expected: Sequence[str], numeric: Sequence[str]) -> None:
        self._file = file
        self._encoding = encoding
        top = self._top_lines()
        rows = {mark: [_fields(line, mark) for line in top] for mark in SEPARATORS}
        headers = {mark: find_header(rows[mark], expected) for mark in SEPARATORS}
        self._separator = max(headers, key=lambda mark: (headers[mark].matches, len(headers[mark].names)))
        header, cells = headers[self._separator], rows[self._separator]
        self.names, self._header_lines = header.names, header.end
        lacks_accented = any(not name.isascii() and not places_of([name], self.names) for name in expected)
        if (lacks_accented or not header.matches) and UNDECODED.search("".join(top)):
            raise self._wrong_encoding()
        if (above := first_data_above(header, cells, expected)) is not None:
            raise EvalcoreError(
                f"Line {above + 1:,} of {file} looks like data, but lies above the header on line "
                f"{header.start + 1:,}. Move the header to the top, or remove what is above it."
            )
        self._has_rows = len(top) > header.end
        places = places_of(numeric, self.names)
        numbers = (row[place] for row in cells[header.end :] for place in places if place < len(row))
        self.decimal_comma = writes_decimal_commas(numbers, if_unknown=self._separator == ";")

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        if not self._has_rows:
            return
        fields = {name: str(self.names.index(name)) for name, _ in columns}
        tables, parsed, checked = self._parsed(list(fields.values()), size), 0, 0
        # The next batch is parsed while this one is worked on.
        with closing(tables), closing(self._records()) as slow, ThreadPoolExecutor(1) as parser:
            blanks = (record.is_blank for record in slow if record.width == len(self.names))
            coming = parser.submit(next, tables, None)
            while (batch := coming.result()) is not None:
                coming = parser.submit(next, tables, None)
                try:
                    frame = pl.DataFrame({name: _tidied(batch[fields[name]], kind) for name, kind in columns})
                except pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError:  # not UTF-8
                    raise self._wrong_encoding() from None
                start, parsed = parsed, parsed + frame.height
                if _has_empty_row(frame):  # it still counts if a column that is not in use holds something
                    frame = frame.filter(~pl.Series(islice(blanks, start - checked, parsed - checked)))
                    checked = parsed
                yield frame

    def locate(self, row: int) -> str:
        record = next(islice((record for record in self._records() if not record.is_blank), row, None))
        return f"line {record.line:,}"

    def _top_lines(self) -> list[str]:
        top: list[str] = []
        with self._text() as text:
            while len(top) < ROWS_SEARCHED and (line := rest_of_line(text, self._file)):
                top.append(line.removeprefix("\ufeff"))
                if sum(map(len, top[:-1])) > CHARACTERS_SEARCHED:
                    break
        return top

    def _parsed(self, fields: list[str], size: int) -> Generator[Any]:
        rows, waiting = 0, []
        try:
            with self._text(skip=self._header_lines) as text:
                body = _Body(text, self._file)
                for batch in filter(len, self._reader(body, fields)):
                    rows += len(batch)
                    waiting.append(batch)
                    if sum(map(len, waiting)) >= size or sum(some.nbytes for some in waiting) > BYTES_PER_BATCH:
                        yield pa.Table.from_batches(waiting)
                        waiting = []
        except pa.ArrowInvalid as error:
            self._check_every_record()
            raise EvalcoreError(f"Cannot read {self._file}: {first_line(error)}. Export it again.") from None
        if body.has_quotes and body.lines > rows:  # a field spans lines, or a stray quote swallows rows
            self._check_every_record()
        if waiting:
            yield pa.Table.from_batches(waiting)

    def _reader(self, body: _Body, fields: list[str]) -> Any:
        return arrow_csv.open_csv(
            body,
            arrow_csv.ReadOptions(
                column_names=[str(index) for index in range(len(self.names))],
                block_size=16 * MAX_LINE_LENGTH,  # only an upper bound, since `body` cuts the batches
                use_threads=False,
            ),
            arrow_csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                invalid_row_handler=self._verdict_on_misshapen,
            ),
            arrow_csv.ConvertOptions(
                include_columns=fields,
                column_types=dict.fromkeys(fields, pa.binary()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _verdict_on_misshapen(self, row: Any) -> str:
        return "error" if row.text.replace('""', "").strip(f" \t{self._separator}") else "skip"

    def _records(self) -> Generator[Record]:
        with self._text(skip=self._header_lines) as text:
            lines = iter(lambda: rest_of_line(text, self._file), "")
            yield from records(lines, self._header_lines + 1, self._separator, self._file)

    def _check_every_record(self) -> None:
        for line, width, is_blank in self._records():
            if width != len(self.names) and not is_blank:
                raise EvalcoreError(
                    f"Line {line:,} of {self._file} has {width} fields, but the header has "
                    f"{len(self.names)}. Mend or remove the line; a field that holds "
                    f"{self._separator!r} needs quotes."
                )

    @contextmanager
    def _text(self, skip: int = 0) -> Iterator[IO[str]]:
        # Bytes that are not UTF-8 are let through here, and refused only in the columns in use.
        errors = "surrogateescape" if codecs.lookup(self._encoding).name == "utf-8" else "strict"
        try:
            with open_text(self._file, self._encoding, errors) as text:
                for _ in range(skip):
                    text.readline()
                yield text
        except UnicodeError:
            raise self._wrong_encoding() from None

    def _wrong_encoding(self) -> EvalcoreError:
        return EvalcoreError(
            f"{self._file} is not text in the encoding {self._encoding!r}. Name the one it was saved in, as in "
            'encoding = "cp1252" (Western Windows), "cp932" (Shift-JIS) or "utf-16", or with --encoding.'
        )


class _Body(io.RawIOBase):
    """The text below the header as UTF-8, in batches of whole rows, since Arrow refuses a row that outgrows one."""

    def __init__(self, text: IO[str], file: DataFile) -> None:
        self._text, self._file = text, file
        self.lines = 0
        self.has_quotes = False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        batch = whole_lines(self._text, self._file)
        if '"' in batch:
            self.has_quotes = True
            quotes = batch.count('"')
            while quotes % 2 and len(batch) < MAX_LINE_LENGTH and (more := whole_lines(self._text, self._file)):
                batch, quotes = batch + more, quotes + more.count('"')
        encoded = batch.encode(errors="surrogateescape")
        self.lines += int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))  # `count` is far slower
        self.lines += batch.count("\r") - batch.count("\r\n") if "\r" in batch else 0
        self.lines += batch[-1:] not in "\r\n"
        return encoded


def _fields(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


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


def _has_empty_row(frame: pl.DataFrame) -> bool:
    if not any(column.null_count() for column in frame):
        return False
    empty = pl.all().cast(pl.String).str.strip_chars().fill_null("") == ""
    return bool(frame.select(pl.all_horizontal(empty).any()).item())
