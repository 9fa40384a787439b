"""A time column, of any type or spelling, as the starts of its periods."""

from collections.abc import Iterable
from datetime import date
from enum import Enum
from typing import NamedTuple

import polars as pl

from evalcore.engine import Engine, open_duckdb
from evalcore.errors import BadValue
from evalcore.periods import extremes, on_wall_clock, truncate
from evalcore.sources.columns import is_text
from evalcore.spelling import MISSING_WORDS

ISO_TIME = r"^\d{4}[-/]\d\d?[-/]\d\d?($|[T ][\d:.]+$|[T ]\d\d?:\d\d:[\d.]+(Z|[+-][\d:]+)$)"
ENDS_IN_OFFSET = r":[\d.]+(Z|[+-][\d:]+)$"
YEAR_LAST = r"^\s*(\d\d?)[/-](\d\d?)[/-](\d{4})\b"
"""A date such as 01/03/2026, which may have the day or the month first."""
OTHER_SPELLINGS = [
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
    *("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p"),
]
DAYS_IN_RANGE = ((date.min - date(1970, 1, 1)).days, (date.max - date(1970, 1, 1)).days)


class DateOrder(Enum):
    """How to read 01/03/2026. The value turns a match of `YEAR_LAST` into an ISO date."""

    DAY_FIRST = "${3}-${2}-${1}"
    MONTH_FIRST = "${3}-${1}-${2}"


class TimeColumn(NamedTuple):
    name: str
    period: str
    zone: str
    order: DateOrder | None = None

    def starts(self, times: pl.Series) -> pl.Series:
        return period_starts(times, self.period, self.zone, self.order)


def period_starts(times: pl.Series, period: str, zone: str, order: DateOrder | None = None) -> pl.Series:
    """Raises `BadValue` for the first row that holds something other than a time or a missing one."""
    if is_text(times.dtype):
        text = times.cast(pl.String)
        distinct = text.unique().drop_nulls()
        instants, has_offset = parse_times(distinct, order)
        unreadable = distinct.filter(
            instants.is_null() & ~distinct.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS)
        )
        if len(unreadable):
            row = text.is_in(unreadable.implode()).arg_true()[0]
            raise BadValue(
                row,
                f"holds {text[row]!r}, which is not an ISO time such as 2026-01-31 or 2026-01-31T09:30:00Z. "
                "Mend it, or say how to read it with `derive`, as in strptime(day, '%d/%m/%Y')",
            )
        local = on_wall_clock(instants, zone).zip_with(has_offset, on_wall_clock(instants, "UTC"))
        return text.replace_strict(distinct, truncate(local, period, zone), default=None, return_dtype=local.dtype)
    if times.dtype not in (pl.Date, pl.Datetime):
        raise BadValue(
            None,
            f"holds {times.dtype}, not times. Convert it with `derive`, as in to_timestamp(seconds), "
            "epoch_ms(milliseconds) or strptime(day::text, '%Y%m%d')",
        )
    if _is_out_of_range(extremes(times)).any():
        raise BadValue(
            _is_out_of_range(times).arg_true()[0],
            "holds a time outside the years 1 to 9999. If it was made from a number, check the unit: to_timestamp "
            "takes seconds and epoch_ms milliseconds. Otherwise leave the row out with `where`",
        )
    return truncate(times, period, zone)


def _is_out_of_range(times: pl.Series) -> pl.Series:
    days = times.to_physical()
    if isinstance(times.dtype, pl.Datetime):
        days //= 86_400 * {"ms": 10**3, "us": 10**6, "ns": 10**9}[times.dtype.time_unit]
    return ~days.is_between(*DAYS_IN_RANGE)


def parse_times(text: pl.Series, order: DateOrder | None = None) -> tuple[pl.Series, pl.Series]:
    """Text as times in UTC, or null where it is something else, and whether each has an offset."""
    written = text.str.strip_chars()
    is_iso = written.str.contains(ISO_TIME)
    if not is_iso.all():
        written = _respelled(written, order)
        is_iso = written.str.contains(ISO_TIME)
    with open_duckdb(threads=1) as connection:
        engine = Engine(connection)
        engine.register(times=pl.DataFrame({"written": written, "is_iso": is_iso}))
        instants = engine.query("times/parse", spellings=OTHER_SPELLINGS)
    return instants.to_series().alias(""), written.str.contains(ENDS_IN_OFFSET)


def _respelled(text: pl.Series, order: DateOrder | None) -> pl.Series:
    """With the year first, and an offset directly after the seconds, as DuckDB needs it."""
    text = text.str.replace(r"^(\d\d?)\.(\d\d?)\.(\d{4})\b", DateOrder.DAY_FIRST.value)
    if order:
        text = text.str.replace(YEAR_LAST, order.value)
    text = text.str.replace(r"(?i)(:[\d.]+)\s*(z|utc|gmt)$", "${1}Z")
    text = text.str.replace(r"(:[\d.]+)\s+([+-][\d:]+)$", "${1}${2}")
    return text.str.replace(r"([T ]\d\d?:\d\d)(Z|[+-][\d:]+)$", "${1}:00${2}")


def find_date_order(batches: Iterable[pl.Series]) -> tuple[DateOrder | None, str | None]:
    """What the first date such as 14/03/2026 says, with that date.

    Failing that, None and a date that has two readings, if there is one.
    """
    doubtful = None
    for batch in batches:
        dates = batch.cast(pl.String).unique(maintain_order=True)
        parts = dates.str.extract_groups(YEAR_LAST).struct.unnest()
        first, second = (parts[name].cast(pl.Int8, strict=False) for name in ("1", "2"))
        for row in ((first > 12) != (second > 12)).arg_true().head(1):
            return DateOrder.DAY_FIRST if first[row] > 12 else DateOrder.MONTH_FIRST, dates[row]
        doubtful = doubtful or next(iter(dates.filter((first != second) & (first <= 12))), None)
    return None, doubtful
