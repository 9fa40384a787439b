"""Logs and specs on which every database must give the tables of a frame. The benchmarks run them on Spark."""

from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial

import numpy as np
import polars as pl
from support import BINNED, assert_same_results, click_log, evaluate
from test_accuracy_promise import SHAPES, sample

from evalcore.sizes import Sizes

TABLES = ("metrics", "confusion", "curves", "calibration", "operating_points", "left_out")
ONE = {"label": "y", "models": {"m": "s"}}
LARGE = Sizes(exact_scores=100, short_series_rows=60)
"""A few thousand rows are a large input."""


def assert_as_from_a_frame(sources, frame, fetched="tallies", tables=TABLES, sizes=LARGE, **keys):
    expected = evaluate(frame, sizes=sizes, **keys)
    for source in sources if isinstance(sources, list) else [sources]:
        result = evaluate(source, sizes=sizes, **keys)
        assert result.run["fetched"] == fetched, result.run["fetched_because"]
        assert result.run["rows_used"] == expected.run["rows_used"]
        assert_same_results(result, expected, tables)
    return result


def scores_of_a_shape(shape):
    y, s, random = sample(shape if shape in SHAPES else "ordinary", 6_000)
    if shape == "rounded":
        s = s.round(1)
    if shape == "powers of 2":
        s = np.ldexp(1.0, random.integers(-70, 40, len(s)))
        s = random.choice([-1, 1], len(s)) * np.nextafter(s, s * random.integers(0, 3, len(s)))
        s = np.where(random.random(len(s)) < 0.3, 1 - s, s)
    keys = ONE | {"threshold": 0.3, "operating_points": {"fpr": 0.1, "thresholds": [0.1, 0.7, 0]}}
    return pl.DataFrame({"y": y, "s": s}), keys | {"sizes": BINNED, "tables": (*TABLES, "tallies")}


def untidy_log():
    """With a small slice, a null slice, rows without a label, invalid scores and weights of 0."""
    log = click_log(days=10, rows=6_000).with_columns(pl.col("a").cast(pl.Float32))
    number = pl.col("id")
    return log.with_columns(
        t=pl.lit(datetime(2026, 3, 5, tzinfo=UTC)) + pl.duration(minutes=number),
        country=pl.when(number % 97 == 0).then(pl.lit("it's \\ $small")).when(number % 5 > 0).then("country"),
        y=pl.when(number % 11 > 0).then("y"),
        a=pl.when(number % 101 == 0).then(float("nan")).when(number % 103 > 0).then("a").cast(pl.Float32),
        w=pl.when(number % 107 == 0).then(0.0).otherwise("w"),
        device=number % 3,
        guess=pl.col("b") > 0.3,
    )


def slices_periods_and_weights():
    keys = {"label": "Y", "models": {"a": "a", "b": "b", "hard": {"prediction": "guess"}}, "weight": "w"}
    keys |= {"by": ["country", ["country", "device"]], "time": "t", "timezone": "America/Vancouver", "windows": 2}
    return untidy_log(), keys | {"on_invalid": "skip", "sizes": replace(LARGE, short_series_rows=30)}


def times(time, period):
    log = click_log(days=40).with_columns(
        wall_clock=datetime(2026, 1, 1) + pl.duration(seconds=5 * pl.col("id")), text=pl.col("day").cast(pl.String)
    )
    return log, {"label": "y", "models": {"a": "a"}, "time": time, "period": period, "timezone": "Asia/Tokyo"}


def classes_arms_and_a_lookback():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, 6_000)
    scores = np.exp(random.standard_normal((3, len(y))) + np.eye(3)[y].T)
    log = click_log(days=6, rows=len(y)).with_columns(
        *(pl.Series(f"p_{n}", (own / scores.sum(0)).round(2), pl.Float32) for n, own in enumerate(scores)),
        y=np.where(random.random(len(y)) < 0.05, -100, y),
    )
    keys = {"label": "y", "models": {"m": "p_{class}"}, "ignore": -100, "model_column": "country", "baseline": "US"}
    keys |= {"time": "day", "lookback": 2, "as_of": date(2026, 1, 4), "operating_points": {"thresholds": 0.3}}
    return log, keys | {"tables": (*TABLES, "comparisons")}


ALL_SHAPES = [*SHAPES, "rounded", "powers of 2"]
CASES = {
    **{shape: partial(scores_of_a_shape, shape) for shape in ALL_SHAPES},
    "slices, periods and weights": slices_periods_and_weights,
    "classes, arms and a lookback": classes_arms_and_a_lookback,
    "a baseline": lambda: (click_log(), {"label": "y", "models": {"a": "a", "b": "b"}, "baseline": "b"}),
    "weeks of dates": partial(times, "day", "week"),
    "hours without a zone": partial(times, "wall_clock", "hour"),
    "months of text": partial(times, "text", "month"),
}
