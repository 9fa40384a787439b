"""Giving text a type before an expression sees it.

Each value gets its own, from its spelling and from how the expression uses its column. Were the type that of
the whole column, a row's result would depend on which other rows share its file.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import polars as pl

from evalcore.errors import BadValue
from evalcore.sources.column_uses import Use
from evalcore.sources.columns import Kind, parse_numbers
from evalcore.sources.tables import Table
from evalcore.sources.times import parse_times
from evalcore.spelling import MISSING_WORDS, value_text

WRITTEN_FOR_NULL = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaT", r"\N"]
"""As programs write a null. A person's `none` is more often a category."""
SHEET_ERRORS = ["#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
YEAR_LAST = r"^\d\d?[./-]\d\d?[./-]\d{4}\b"
CODE = r"^[-+]?0\d|^\d{19,}$"


class Type(IntEnum):
    NULL = auto()
    TEXT = auto()
    INTEGER = auto()
    FLOAT = auto()
    BOOLEAN = auto()
    DATE = auto()
    LOCAL_TIME = auto()
    INSTANT = auto()
    NESTED = auto()


class MixedColumn(NamedTuple):
    types: pl.Series
    """The `Type` of each row."""
    values: dict[int, pl.Series]
    """The whole column in each of those types, and as text."""

    @classmethod
    def of(cls, text: pl.Series, readings: Mapping[int, pl.Series]) -> MixedColumn:
        """Each row takes the first of the `readings` in which it is not null, and else stays text."""
        values: dict[int, pl.Series] = {**readings, Type.TEXT: text}
        choices = [pl.when(column.is_not_null()).then(pl.lit(int(key), pl.UInt8)) for key, column in values.items()]
        types = pl.select(pl.coalesce(choices).fill_null(int(Type.NULL))).to_series().alias("")
        return cls(types, values | {Type.NULL: pl.repeat(None, len(text), eager=True)})

    def typed_nulls(self) -> pl.Series:
        """For a function such as month(), which DuckDB cannot resolve for a null of no type."""
        present = (self.values[key] for key in self.types.unique().sort(descending=True) if key != Type.NULL)
        return next(present, pl.Series(dtype=pl.Datetime("us"))).clear(len(self.types))

    def unified(self) -> pl.Series:
        """The column in one type that loses nothing."""
        groups = list(rows_by_types([self.types]))
        parts = [self.values[key].gather(rows) for (key,), rows in groups]
        if len(parts) == 1:
            return parts[0]
        return concat_without_loss(parts).gather(pl.concat([rows for _, rows in groups]).arg_sort())


class TextTable(Table):
    """A format that has no type for a column. `batches` gives text, which these methods interpret."""

    def for_role(self, name: str, text: pl.Series, kind: Kind) -> pl.Series:
        if kind is Kind.KEY and (errors := text.is_in(SHEET_ERRORS)).any():
            row = errors.arg_true()[0]
            raise BadValue(row, f"holds the spreadsheet error {text[row]}. Mend its formula, and export the file again")
        return text

    def for_expression(self, name: str, text: pl.Series, use: Use) -> MixedColumn:
        return typed_by_spelling(text, use, self.decimal_comma)


def typed_by_spelling(text: pl.Series, use: Use, decimal_comma: bool) -> MixedColumn:
    if use in (Use.AS_TEXT, Use.COPIED):
        return MixedColumn.of(text, {})
    is_null = text.str.to_lowercase().is_in(MISSING_WORDS) if use is Use.AS_NUMBER else text.is_in(WRITTEN_FOR_NULL)
    text = _only(text, ~is_null)
    if use is Use.TESTED_FOR_NULL:
        return MixedColumn.of(text, {})
    readings: dict[int, pl.Series] = {}
    left = text
    if use in (Use.AS_NUMBER, Use.UNKNOWN):
        readings = _numbers(text, use, decimal_comma)
        left = _only(text, readings[Type.FLOAT].is_null())
    if left.count():
        if use in (Use.AS_NUMBER, Use.AS_TIME) and (is_year_last := left.str.contains(YEAR_LAST)).any():
            row = is_year_last.arg_true()[0]
            raise BadValue(
                row, f"holds {left[row]!r}, which would be ordered as text. Read it as in strptime(day, '%d/%m/%Y')"
            )
        readings[Type.BOOLEAN] = left.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
        readings |= _times(left)
    return MixedColumn.of(text, readings)


def _numbers(text: pl.Series, use: Use, decimal_comma: bool) -> dict[int, pl.Series]:
    excluded = "^[tTfF]" if use is Use.AS_NUMBER else f"^[tTfF]|{CODE}"  # true is no number here, nor is 007
    text = _only(text, ~text.str.contains(excluded))
    floats, unreadable = parse_numbers(text, decimal_comma)
    if (is_ambiguous := unreadable & floats.is_not_null()).any():
        if use is Use.AS_NUMBER:
            row = is_ambiguous.arg_true()[0]
            raise BadValue(row, f"holds {text[row]!r}, which may have a thousands separator. Write numbers without")
        floats = _only(floats, ~is_ambiguous)
    return {Type.INTEGER: text.cast(pl.Int64, strict=False), Type.FLOAT: floats}


def _times(text: pl.Series) -> dict[int, pl.Series]:
    text = _only(text, text.str.contains(r"^\d{4}[-/]"))
    if not text.count():
        return {}
    dates = text.str.extract(r"^(\d{4}-\d\d-\d\d)$").str.to_date("%Y-%m-%d", strict=False)
    if dates.count() == text.count():
        return {Type.DATE: dates}
    instants, has_offset = parse_times(text)
    local = _only(instants, ~has_offset).cast(pl.Datetime("us"))
    return {Type.DATE: dates, Type.LOCAL_TIME: local, Type.INSTANT: instants.cast(pl.Datetime("us", "UTC"))}


def _only(values: pl.Series, kept: pl.Series) -> pl.Series:
    return values if kept.all() else pl.select(pl.when(kept).then(values)).to_series()


def with_peers_as_text(columns: Mapping[str, MixedColumn], peers: Sequence[Sequence[str]]) -> dict[str, MixedColumn]:
    """In `a = b`, the class 1 is compared as text in a row where the other class is `unknown`."""
    columns = dict(columns)
    for group in peers:
        if len(names := [name for name in group if name in columns]) > 1:
            has_text = pl.any_horizontal(columns[name].types == int(Type.TEXT) for name in names)
            for name in names:
                types = pl.when(has_text).then(pl.lit(int(Type.TEXT), pl.UInt8)).otherwise(columns[name].types)
                columns[name] = columns[name]._replace(types=pl.select(types).to_series())
    return columns


def rows_by_types(types: Sequence[pl.Series]) -> Iterator[tuple[tuple[int, ...], pl.Series]]:
    """Each combination of types that occurs, with the indexes of its rows."""
    frame = pl.DataFrame({str(place): column for place, column in enumerate(types)})
    if all(column.min() == column.max() for column in types):
        yield frame.row(0) if frame.height else (Type.NULL,) * len(types), pl.int_range(frame.height, eager=True)
    else:
        for key, rows in frame.with_row_index().group_by(frame.columns, maintain_order=True):
            yield key, rows["index"].cast(pl.Int64)


def concat_without_loss(parts: Sequence[pl.Series]) -> pl.Series:
    """Parts of different types meet as floats, times or lists where those hold them all, and else as text."""
    filled = [part for part in parts if part.count()] or list(parts[:1])
    dtypes = {part.dtype for part in filled}
    fit_floats = all(
        part.dtype.is_float() or (part.dtype.is_numeric() and (part.cast(pl.Float64).abs() < 2**53).all())
        for part in filled
    )
    is_nested = any(dtype.is_nested() for dtype in dtypes)
    if len(dtypes) == 1 or fit_floats or is_nested or dtypes <= {pl.Date(), pl.Datetime("us")}:
        frames = [(part if part.count() else filled[0].clear(len(part))).to_frame("value") for part in parts]
        return pl.concat(frames, how="vertical_relaxed").to_series().alias("")
    return pl.concat([value_text(part.fill_nan(None) if part.dtype.is_float() else part).alias("") for part in parts])
