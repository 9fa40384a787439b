"""Intervals and paired tests."""

import numpy as np
import oracles
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from support import BINNED, binary, evaluate, row

from evalcore.engine import shared_engine

Z = stats.norm.ppf(0.975)


def compare(frame, **keys):
    return evaluate(frame, **{"label": "y", "models": {"a": "a", "b": "b"}, "baseline": "b"} | keys)


def standard_error(found):
    return (found["ci_high"] - found["ci_low"] - 2 * found["error_bound"]) / (2 * Z)


def two_models(random, size, decimals=15):
    y, shared = np.arange(size) % 3 == 0, random.standard_normal(size)
    scores = {
        name: stats.norm.cdf(shared + random.standard_normal(size) + y * gain).round(decimals)
        for name, gain in (("a", 0.5), ("b", 0.3))
    }
    return pl.DataFrame({"y": y, **scores, "w": random.exponential(1, size), "g": np.arange(size) % 2})


def test_the_paired_case():
    frame = pl.DataFrame(
        {"y": [1, 1, 0, 1, 0, 0], "a": [0.9, 0.8, 0.7, 0.6, 0.5, 0.4], "b": [0.9, 0.5, 0.7, 0.4, 0.6, 0.3]}
    )
    result = compare(frame)
    found = row(result, "roc_auc", "comparisons")
    assert [row(result, "roc_auc", model=name)["value"] for name in "ab"] == approx([8 / 9, 5 / 9])
    assert (found["difference"], standard_error(found) ** 2) == approx((1 / 3, 2 / 27))
    assert found["p_value"] == approx(0.2207, abs=5e-5)


@given(st.integers(0, 2**32 - 1), st.integers(150, 300), st.sampled_from([1, 15]), st.booleans())
def test_delong_matches_the_quadratic_form(seed, size, decimals, weighted):
    frame = two_models(np.random.default_rng(seed), size, decimals)
    result = compare(frame, by="g", weight="w" if weighted else None)
    for keys, rows in (({}, frame), ({"slice": "1"}, frame.filter(g=1))):
        y, a, b, w = (rows[name].to_numpy() for name in "yabw")
        w = w if weighted else None
        assert standard_error(row(result, "roc_auc", model="b", **keys)) ** 2 == approx(oracles.delong(y, [b], w)[1])
        difference, variance = oracles.delong(y, [a, b], w)
        found = row(result, "roc_auc", "comparisons", **keys)
        assert (found["difference"], standard_error(found) ** 2) == approx((difference, variance))
        assert found["p_value"] == approx(2 * stats.norm.sf(abs(difference) / variance**0.5))


@pytest.mark.parametrize(
    "shape", [lambda s: s, lambda s: 0.45 + s / 30, lambda s: s.round(1)], ids=["plain", "narrow", "tied"]
)
@pytest.mark.parametrize("weight", [None, "w"])
def test_resampling_agrees_with_delong(shape, weight):
    """Each slice is a sample of its own. With 32 buckets, one standard error has about 13% of noise."""
    frame = two_models(np.random.default_rng(0), 60_000).with_columns(
        shape(pl.col("a", "b")).name.keep(), g=pl.int_range(60_000) // 1_500
    )
    exact, binned = (
        compare(frame, by="g", weight=weight, sizes=sizes).comparisons.filter(metric="roc_auc")
        for sizes in (None, BINNED)
    )
    t = stats.t.ppf(0.975, 31)
    errors = (binned["ci_high"] - binned["ci_low"] - 2 * binned["error_bound"]) / (2 * t)
    ratios = errors / ((exact["ci_high"] - exact["ci_low"]) / (2 * Z))
    assert ratios.mean() == approx(1, abs=0.07) and 0.05 < ratios.std() < 0.2
    statistic = ((binned["difference"].abs() - binned["error_bound"]) / errors).clip(0)
    is_significant = (binned["ci_low"] > 0) | (binned["ci_high"] < 0)
    assert ((binned["p_value"] < 0.05) == is_significant).all()
    assert binned["p_value"].to_numpy() == approx(2 * stats.t.sf(statistic, 31), abs=0.03)


def test_multiclass_models_are_compared_class_by_class():
    random = np.random.default_rng(1)
    y = random.integers(0, 3, 200)
    scores = {name: random.dirichlet([1] * 3, 200) + gain * np.eye(3)[y] for name, gain in (("a", 0.3), ("b", 0.2))}
    guess = random.integers(0, 3, 200)
    models = {name: {"scores": name, "scale": "raw"} for name in scores} | {"rules": {"prediction": "guess"}}
    result = compare(pl.DataFrame({"y": y, **scores, "guess": guess}), classes=[0, 1, 2], models=models)
    for c in range(3):
        _, variance = oracles.delong(y == c, [scores["a"][:, c], scores["b"][:, c]])
        assert standard_error(row(result, "roc_auc", "comparisons", model="a", class_=str(c))) ** 2 == approx(variance)
    macro = row(result, "roc_auc", "comparisons", model="a", average="macro")
    assert macro["difference"] > 0 and macro["p_value"] < 0.05
    gained, lost = (
        ((guess == y) > (scores["b"].argmax(1) == y)).sum(),
        ((guess == y) < (scores["b"].argmax(1) == y)).sum(),
    )
    assert row(result, "accuracy", "comparisons", model="rules")["p_value"] == approx(
        stats.binomtest(gained, gained + lost).pvalue
    )


@pytest.mark.parametrize(("size", "within"), [(60, 1e-9), (20_000, 2e-2)])
def test_mcnemar(size, within):
    frame = two_models(np.random.default_rng(2), size)
    right = {name: (frame[name] >= 0.5) == frame["y"] for name in "ab"}
    gained, lost = (right["a"] & ~right["b"]).sum(), (right["b"] & ~right["a"]).sum()
    found = row(compare(frame), "accuracy", "comparisons")
    assert found["difference"] == approx((gained - lost) / size)
    assert found["p_value"] == approx(stats.binomtest(gained, gained + lost).pvalue, rel=within)


def test_identical_models_do_not_differ():
    found = compare(two_models(np.random.default_rng(3), 50).with_columns(b="a")).comparisons
    assert set(found["difference"].round(12)) == {0} and set(found["p_value"]) == {1}


@pytest.mark.parametrize("paired_tests", [False, True])
def test_paired_tests_take_no_second_pass(paired_tests):
    result = compare(two_models(np.random.default_rng(3), 5_000), paired_tests=paired_tests, sizes=BINNED)
    assert (result.run["passes"], result.comparisons["p_value"].count()) == (
        1,
        result.comparisons.height * paired_tests,
    )


def test_wilson_interval():
    found = row(binary([1] * 20, [0.9] * 17 + [0.1] * 3, level=0.9), "recall")
    assert (found["ci_low"], found["ci_high"]) == approx(stats.binomtest(17, 20).proportion_ci(0.9, "wilson"))


def test_normal_distribution_in_sql():
    with shared_engine() as engine:
        for z in (0, 0.3, 1.96, 2.999, 3, 6, 30):
            assert engine.connection.sql(f"select normal_tail({z}::double)").fetchall()[0][0] == approx(
                stats.norm.sf(z), rel=1e-9, abs=0
            )
        for level in (0.5, 0.95, 0.99999):
            assert engine.connection.sql(f"select normal_quantile({level}::double)").fetchall()[0][0] == approx(
                stats.norm.isf((1 - level) / 2)
            )


@pytest.mark.parametrize("kept_negatives", [1, 0.1])
def test_intervals_cover_the_truth_95_times_in_100(kept_negatives):
    """Each slice is a fresh sample from one population, whose figures are known."""
    random, trials, share = np.random.default_rng(4), 1_000, 0.15
    size = trials * (500 if kept_negatives == 1 else 1_500)
    y = random.random(size) < share
    frame = pl.DataFrame({"y": y, "a": random.standard_normal(size) + y, "g": np.arange(size) % trials})
    frame = frame.with_columns(b=pl.col("a") + random.standard_normal(size), w=np.where(y, 1, 1 / kept_negatives))
    result = compare(frame.filter(y | (random.random(size) < kept_negatives)), by="g", weight="w", threshold=0.5)
    rate, auc = stats.norm.cdf(0.5), stats.norm.cdf(2**-0.5)
    truths = {
        ("metrics", "roc_auc"): auc,
        ("metrics", "recall"): rate,
        ("metrics", "specificity"): rate,
        ("metrics", "accuracy"): rate,
        ("metrics", "precision"): share * rate / (share * rate + (1 - share) * (1 - rate)),
        ("comparisons", "roc_auc"): auc - stats.norm.cdf(0.5),
        ("comparisons", "accuracy"): rate - stats.norm.cdf(0.5 / 2**0.5),
    }
    for (table, metric), truth in truths.items():
        rows = getattr(result, table).filter(model="a", metric=metric, slice_by="g")
        coverage = ((rows["ci_low"] <= truth) & (rows["ci_high"] >= truth)).sum() / trials
        print(table, metric, coverage)
        assert 0.93 <= coverage <= 0.97, (table, metric)
