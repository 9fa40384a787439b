"""Passing over the files that hold no wanted row, by their folders' names or else by their statistics."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import polars as pl

from evalcore.errors import BadValue, EvalcoreError
from evalcore.sources.column_uses import Use
from evalcore.sources.columns import Column, Kind, matching_names
from evalcore.sources.expressions import NO_EXPRESSIONS, ROW, Expression, Expressions
from evalcore.sources.files import DataFile
from evalcore.sources.parquet import range_of_times
from evalcore.sources.partition import Partition
from evalcore.sources.reading import Reading
from evalcore.sources.syntax import one_sided_parts
from evalcore.sources.text_types import typed_by_spelling
from evalcore.sources.times import TimeColumn
from evalcore.spelling import plain_words, value_text
from evalcore.timeframe import Timeframe

Ends = tuple[Any, Any]
"""The lowest and the highest value of a column."""


class WantedPeriods(NamedTuple):
    column: TimeColumn
    timeframes: Sequence[Timeframe]

    def overlap(self, first: pl.Series, last: pl.Series) -> pl.Series:
        """Whether each range of times may reach into one of them. What is no time is left for the reader to judge."""
        with suppress(BadValue):
            first, last = self.column.starts(first), self.column.starts(last)
            reaches = ((last >= own.first) & (first <= own.last) for own in self.timeframes)
            return pl.select(pl.any_horizontal(reaches).fill_null(True)).to_series()
        return pl.repeat(True, len(first), eager=True)


def wanted_files(
    files: Sequence[DataFile], reading: Reading, periods: WantedPeriods | None
) -> tuple[list[DataFile], Expressions]:
    """With the expressions that are left for their rows. A condition on folders alone is settled here."""
    if not (periods or reading.expressions.conditions):
        return list(files), reading.expressions
    folders = _folder_columns(files)
    while True:
        kept, left, used = _by_folders(files, folders, reading.expressions, periods)
        # A column that a file stores wins over its folder, so the folder can stand only for one that agrees with it.
        sample = max(kept or files, key=lambda file: file.size)
        if not (contradicted := [name for name in used if not sample.in_table and _contradicts(sample, name, reading)]):
            break
        folders = {name: values for name, values in folders.items() if name not in contradicted}
    if periods and not matching_names(periods.column.name, [*used, *left.derive]):
        kept = _by_times(kept, periods)
    for condition in left.conditions if any(file.in_table for file in kept) else ():
        if len(condition.columns) == 1 and not (condition.derived or condition.is_random):
            kept = _by_ranges(kept, condition, left)
    return kept, left


def _folder_columns(files: Sequence[DataFile]) -> dict[str, pl.Series]:
    """Those that every file has, by their names in lower case."""
    own = [{name.lower(): value for name, value in file.folder_columns.items()} for file in files]
    shared = [name for name in own[0] if all(name in values for values in own)]
    if len({file.in_table and id(file.in_table.snapshot) for file in files}) > 1:  # their types may differ
        return {}
    dtype = None if files[0].in_table else pl.String
    return {name: pl.Series([values[name] for values in own], dtype=dtype) for name in shared}


def _by_folders(
    files: Sequence[DataFile], folders: dict[str, pl.Series], expressions: Expressions, periods: WantedPeriods | None
) -> tuple[list[DataFile], Expressions, list[str]]:
    """The files to keep, the expressions that are left, and the folder columns that decided."""
    known = set(folders)
    settled = [
        part for part in expressions.conditions if part.columns and known >= {*part.columns} and not part.is_random
    ]
    time = periods.column.name if periods and known >= expressions.columns_behind(periods.column.name) else ""
    deciding = expressions.only(settled, [time])
    rows = pl.DataFrame({ROW: pl.int_range(len(files), eager=True)})
    if deciding:
        uses: dict[str, Use] = {name.lower(): use for name, use in deciding.names.items() if name.lower() in known}
        try:
            operands = {
                name: folders[name] if files[0].in_table else typed_by_spelling(folders[name], use, decimal_comma=False)
                for name, use in uses.items()
            }
        except BadValue as bad:
            raise EvalcoreError(f"A folder of {files[bad.row or 0]} {bad.problem}.") from None
        with deciding.connect() as connection:
            rows = deciding.apply(connection, operands, len(files), lambda row: f"the folders of {files[row or 0]}")
    if periods and time:
        derived = matching_names(time, rows.columns)
        times = rows[derived[0]] if derived else folders[time.lower()].gather(rows[ROW])
        rows = rows.filter(periods.overlap(times, times))
    left = expressions.only([part for part in expressions.conditions if part not in settled], expressions.derive)
    used = deciding.columns | (expressions.columns_behind(time) if time else set())
    return [files[row] for row in rows[ROW]], left, sorted(used)


def _contradicts(file: DataFile, name: str, reading: Reading) -> bool:
    """Whether the file stores a column of this name, which starts with other values than its folder gives."""
    [folder] = [value for key, value in file.folder_columns.items() if key.lower() == name]
    plain = replace(reading, expressions=NO_EXPRESSIONS, expected=[*reading.expected, *reading.expressions.names])
    for batch in plain.batches(Partition(file), {"value": Column(name, Kind.RAW)}):
        stored = batch.frame["value"].unique()
        if stored.dtype.is_nested():
            return True
        as_stored = pl.Series([folder], dtype=pl.String)
        if stored.dtype.is_numeric():
            as_stored = as_stored.cast(stored.dtype, strict=False)
        return not plain_words(value_text(stored)).equals(plain_words(value_text(as_stored)))
    return False


def _by_times(files: list[DataFile], periods: WantedPeriods) -> list[DataFile]:
    """Remote files have no footer to ask, since a request for each would cost more than a cached file does."""

    def ends_of(file: DataFile) -> Ends | None:
        if file.in_table:
            ends = file.in_table.ranges.get(periods.column.name.lower())
            return ends if ends and isinstance(ends[0], date) else None
        return range_of_times(file, periods.column.name) if file.format == "parquet" and not file.is_remote else None

    return _filtered(files, ends_of, periods.overlap)


def _by_ranges(files: list[DataFile], condition: Expression, expressions: Expressions) -> list[DataFile]:
    """By a table's statistics of the condition's one column."""
    [column], parts = condition.columns, one_sided_parts(condition.text)

    def may_match(lows: pl.Series, highs: pl.Series) -> pl.Series:
        places, is_possible = pl.int_range(len(lows), eager=True), pl.repeat(True, len(lows), eager=True)
        # Statistics leave out NaN, and text need not sort as what it is compared with does.
        is_plain = {use for name, use in expressions.names.items() if name.lower() == column} == {Use.AS_TEXT}
        if lows.dtype.is_float() or (lows.dtype == pl.String and not is_plain):
            return is_possible
        for part in parts:
            test = expressions.only([condition._replace(text=part)], ())
            with suppress(EvalcoreError), test.connect() as connection:
                met = (test.apply(connection, {column: ends}, len(ends), str)[ROW] for ends in (lows, highs))
                is_possible &= places.is_in(pl.concat(met).implode())
        return is_possible

    return _filtered(files, lambda file: file.in_table.ranges.get(column) if file.in_table else None, may_match)


def _filtered(
    files: list[DataFile],
    ends_of: Callable[[DataFile], Ends | None],
    may_match: Callable[[pl.Series, pl.Series], pl.Series],
) -> list[DataFile]:
    """A file whose ends are not known stays."""
    by_type: dict[object, dict[int, Ends]] = {}
    for number, file in enumerate(files):
        if (ends := ends_of(file)) and None not in ends:
            by_type.setdefault((type(ends[0]), getattr(ends[0], "tzinfo", None) is None), {})[number] = ends
    unwanted = set()
    for ranges in by_type.values():
        matches = may_match(*map(pl.Series, zip(*ranges.values(), strict=True)))
        unwanted |= {number for number, is_match in zip(ranges, matches, strict=True) if not is_match}
    return [file for number, file in enumerate(files) if number not in unwanted]
