"""Periods on the wall clock of the spec's zone."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import cast

import polars as pl

from evalcore.engine import Engine, open_duckdb

LENGTHS = {"microsecond": "1us", "hour": "1h", "day": "1d", "week": "1w", "month": "1mo"}
WALL_CLOCK = pl.Datetime("us")


def truncate(times: pl.Series, period: str, zone: str) -> pl.Series:
    """The start of each time's period. Dates and times without a zone are on the wall clock already."""
    times = on_wall_clock(times, zone)
    starts = extremes(times).dt.truncate(LENGTHS[period])
    if starts.n_unique() == 1 and not times.has_nulls():  # as in most batches of a log, and far quicker
        return starts.new_from_index(0, len(times))
    return times.dt.truncate(LENGTHS[period])


def period_number(start: pl.Expr, period: str) -> pl.Expr:
    """Consecutive periods get consecutive numbers."""
    if period == "month":
        return start.dt.year().cast(pl.Int64) * 12 + start.dt.month()
    return start.dt.epoch("s") // {"hour": 3600, "day": 86_400, "week": 604_800}[period]


def period_at(moment: datetime, period: str, zone: str = "UTC", *, back: int = 0) -> datetime:
    """The start of the period that holds `moment`, or of one that many periods before it."""
    start = truncate(pl.Series([moment]), period, zone).dt.offset_by(f"-{back}{LENGTHS[period][1:]}")
    return cast("datetime", start.clip(datetime.min).item())


def microseconds(start: datetime) -> int:
    """Since 1970, as records and sets name a period."""
    return (start - datetime(1970, 1, 1)) // timedelta(microseconds=1)


def extremes(times: pl.Series) -> pl.Series:
    """The earliest and the latest, without a zone. They stay in a series, as Python's dates have a narrower range."""
    values = times.to_physical()
    dtype = pl.Datetime(times.dtype.time_unit) if isinstance(times.dtype, pl.Datetime) else times.dtype
    return pl.Series([values.min(), values.max()], dtype=values.dtype).cast(dtype)


def on_wall_clock(times: pl.Series, zone: str) -> pl.Series:
    """Converts by DuckDB's zone rules, as `where` and `derive` do. Those of Polars are older."""
    has_zone = isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone
    if not has_zone:
        return times.cast(WALL_CLOCK)
    micros = times.dt.epoch("us")
    utc = micros.cast(WALL_CLOCK)
    if zone == "UTC" or not times.count():
        return utc
    ends = extremes(utc)
    years = ends.dt.year()
    if years[1] - years[0] > 1:
        years = utc.dt.year().drop_nulls()
    since, offsets = _zone_offsets(zone, tuple(years.unique().sort()))
    first, last = since.search_sorted(ends.to_physical(), side="right") - 1
    offset = offsets[first] if first == last else offsets.gather(since.search_sorted(micros, side="right").clip(1) - 1)
    local = (micros + offset).cast(WALL_CLOCK)
    # Warehouses write the first and the last day for "never", and a zone must not push these out of Python's range.
    return local.clip(datetime.min, datetime.max) if years.is_in([1, 9999]).any() else local


@lru_cache(maxsize=64)
def _zone_offsets(zone: str, years: tuple[int, ...]) -> list[pl.Series]:
    with open_duckdb(threads=1) as connection:
        return Engine(connection).query("times/zone_offsets", zone=zone, years=list(years)).get_columns()
