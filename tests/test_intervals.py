"""Intervals and tests from resampling, with and without a `unit`."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from support import BINNED, assert_same_results, click_log, evaluate, row, write_days
from trials import binary_rows, run_trials

import evalcore
from evalcore.sizes import Sizes

TWO = {"label": "y", "models": {"a": "a", "b": "b"}, "baseline": "b"}
USERS = binary_rows(np.random.default_rng(0), 6_000, per_user=20).head(6_000)


def width(result, metric, table="metrics", **keys):
    found = row(result, metric, table, model="a", **keys)
    return found["ci_high"] - found["ci_low"]


@pytest.mark.parametrize("condition", ["clustered", "hard labels"])
def test_intervals_cover_the_truth_and_equal_models_seldom_differ(condition):
    """benchmarks/intervals.py has more trials and conditions. With so few, single numbers stray further."""
    found = run_trials(condition, 125, truth_rows=1_200_000)
    assert 0.92 < found["covers"].mean() < 0.98 and found["covers"].min() > 0.85
    assert found["differs"].mean() < 0.08 and found["missing"].max() < 0.02


def test_every_number_has_an_interval_overall_by_slice_and_by_period():
    log = click_log(rows=4_000)
    points = {"fpr": 0.2, "recall": 0.5, "top": 100, "youden": True, "costs": {"fp": 1, "fn": 3}, "partial_auc": 0.5}
    result = evalcore.evaluate(log, by="country", time="day", windows=2, operating_points=points, **TWO)
    is_resampled = pl.col("period").is_null() | (pl.col("slice_by") == "all")
    metrics = result.metrics.filter(~pl.col("metric").is_in(["coverage", "psi"]))
    for rows in (metrics, result.operating_points):
        assert (
            rows.filter(is_resampled)
            .select(pl.col("value").is_between("ci_low", "ci_high").all(ignore_nulls=False))
            .item()
        )
    assert not result.comparisons.filter(is_resampled)["p_value"].has_nulls()
    crossed = metrics.filter(~is_resampled, metric="f1")
    assert set(crossed["ci_reason"]) == {"slices are resampled only over all time"} and not crossed["ci_low"].count()
    assert 0.5 < width(result, "f1", period=datetime(2026, 1, 4), periods=2) / width(result, "f1") / 2**0.5 < 2


def test_with_a_unit_neither_the_order_nor_the_files_nor_the_bins_move_an_interval(tmp_path, no_pictures):
    keys = TWO | {"unit": "user", "sizes": Sizes(exact_scores=0, short_series_rows=200, states_per_merge=2)}
    shuffled = USERS.sample(fraction=1, shuffle=True, seed=0)
    for number, part in enumerate(shuffled.iter_slices(700)):
        part = part.cast({"user": pl.String}) if number % 2 else part
        part.write_parquet(tmp_path / "log" / f"{number}.parquet", mkdir=True)
        if number in (6, 8):
            result = evaluate(tmp_path / "log", output=tmp_path / "out", **keys)
    assert result.run["files_reused"] == 7 and result.run["passes"] == 1
    assert_same_results(result, evaluate(USERS, **keys), ["metrics", "comparisons"], with_resampled=True)


def test_a_unit_widens_the_closed_forms_too_and_the_summary_says_so():
    by_row, by_user = evalcore.evaluate(USERS, **TWO), evalcore.evaluate(USERS, unit="user", **TWO)
    for table, metric in [
        ("metrics", "roc_auc"),
        ("metrics", "recall"),
        ("comparisons", "roc_auc"),
        ("comparisons", "accuracy"),
    ]:
        assert width(by_user, metric, table) > 1.4 * width(by_row, metric, table)
    assert "rows to be independent" in repr(by_row) and "values of 'user' to be independent" in repr(by_user)


def test_too_few_units_give_no_interval_and_no_test():
    result = evalcore.evaluate(USERS.with_columns(pl.col("user") % 8), unit="user", **TWO)
    for rows in (result.metrics.filter(pl.col("metric") != "coverage"), result.comparisons):
        assert not rows["ci_low"].count() and set(rows["ci_reason"]) == {"there are too few units to resample"}
    assert not result.comparisons["p_value"].count()
    with pytest.raises(evalcore.EvalcoreError, match="'user' of the DataFrame has missing units"):
        evalcore.evaluate(USERS.with_columns(pl.when(pl.col("user") > 0).then("user")), unit="user", **TWO)


@pytest.mark.long
def test_slices_that_differ_only_by_their_users_luck_are_seldom_named():
    random, named = np.random.default_rng(1), {None: 0, "user": 0}
    rows = binary_rows(random, 40_000, per_user=40).with_columns(group=pl.col("user") % 5)
    # Each model is a trial: its errors on a user's rows go together, and no group is worse than another.
    luck = random.standard_normal((20, rows["user"].max() + 1))[:, rows["user"]]
    rows = rows.with_columns(
        **{f"m{n}": rows["y"] + own + 0.5 * random.standard_normal(len(own)) for n, own in enumerate(luck)}
    )
    for unit in named:
        result = evaluate(rows, label="y", models={f"m{n}": f"m{n}" for n in range(20)}, by="group", unit=unit)
        named[unit] = result.worst_slices["model"].n_unique()
    assert named[None] >= 10 and named["user"] <= 3


def test_a_large_input_is_resampled_only_with_a_baseline_or_a_unit():
    plain = row(evaluate(USERS, label="y", models={"a": "a"}, sizes=BINNED), "f1")
    assert plain["ci_low"] is None and "`baseline` or a `unit`" in plain["ci_reason"]
    assert width(evaluate(USERS, sizes=BINNED, **TWO), "f1") > 0


def test_a_log_that_outgrows_resampling_keeps_its_cache_and_one_that_shrinks_gets_it_back(tmp_path, no_pictures):
    log, sizes = click_log(days=8, rows=4_000), Sizes(exact_scores=1_000, short_series_rows=600, states_per_merge=2)
    keys = {"label": "y", "models": {"a": "a"}, "time": "day", "sizes": sizes}
    for rows in (1_000, 4_000):
        write_days(log[:rows], tmp_path / "log")
        result = evaluate(tmp_path / "log", output=tmp_path / "out", **keys)
    assert result.run["files_reused"] == 2 and row(result, "f1")["ci_low"] is None
    assert_same_results(result, evaluate(log, **keys))
    assert width(evaluate(tmp_path / "log", output=tmp_path / "out", lookback=2, as_of="2026-01-08", **keys), "f1") > 0


def test_counted_rows_get_the_intervals_of_the_rows_they_stand_for():
    rows = click_log(rows=20_000).select("y", pl.col("a", "b").round(2))
    counted = evalcore.evaluate(rows.group_by(pl.all()).len().sort(pl.all()), count="len", **TWO)
    plain = evalcore.evaluate(rows, **TWO)
    for table, metric in [("metrics", "f1"), ("metrics", "log_loss"), ("comparisons", "average_precision")]:
        assert 0.6 < width(counted, metric, table) / width(plain, metric, table) < 1.6


def verdict(gate, frame=USERS, **keys):
    return evalcore.evaluate(frame, gates=gate, **TWO | keys).gates.filter(model="a").row(0, named=True)


def test_a_significant_gate_fails_only_when_its_whole_interval_does():
    auc = row(evalcore.evaluate(USERS, unit="user", **TWO), "roc_auc", model="a")
    gate = {"metric": "roc_auc", "min": (auc["value"] + auc["ci_high"]) / 2, "model": "a"}
    assert not verdict(gate, unit="user")["passed"]
    passed = verdict(gate | {"significant": True}, unit="user")
    assert passed["passed"] and "but its interval is not" in passed["reason"]
    assert not verdict(gate | {"significant": True, "min": auc["ci_high"] + 1e-6}, unit="user")["passed"]
    assert not verdict(gate | {"significant": True, "min": 0.999}, USERS.with_columns(user=1), unit="user")["passed"]


def test_a_gate_judges_an_operating_point(tmp_path, no_pictures):
    log = click_log()
    points = evalcore.evaluate(log, operating_points={"fpr": 0.05, "top": 50}, **TWO).operating_points
    recall, theirs = points.filter(point="fpr")["value"]
    gate = {"metric": "recall", "at": {"fpr": 0.05}, "min": 0}
    assert verdict(gate, log)["value"] == recall
    assert (
        verdict({"metric": "precision", "at": {"top": 50}, "min": 0}, log)["value"]
        == points.filter(point="top")["precision"][0]
    )
    ahead = gate | {"against": "baseline", "min": recall - theirs + 0.01}
    assert not verdict(ahead, log)["passed"] and verdict(ahead | {"significant": True}, log)["passed"]
    nightly = gate | {"against": "last_passed", "min": -0.01}
    assert verdict(nightly, log, output=tmp_path)["passed"]
    assert verdict(nightly, log.with_columns(a="b"), output=tmp_path)["value"] == pytest.approx(theirs - recall)


def test_a_lone_positive_or_a_far_tail_gets_no_interval():
    lone = evalcore.evaluate(click_log().with_columns(y=pl.col("id") == 5), **TWO)
    assert row(lone, "roc_auc", "comparisons")["p_value"] is None and row(lone, "ks", model="a")["ci_low"] is None
    points = evalcore.evaluate(click_log(), operating_points={"fpr": [1e-4, 0.1]}, **TWO).operating_points.filter(
        model="a"
    )
    assert [reason and reason[:7] for reason in points["ci_reason"]] == ["too few", None]


def test_a_calibrated_models_interval_of_its_calibration_error_reaches_zero():
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"p": (p := random.random(40_000)), "y": random.random(len(p)) < p, "trial": np.arange(len(p)) % 40}
    )
    found = evalcore.evaluate(rows, label="y", models={"m": "p"}, by="trial").metrics
    assert (found.filter(pl.col("metric").is_in(["ece", "adaptive_ece"]))["ci_low"] == 0).mean() > 0.8


def test_files_of_one_name_are_dealt_apart(tmp_path):
    write_days(log := click_log(days=45, rows=900), tmp_path)
    assert (
        0.5
        < width(evalcore.evaluate(tmp_path, **TWO), "log_loss") / width(evalcore.evaluate(log, **TWO), "log_loss")
        < 2
    )


def test_a_budget_that_ties_leave_unused_passes_no_gate_on_precision():
    log = click_log().with_columns(a=pl.when(pl.col("id") == pl.col("id").filter("y").first()).then(0.9).otherwise(0.5))
    assert "budget unused" in verdict({"metric": "precision", "at": {"top": 500}, "min": 0.9}, log)["reason"]
