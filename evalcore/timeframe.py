"""Which periods a run is about, given what time it is."""

from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from evalcore.periods import on_wall_clock, period_at
from evalcore.spec import ClassificationSpec, Spec


class Timeframe(NamedTuple):
    """Periods by their starts. The default has them all."""

    first: datetime = datetime.min
    last: datetime = datetime.max
    first_immature: datetime = datetime.max
    """From this period on, labels may still arrive, and none counts yet."""

    @property
    def is_bounded(self) -> bool:
        return (self.first, self.last) != (datetime.min, datetime.max)


def moment_of(spec: Spec, started: datetime) -> datetime:
    """What a run takes as now, in UTC."""
    moment = spec.as_of or started
    return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(spec.timezone))).astimezone(UTC)


def wall_clock_of(spec: Spec, started: datetime) -> datetime:
    """What a run takes as now, on the clock that periods follow."""
    now: datetime = on_wall_clock(pl.Series([spec.as_of or started]), spec.timezone).item()
    return now


def timeframe_of(spec: Spec, now: datetime) -> Timeframe:
    if not spec.time:
        return Timeframe()
    maturity = spec.labels.time_to_mature if isinstance(spec, ClassificationSpec) and spec.labels else None
    return Timeframe(
        period_at(now, spec.period, back=spec.lookback - 1) if spec.lookback else datetime.min,
        period_at(now, spec.period) if spec.lookback or spec.as_of else datetime.max,
        datetime.max if maturity is None else period_at(now - maturity, spec.period),
    )


def stated_reference(spec: ClassificationSpec) -> Timeframe | None:
    """The periods that `psi` compares with, if the spec names them."""
    if not spec.psi_reference:
        return None
    return Timeframe(*(period_at(spec.psi_reference[end], spec.period, spec.timezone) for end in (0, -1)))
