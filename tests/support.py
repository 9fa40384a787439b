"""Helpers that the tests share."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import evalcore
from evalcore.pipeline import run_evaluation
from evalcore.sizes import Sizes
from evalcore.spec import ClassificationSpec, parse_spec

ROOT = Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
CLOSED_FORMS = ["roc_auc", "accuracy", "precision", "recall", "specificity", "npv", "base_rate"]
AWS_SECRET = "dummy-secret"

BINNED = Sizes(exact_scores=0, short_series_rows=0)
"""Every series is binned, however short."""


def evaluate(source, *, sizes=None, **keys):
    """`evalcore.evaluate`, on sizes that let a small input take the paths of a large one."""
    return run_evaluation(parse_spec(ClassificationSpec, {"source": source, **keys}), sizes)


def binary(y, s, **keys):
    columns = keys.pop("columns", {})
    return evaluate(pl.DataFrame({"y": y, "s": s, **columns}), label="y", models={"m": "s"}, **keys)


def row(result, metric, table="metrics", **keys):
    """The one row of a metric. Keys that are not given are those of the whole input over all time."""
    keys = {key.rstrip("_"): value for key, value in keys.items()}
    keys = {"period": None, "average": None, **keys}
    keys.setdefault(
        "slice" if "slice" in keys or "slice_by" in keys else "slice_by", None if "slice_by" in keys else "all"
    )
    if result.run["task"] != "binary":
        keys.setdefault("class", None)
    rows = getattr(result, table).filter(pl.col(key).eq_missing(value) for key, value in keys.items())
    [found] = rows.filter(metric=metric).to_dicts()
    return found


def value(result, metric, **keys):
    return row(result, metric, **keys)["value"]


def cells(result):
    return {(a, p): n for a, p, n in result.overall("confusion").select("actual", "predicted", "count").rows()}


def click_log(days=4, rows=2400, seed=0):
    """From 1 January 2026. The model a is better than b."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.3
    a, b = (1 / (1 + np.exp(1.5 - gain * y - random.standard_normal(rows))) for gain in (1.4, 1.0))
    day = [date(2026, 1, 1) + timedelta(number * days // rows) for number in range(rows)]
    others = {"country": random.choice(["JP", "US"], rows), "w": random.exponential(1, rows) + 0.1}
    return pl.DataFrame({"id": range(rows), "day": day, "y": y, "a": a, "b": b, **others})


def write_days(log, folder, column="day"):
    """A folder such as day=2026-01-01 for each day that has none yet. Columns of nulls are left out."""
    for (day,), rows in log.group_by(column):
        if not (path := folder / f"{column}={day}" / "0.parquet").exists():
            rows.drop(column, *(own.name for own in rows if not own.count())).write_parquet(path, mkdir=True)


def of_models(result, *models, without=""):
    """The tables' rows of these models, as `assert_same_results` takes them."""
    names = ("metrics", "confusion", "curves", "calibration", "operating_points", "comparisons")
    tables = {name: getattr(result, name).filter(pl.col("model").is_in(models)) for name in names}
    return SimpleNamespace(**tables | {"metrics": tables["metrics"].filter(pl.col("metric") != without)})


def assert_same_results(one, other, tables=("metrics", "confusion"), ignoring=(), with_resampled=False):
    """Intervals from resampling follow the rows' order and files, so by default only the others are compared."""
    for table in tables:
        left, right = (
            getattr(result, table)
            .lazy()
            .drop("run_id", "evaluation", "slice_values", *ignoring, strict=False)
            .collect()
            for result in (one, other)
        )
        if "ci_reason" in left and not with_resampled:
            left, right = (_without_resampled(rows) for rows in (left, right))
        order = [name for name, dtype in left.schema.items() if not dtype.is_float()]
        order += [name for name in ("target", "threshold", "score_low") if name in left]
        order = [*order[:6], "score_min"] if table == "tallies" else order
        assert_frame_equal(left.sort(order), right.sort(order), rel_tol=1e-9, abs_tol=1e-11)


def _without_resampled(rows):
    figures = [name for name in ("ci_low", "ci_high", "p_value") if name in rows]
    is_closed = (
        pl.col("metric").is_in(CLOSED_FORMS) & pl.col("average").is_null()
        if "value" in rows and "metric" in rows
        else False
    )
    if "difference" in rows:
        is_closed = (pl.col("metric") == "accuracy") & pl.col("period").is_null()
    return rows.with_columns(pl.when(is_closed).then(pl.col(figures))).drop("ci_reason", strict=False)


def stored(output, tables):
    """These tables of a folder's latest run, as `assert_same_results` takes them."""
    connection = evalcore.connect(output)
    return SimpleNamespace(**{name: connection.table(name).pl() for name in tables})


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(module, *arguments, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    process = subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)], **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(40)
        except subprocess.TimeoutExpired:
            process.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return outcome


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.HTTPError:
        return False


def wait_for_http(url):
    wait_until(lambda: answers(url))
