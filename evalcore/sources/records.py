"""The records of a CSV file, one by one. This is slow, and answers only what the fast parser cannot."""

import csv
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.sources.headers import NUMBER
from evalcore.sources.streams import MAX_LINE_LENGTH

QUOTING = "Put such a field in quotes as a whole, and write each quote inside it twice."

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))


class Record(NamedTuple):
    line: int
    width: int
    """The number of its fields."""
    is_blank: bool


def records(lines: Iterator[str], first_line: int, separator: str, place: object) -> Iterator[Record]:
    """Refuses a quote that swallows rows."""
    number = first_line
    for line in lines:
        if '"' in line:
            spanned = [line]
            fields = _fields(spanned, lines, separator, f"Line {number:,} of {place}")
            yield Record(number, len(fields), not "".join(fields).strip())
            number += len(spanned)
        else:
            if line.rstrip("\r\n"):
                yield Record(number, line.count(separator) + 1, not line.strip(f" \t\r\n{separator}"))
            number += 1


def _fields(spanned: list[str], lines: Iterator[str], separator: str, place: str) -> list[str]:
    """Read the record that starts with the one line in `spanned`, and add its further lines there."""

    def further() -> Iterator[str]:
        for line in chain(lines, [""]):  # an open quote on the last line asks for more, too
            spanned.append(line)
            yield line

    try:
        fields = next(csv.reader(chain(spanned[:1], further()), delimiter=separator))
        if len(spanned) > 1:
            next(csv.reader(spanned, delimiter=separator, strict=True))
    except csv.Error:
        raise EvalcoreError(
            f"{place} opens a quote that is not closed properly within {MAX_LINE_LENGTH:,} characters. {QUOTING}"
        ) from None
    if len(spanned) > 1 and _are_rows(spanned, fields, separator):
        raise EvalcoreError(
            f"{place} opens a quote that makes one field of {len(spanned):,} lines, which look like rows. "
            f"If the quote is part of the text: {QUOTING} If they are one field, save the table as Parquet."
        )
    return fields


def _are_rows(lines: list[str], fields: list[str], separator: str) -> bool:
    """Whether most lines of a record have its width by themselves, with numbers where it has them."""
    numbers = [place for place, field in enumerate(fields) if NUMBER.fullmatch(field.strip())]
    split = [line.split(separator) for line in lines if line.strip()]
    rows = sum(
        len(row) == len(fields) and (not numbers or any(NUMBER.fullmatch(row[place].strip()) for place in numbers))
        for row in split
    )
    # Two lines of prose may have the right number of commas by chance.
    needed = 2 if numbers or separator == "\t" else 4
    return len(fields) > 1 and rows >= needed and rows > len(split) * 2 / 3
