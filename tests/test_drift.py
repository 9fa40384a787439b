"""`psi`, against its definition on the rows."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import BINNED, assert_same_results, click_log, evaluate, row, value, write_days

import evalcore
from evalcore import EvalcoreError

pytestmark = pytest.mark.usefixtures("no_resampling")

KEYS = {"models": {"a": "a"}, "time": "day"}
LOG = click_log(days=5, rows=5000).with_columns(a=pl.col("a") ** (1 + pl.col("day").dt.day() // 4))
COARSE = LOG.with_columns(pl.col("a").round(3))
"""No two of these scores share a bin, so the deciles are the very ones of the rows."""


def psi(rows, reference, score="a", weight=None):
    def weights(of):
        return of[weight].to_numpy() if weight else np.ones(of.height)

    cuts = np.quantile(reference[score], np.arange(1, 10) / 10, weights=weights(reference), method="inverted_cdf")
    now, before = (
        (np.bincount(np.searchsorted(cuts, of[score]), weights(of), 10) / weights(of).sum()).clip(1e-4)
        for of in (rows, reference)
    )
    return ((now - before) * np.log(now / before)).sum()


def days(first, last, log=COARSE):
    return log.filter(pl.col("day").dt.day().is_between(first, last))


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("sizes", [None, BINNED])
def test_psi_of_every_slice_period_and_window_counts_the_rows_without_a_label(weight, sizes):
    log = COARSE.with_columns(pl.when(pl.col("id") % 3 > 0, pl.col("id") < 3500).then("y"))
    result = evaluate(log, label="y", by="country", windows=2, weight=weight, sizes=sizes, tolerance=0.01, **KEYS)
    found = result.metrics.filter(metric="psi")
    assert found.height == 5 * 3 * 2 and set(found["error_bound"]) == {0}
    for period, length, country, index, support in found.select(
        "period", "periods", "slice", "value", "support"
    ).rows():
        own = COARSE.filter(country=country) if country else COARSE
        rows = days(period.day - length + 1, period.day, own)
        assert (index, support) == (approx(psi(rows, days(1, 1, own), weight=weight), abs=1e-12), rows.height)
    assert result.metrics.filter(period=datetime(2026, 1, 5))["metric"].unique().to_list() == ["psi"]


def test_bins_move_the_deciles_of_fine_scores_hardly_and_alike_on_every_path():
    exact, binned = (evaluate(LOG, sizes=sizes, **KEYS) for sizes in (None, BINNED))
    assert_same_results(exact, binned, ["metrics"])
    assert value(exact, "psi", period=datetime(2026, 1, 5)) == approx(psi(days(5, 5, LOG), days(1, 1, LOG)), rel=0.01)


def test_a_stated_reference_is_read_although_it_is_outside_the_lookback(tmp_path, no_pictures):
    write_days(COARSE, tmp_path / "log")
    keys = KEYS | {"lookback": 1, "psi_reference": ["2026-01-01", date(2026, 1, 2)], "output": tmp_path / "out"}
    for today in (4, 5):
        result = evaluate(tmp_path / "log", as_of=date(2026, 1, today), label="y", **keys)
        assert value(result, "psi", period=datetime(2026, 1, today)) == approx(psi(days(today, today), days(1, 2)))
    assert (result.run["rows_used"], result.run["files_read"], result.run["files_pruned"]) == (1000, 1, 2)
    with pytest.raises(EvalcoreError, match=r"no rows from 2025-01-01.*`psi_reference`"):
        evaluate(COARSE, psi_reference="2025-01-01", **KEYS)


def test_each_model_has_its_first_period_of_some_size_as_its_reference():
    log = COARSE.with_columns(b=pl.when(pl.col("id") > 1990).then("a"))
    result = evaluate(log, models={"a": "a", "b": {"score": "b", "optional": True}}, time="day")
    assert [own["first"].day for own in result.run["psi_references"]] == [1, 3]
    assert value(result, "psi", model="b", period=datetime(2026, 1, 5)) == approx(psi(days(5, 5), days(3, 3)))


def test_each_class_has_its_own_and_their_mean():
    log = COARSE.with_columns(p_x="a", p_y=(1 - pl.col("a")).round(3) / 4, p_z=(1 - pl.col("a")).round(3) * 0.75)
    result, when = evaluate(log, models={"m": "p_{class}"}, time="day"), datetime(2026, 1, 4)
    expected = [psi(days(4, 4, log), days(1, 1, log), f"p_{name}") for name in "xyz"]
    assert [value(result, "psi", period=when, class_=name) for name in "xyz"] == approx(expected)
    assert value(result, "psi", period=when, average="macro") == approx(np.mean(expected))


def test_a_reference_that_cannot_tell_gives_null_with_a_reason():
    is_first = pl.col("day") == date(2026, 1, 1)
    log = COARSE.with_columns(
        country=pl.when(~is_first, pl.col("id") % 5 == 0).then(pl.lit("FR")).otherwise("country"),
        a=pl.when(is_first, pl.col("country") == "US").then(0.5).otherwise("a"),
    )
    result = evaluate(log, by="country", **KEYS)
    found = [row(result, "psi", period=datetime(2026, 1, 2), slice=name) for name in ("FR", "US")]
    assert [own["value"] for own in found] == [None, None]
    assert "no rows" in found[0]["reason"] and "alike" in found[1]["reason"]


def test_a_spec_without_a_label_monitors_and_gates_its_scores(tmp_path):
    keys = KEYS | {"by": "country", "gates": {"metric": "psi", "max": 0.25}, "output": tmp_path / "out"}
    for last, passes in ((3, True), (5, False)):
        write_days(days(1, last).drop("y"), tmp_path / "log")
        result = evaluate(tmp_path / "log", **keys)
        assert result.passed == passes
    assert (result.run["files_read"], result.run["rows_used"], result.run["rows_read"]) == (2, 5000, 5000)
    expected = f"{psi(days(5, 5), days(1, 1)):.4f}"
    assert expected in repr(result) and expected in (result.path / "report.html").read_text()
    assert [file.name for file in (result.path / "plots").iterdir()] == ["over_time.png"]
    assert not (result.path / "errors.txt").exists()
    assert evalcore.connect(tmp_path / "out").sql("select count(*) from metrics").fetchall() == [(15,)]


@pytest.mark.parametrize("lost", [0.8, 1])
@pytest.mark.parametrize("keys", [{"label": "y"}, {"on_invalid": "skip"}], ids=str)
def test_a_scorer_that_fails_fails_the_gate_before_any_label(lost, keys):
    is_last = pl.col("id") >= 4000
    log = LOG.with_columns(pl.when(~is_last).then("y"), pl.when(~is_last | (pl.col("id") % 10 >= 10 * lost)).then("a"))
    result = evaluate(log, gates={"metric": "psi", "max": 100}, **KEYS, **keys)
    assert result.gates.select("period", "passed").rows() == [(datetime(2026, 1, 5), False)]
    assert row(result, "psi", period=datetime(2026, 1, 5))["skipped"] == 1000 * lost


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"time": None}, "`label` is required"),
        ({"gates": {"metric": "roc_auc", "min": 0.5}}, "`label` is required"),
        ({"gates": {"metric": "psi", "max": 0.1, "periods": "all"}}, "measured by period"),
        ({"gates": {"metric": "psi", "max": 0.1}, "lookback": 2}, "its own reference"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(EvalcoreError, match=message):
        evaluate(LOG, **KEYS | keys)
