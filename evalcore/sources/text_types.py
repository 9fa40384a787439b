"""Giving a column of text a type before an expression sees it.

How the expression uses the column comes first, so that all files agree. Failing that, its values decide.
"""

from collections.abc import Iterable
from enum import Enum, auto

import polars as pl

from evalcore.sources.columns import parse_numbers
from evalcore.sources.times import parse_times

LOCAL_TIME, INSTANT = pl.Datetime("us"), pl.Datetime("us", "UTC")


class Use(Enum):
    AS_TEXT = auto()
    AS_NUMBER = auto()
    UNKNOWN = auto()


def narrowest_type(blocks: Iterable[pl.Series], use: Use, decimal_comma: bool) -> pl.DataType:
    """The type that holds a whole column without loss."""
    numbers: list[pl.DataType] = [] if use is Use.AS_TEXT else [pl.Int64(), pl.Float64()]
    candidates = [*numbers, pl.Boolean(), pl.Date(), LOCAL_TIME, INSTANT]
    is_empty = True
    for text in blocks:
        distinct = text.drop_nulls().unique()
        if distinct.is_empty():
            continue
        is_empty = False
        if use is not Use.AS_NUMBER and distinct.str.contains(r"^-?0\d|^\d{19,}$").any():  # a code such as 007
            candidates = [dtype for dtype in candidates if not dtype.is_numeric()]
        candidates = [dtype for dtype in candidates if _fits(distinct, dtype, decimal_comma)]
    if is_empty:
        return pl.Null()
    return candidates[0] if candidates else pl.String()


def _fits(text: pl.Series, dtype: pl.DataType, decimal_comma: bool) -> bool:
    if dtype == pl.Float64:
        numbers, unreadable = parse_numbers(text, decimal_comma)
        return not unreadable.any() and numbers.count() > 0
    if dtype == pl.Datetime:
        if not text.str.contains(r"^\d{4}[-/]").all():
            return False
        instants, has_offset = parse_times(text)
        return not instants.has_nulls() and bool((has_offset == (dtype == INSTANT)).all())
    return not from_text(text, dtype, decimal_comma).has_nulls()


def from_text(text: pl.Series, dtype: pl.DataType, decimal_comma: bool) -> pl.Series:
    if dtype == pl.Float64:
        return parse_numbers(text, decimal_comma)[0]
    if dtype == pl.Boolean:
        return text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    if dtype == pl.Date:
        return text.str.extract(r"^(\d{4}-\d\d-\d\d)$").str.to_date("%Y-%m-%d", strict=False)
    if dtype == pl.Datetime:
        return parse_times(text)[0].cast(dtype)
    return text.cast(dtype, strict=False)
