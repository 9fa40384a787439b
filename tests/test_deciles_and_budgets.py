"""Cuts by rank: deciles, and the operating points at a flag rate, a number of rows or a recall."""

import numpy as np
import oracles
import pytest
from pytest import approx
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from support import BINNED, binary, row, value
from test_accuracy_promise import sample

from evalcore.sizes import Sizes

IN_RANGES = Sizes(scores_per_sort=700, scores_per_step=500)
POINTS = {"flag_rate": [0.01, 0.3], "top": [1, 250, 10**6], "recall": [0.5, 1.0]}


@pytest.mark.parametrize(("decimals", "sizes"), [(9, None), (1, None), (9, IN_RANGES), (2, IN_RANGES)])
def test_deciles_are_those_of_sklearns_calibration_curve(decimals, sizes):
    y, s, _ = sample("ordinary", 3_001)
    s = s.astype(float).round(decimals)
    deciles = binary(y, s, sizes=sizes).deciles
    rates, means = calibration_curve(y, s, n_bins=10, strategy="quantile")
    assert deciles["positive_rate"].to_list() == approx(rates[::-1]) and deciles["mean_score"].to_list() == approx(
        means[::-1]
    )
    assert deciles["lift"].to_list() == approx(rates[::-1] / y.mean())
    assert deciles["cumulative_gain"].to_list() == approx([y[s >= low].sum() / y.sum() for low in deciles["score_low"]])


def test_deciles_see_a_fourfold_error_that_even_bins_miss():
    random = np.random.default_rng(0)
    chance = np.exp(random.normal(np.log(0.004), 0.6, 400_000))
    y, scrambled = random.random(len(chance)) < chance, np.exp(np.log(0.004) + 2 * (np.log(chance) - np.log(0.004)))
    right, wrong = binary(y, chance), binary(y, (scrambled * chance.mean() / scrambled.mean()).clip(max=0.099))
    assert value(wrong, "ece") < 2e-4 and value(wrong, "adaptive_ece") > 4 * value(right, "adaptive_ece")


@pytest.mark.parametrize("sizes", [None, IN_RANGES, BINNED], ids=["exact", "in ranges", "binned"])
@pytest.mark.parametrize(("weighted", "decimals"), [(False, 9), (True, 9), (False, 2)])
def test_budgets_and_recalls_are_met_as_a_search_of_every_threshold_meets_them(sizes, weighted, decimals):
    y, s, random = sample("ordinary", 3_000)
    s, w = s.astype(float).round(decimals), random.exponential(1, len(y)) if weighted else np.ones(len(y))
    keys = {"columns": {"w": w}, "weight": "w" if weighted else None, "tolerance": 0.01}
    result = binary(y, s, operating_points=POINTS, sizes=sizes, **keys)
    fpr, tpr, _ = sk.roc_curve(y, s, sample_weight=w, drop_intermediate=False)
    flagged = fpr * w[~y].sum() + tpr * w[y].sum()
    for point in result.operating_points.to_dicts():
        is_flagged = s >= point["threshold"]
        assert (point["tp"], point["fp"]) == approx((w[is_flagged & y].sum(), w[is_flagged & ~y].sum()))
        if point["point"] == "recall":
            best = (tpr * w[y].sum() / flagged.clip(1e-9))[tpr >= point["target"]].max()
        else:
            within = flagged <= point["target"] * (w.sum() if point["point"] == "flag_rate" else 1) + 1e-9
            best = tpr[within].max()
            assert sizes is BINNED or point["tp"] + point["fp"] == approx(flagged[within].max())
        assert -1e-12 <= best - point["value"] <= point["error_bound"] + 1e-12
        assert sizes is BINNED or point["error_bound"] == 0
    found = row(result, "adaptive_ece")
    assert abs(found["value"] - oracles.score_metrics(y, s, w)["adaptive_ece"]) <= found["error_bound"] + 1e-12
