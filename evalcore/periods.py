"""From a time column to the start of its period, on the wall clock of the spec's zone."""

from datetime import datetime

import polars as pl

from evalcore.engine import ArrowStream, open_duckdb
from evalcore.errors import EvalcoreError
from evalcore.spelling import MISSING_WORDS

LENGTHS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo"}
UNAMBIGUOUS_DATES = ["%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
ENDS_IN_OFFSET = r"(?i):\d\d(\.\d+)?\s*(z|utc|[+-]\d\d(:?\d\d)?)$"
ISO_TIME = r"^\d{4}[-/]\d\d?[-/]\d\d?($|[T ][\d:.]+\s*([Zz]|UTC|[+-][\d:]+)?$)"


def period_starts(times: pl.Series, period: str, zone: str, place: str) -> pl.Series:
    if times.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        text = times.cast(pl.String)
        distinct = text.unique().drop_nulls()
        starts = _parsed(distinct, zone, place).dt.truncate(LENGTHS[period])
        return text.replace_strict(distinct, starts, default=None, return_dtype=starts.dtype)
    if times.dtype not in (pl.Date, pl.Datetime):
        raise EvalcoreError(
            f"{place} holds {times.dtype}, not times. Convert it with `derive`, as in to_timestamp(seconds), "
            "epoch_ms(milliseconds) or strptime(day::text, '%Y%m%d')."
        )
    extremes = _on_wall_clock(times.gather(pl.Series([times.arg_min(), times.arg_max()], dtype=pl.UInt32)), zone)
    first, last = extremes.dt.truncate(LENGTHS[period])
    if first == last and not times.has_nulls():  # as in most blocks of a log, and far quicker
        return pl.repeat(first, len(times), dtype=pl.Datetime("us"), eager=True)
    return _on_wall_clock(times, zone).dt.truncate(LENGTHS[period])


def period_number(start: pl.Expr, period: str) -> pl.Expr:
    """Consecutive periods get consecutive numbers."""
    if period == "month":
        return start.dt.year().cast(pl.Int64) * 12 + start.dt.month()
    return start.dt.epoch("s") // {"hour": 3600, "day": 86_400, "week": 604_800}[period]


def period_at(moment: datetime, period: str, zone: str) -> datetime:
    start: datetime = period_starts(pl.Series([moment]), period, zone, "the clock").item()
    return start


def _on_wall_clock(times: pl.Series, zone: str) -> pl.Series:
    """Times with a zone are converted. Dates and times without one are on that clock already."""
    if isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone:
        times = times.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return times.cast(pl.Datetime("us"))


def parse_times(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Text as times in UTC, or null where it is something else, and whether each has an offset."""
    trimmed = text.str.strip_chars()
    with open_duckdb(threads=1) as connection:
        times = pl.DataFrame({"iso": trimmed.str.extract(f"({ISO_TIME})"), "written": trimmed})
        connection.register("times", ArrowStream(times))
        other = "if(iso is null and regexp_matches(written, '\\d{4}$'), try_strptime(written, $spellings), null)"
        query = f"select coalesce(try_cast(iso as timestamptz), {other}) from times"
        instants = pl.DataFrame(connection.sql(query, params={"spellings": UNAMBIGUOUS_DATES}))
    return instants.to_series().alias(""), trimmed.str.contains(ENDS_IN_OFFSET)


def _parsed(text: pl.Series, zone: str, place: str) -> pl.Series:
    instants, has_offset = parse_times(text)
    unreadable = instants.is_null() & ~text.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS)
    if unreadable.any():
        raise EvalcoreError(
            f"{place} holds {text.filter(unreadable).min()!r}, which is not an ISO time such as 2026-01-31 or "
            "2026-01-31T09:30:00Z. Say how to read it with `derive`, as in strptime(day, '%d/%m/%Y')."
        )
    return _on_wall_clock(instants, zone).zip_with(has_offset, _on_wall_clock(instants, "UTC"))
