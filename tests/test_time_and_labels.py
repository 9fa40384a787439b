"""Periods and rolling windows."""

import os
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score
from support import binary

import evalcore
from evalcore import EvalcoreError

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")


def test_periods_and_windows_equal_a_rescan():
    random = np.random.default_rng(0)
    day, y, g = (random.choice([0, 1, 2, 5, 6, 20], 900), random.integers(0, 3, 900), random.integers(0, 2, 900))
    scores = random.dirichlet([1] * 3, 900)
    start = datetime(2026, 12, 29)
    frame = pl.DataFrame({"y": y, "p": scores, "g": g, "t": [start + timedelta(int(d), hours=5) for d in day]})
    result = evalcore.evaluate(
        frame, label="y", classes=[0, 1, 2], models={"m": {"scores": "p"}}, by="g", time="t", windows=[3, 7]
    )
    rows = result.metrics.filter(pl.col("period").is_not_null(), metric="roc_auc_ovo", average="macro")
    assert rows.height == 6 * 3 * 3
    for found in rows.iter_rows(named=True):
        last = (found["period"] - start).days
        chosen = (day <= last) & (day > last - found["periods"]) & (found["slice"] is None or g == int(found["slice"]))
        assert (found["value"], found["support"]) == approx(
            (roc_auc_score(y[chosen], scores[chosen], multi_class="ovo"), chosen.sum())
        )


def periods(times, **keys):
    result = binary([1] * len(times), [0.9] * len(times), columns={"t": times}, time="t", **keys)
    return [(str(start), n) for start, n in result.confusion.filter(periods=1).select("period", "count").rows()]


@pytest.mark.parametrize(
    "times",
    [
        [datetime(2026, 3, 1, 14, 59, tzinfo=UTC), datetime(2026, 3, 1, 15, tzinfo=UTC)],
        pl.Series([datetime(2026, 3, 1, 23, 59), datetime(2026, 3, 2)], dtype=pl.Datetime("ns")),
        [date(2026, 3, 1), date(2026, 3, 2)],
        ["2026-03-01", "2026/3/2"],
        ["01.03.2026", "2 Mar 2026"],
        ["March 1, 2026", "02-Mar-2026"],
        ["2026-03-01T14:59:59.9Z", "2026-03-01 10:00:00-05:00"],
        ["2026-03-01 23:59", " 2026-03-02T00:00:00+0900 "],
    ],
)
def test_every_kind_of_time(times):
    assert periods(times, timezone="Asia/Tokyo") == [("2026-03-01 00:00:00", 1), ("2026-03-02 00:00:00", 1)]


@pytest.mark.parametrize(
    ("period", "starts"),
    [
        ("hour", ["02-28 23", "03-01 00", "03-02 00"]),
        ("week", ["02-23 00", "03-02 00"]),
        ("month", ["02-01 00", "03-01 00"]),
    ],
)
def test_period_lengths(period, starts):
    times = [datetime(2026, 2, 28, 23, 30), datetime(2026, 3, 1), datetime(2026, 3, 2)]
    assert [start[5:13] for start, _ in periods(times, period=period)] == starts


def test_an_ambiguous_or_missing_time_is_refused():
    with pytest.raises(EvalcoreError, match=r"'01/02/2026', and no date .* day or the month.*strptime"):
        periods(["01/02/2026"])
    with pytest.raises(EvalcoreError, match="missing times in 1 row"):
        periods([date(2026, 1, 1), None])


def test_date_partitions_whatever_the_machines_zone(tmp_path, cli):
    for day in ("2026-01-01", "2026-01-02"):
        pl.DataFrame({"y": [1], "s": [0.9]}).write_parquet(tmp_path / "log" / f"dt={day}" / "0.parquet", mkdir=True)
    env = os.environ | {"TZ": "America/Los_Angeles"}
    cli(
        "evaluate",
        tmp_path / "log",
        "--label",
        "y",
        "--score",
        "s",
        "--time",
        "dt",
        "--output",
        tmp_path / "out",
        env=env,
    )
    printed = cli(
        "query", tmp_path / "out", "select period from confusion where periods = 1", "--format", "csv", env=env
    )
    assert printed.stdout.split("\n")[1:3] == ["2026-01-01 00:00:00", "2026-01-02 00:00:00"]


def test_the_plot_over_time_shows_an_outage():
    days = [date(2026, 1, day) for day in (1, 1, 4, 4)]
    figure = binary([0, 1, 0, 1], [0.1, 0.9] * 2, columns={"t": days}, time="t").plots["over_time"]
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), [1, np.nan, np.nan, 1])
