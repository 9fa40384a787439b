"""Finding a column by its name, and giving it the type that its role needs."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import polars as pl

from evalcore.errors import BadValue, EvalcoreError, listing, suggestion
from evalcore.sources.vectors import as_vectors
from evalcore.spelling import MISSING_WORDS

CLASS_PLACEHOLDER = "{class}"
ROW_NUMBER = "__evalcore_row_number"
"""A column that every partition has: each row's place in it, before `where`."""
THOUSANDS = r"^-?[1-9]\d{{0,2}}{}\d{{3}}$"


class Kind(Enum):
    NUMBER = auto()
    """Float32 or Float64."""
    VECTOR = auto()
    """A list of numbers."""
    KEY = auto()
    """Something to group by. Text arrives as a Categorical."""
    RAW = auto()
    """Whatever the source holds."""


class Column(NamedTuple):
    name: str
    kind: Kind


def name_pattern(name: str) -> re.Pattern[str]:
    """Matches `name` in any letter case, and captures what stands for `{class}`."""
    return re.compile("(.+)".join(map(re.escape, name.strip().split(CLASS_PLACEHOLDER))), re.IGNORECASE)


def matching_names(name: str, available: Sequence[str]) -> list[str]:
    if name in available:
        return [name] * available.count(name)
    return [other for other in available if other.strip().casefold() == name.strip().casefold()]


def find_column(name: str, available: Sequence[str], place: object) -> str:
    matches = matching_names(name, available)
    if not matches:
        raise EvalcoreError(
            f"There is no column {name!r} in {place}.{suggestion(name, available)} "
            f"Its columns are {listing(filter(None, available), 30)}."
        )
    if len(matches) > 1:
        raise EvalcoreError(f"The column {name!r} is in {place} more than once. Rename or remove one.")
    return matches[0]


def categorical() -> pl.Categorical:
    """A type with categories of its own, so that its codes stay small."""
    return pl.Categorical(pl.Categories.random())


def is_text(dtype: pl.DataType) -> bool:
    """A column of nothing but nulls may be text too."""
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum | pl.Null)


def has_categories(values: pl.Series) -> bool:
    return isinstance(values.dtype, pl.Categorical | pl.Enum)


def categories_of(values: pl.Series) -> pl.Series:
    """The text of each code of a Categorical or an Enum."""
    assert isinstance(values.dtype, pl.Categorical | pl.Enum)
    known = values.dtype.categories
    return known if isinstance(known, pl.Series) else known.to_series()


def recoded(values: pl.Series, dtype: pl.Categorical) -> pl.Series:
    """A Categorical or an Enum in other categories. A plain cast would look up the text of every row."""
    if not has_categories(values) or len(texts := categories_of(values)) > len(values):
        return values.cast(dtype)
    return texts.cast(dtype).gather(values.to_physical()).alias(values.name)


def conform(values: pl.Series, kind: Kind, *, decimal_comma: bool) -> pl.Series:
    if kind is Kind.NUMBER:
        return _as_numbers(values, decimal_comma)
    if kind is Kind.VECTOR:
        return as_vectors(values)
    if kind is Kind.KEY:
        return _as_keys(values)
    return values


def _as_numbers(values: pl.Series, decimal_comma: bool) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, pl.Float32 | pl.Float64):
        return values
    if dtype == pl.Float16:
        return values.cast(pl.Float32)
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return values.cast(pl.Float64)
    if is_text(dtype):
        numbers, unreadable = parse_numbers(values.cast(pl.String), decimal_comma)
        if unreadable.any():
            row = unreadable.arg_true()[0]
            raise BadValue(
                row,
                f"holds {values[row]!r}, which is not a plain number. Write numbers without units or "
                "thousands separators and with one kind of decimal mark, or leave the cell empty",
            )
        return numbers
    raise BadValue(None, f"holds {dtype}, not numbers. For a list of class scores, use `scores`")


def parse_numbers(text: pl.Series, decimal_comma: bool) -> tuple[pl.Series, pl.Series]:
    """Return the numbers, and which values are neither a number nor a usual word for a missing one."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count() and not decimal_comma:
        return numbers, pl.Series([False])
    text = text.str.strip_chars().str.to_lowercase().replace({"true": "1", "false": "0"})
    numbers = text.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)
    unreadable = numbers.is_null() & ~text.is_in(MISSING_WORDS)
    # 1,234 and 1.234 can each mean 1234. Only the file's own decimal mark is safe in that position.
    unreadable |= text.str.contains(THOUSANDS.format(r"\." if decimal_comma else ","))
    return numbers, unreadable.fill_null(False)


def writes_decimal_commas(cells: Iterable[str], *, if_unknown: bool) -> bool:
    """What the first number that leaves no doubt says."""
    for cell in map(str.strip, cells):
        if (number := re.fullmatch(r"-?\d+([.,])\d+", cell)) and not re.match(THOUSANDS.format("[.,]"), cell):
            return number[1] == ","
    return if_unknown


def _as_keys(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Duration:
        values = values.dt.to_string("polars")
    if values.dtype.is_nested() or values.dtype == pl.Object:
        raise BadValue(None, f"holds {values.dtype}. Make one value a row from it with `derive`")
    if values.dtype.is_float():
        return values.fill_nan(None)
    if values.dtype in (pl.String, pl.Binary, pl.Null):
        return values.cast(pl.String).cast(categorical())
    return values
