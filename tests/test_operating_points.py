import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics as sk
from support import binary

pytestmark = pytest.mark.usefixtures("no_resampling")

POINTS = {
    "fpr": [1e-5, 0.01, 0.3],
    "precision": [0.5, 0.8],
    "f1": True,
    "youden": True,
    "costs": {"fp": 1, "fn": 7},
    "partial_auc": [1e-3, 0.2, 1],
    "thresholds": [0.1, 0.7, 2],
}


def best_values(y, s, w):
    fpr, tpr, _ = sk.roc_curve(y, s, sample_weight=w, drop_intermediate=False)
    tp, fp, positive = tpr * w[y].sum(), fpr * w[~y].sum(), w[y].sum()
    reaching = {target: tpr[1:][tp[1:] / (tp + fp)[1:] >= target - 1e-14] for target in POINTS["precision"]}
    return {
        ("f1", None): (2 * tp / (tp + fp + positive)).max(),
        ("youden", None): (tpr - fpr).max(),
        ("cost", None): (fp + 7 * (positive - tp)).min() / w.sum(),
        **{("fpr", target): tpr[fpr <= target].max() for target in POINTS["fpr"]},
        **{("precision", target): found.max() if len(found) else None for target, found in reaching.items()},
        **{
            ("partial_auc", target): sk.roc_auc_score(y, s, sample_weight=w, max_fpr=target)
            for target in POINTS["partial_auc"]
        },
    }


@pytest.mark.parametrize(
    ("size", "dtype", "decimals", "weighted"),
    [(300, "f8", 1, True), (3_000, "f4", 2, False), (2_100_000, "f8", 15, False), (1_100_000, "f4", 15, True)],
)
def test_points_are_the_best_and_their_thresholds_reproduce_them(size, dtype, decimals, weighted):
    random = np.random.default_rng(size)
    y, g = random.random(size) < 0.1, random.integers(0, 2, size)
    s = (1 / (1 + np.exp(2 - random.standard_normal(size) - 1.5 * y))).round(decimals).astype(dtype)
    w = random.integers(1, 4, size).astype(float) if weighted else np.ones(size)
    result = binary(y, s, columns={"w": w, "g": g}, by="g", weight="w" if weighted else None, operating_points=POINTS)
    for keys, rows in (({"slice_by": "all"}, g >= 0), ({"slice": "1"}, g == 1)):
        expected = best_values(y[rows], s[rows], w[rows])
        found = result.operating_points.filter(**keys).to_dicts()
        assert len(found) == len(expected) + len(POINTS["thresholds"])
        for point in found:
            if point["threshold"] is not None:
                chosen = rows & (s >= point["threshold"])
                assert (point["tp"], point["fp"]) == (w[chosen & y].sum(), w[chosen & ~y].sum())
            if point["point"] == "threshold":
                continue
            exact = expected[point["point"], point["target"]]
            if exact is None:
                assert point["value"] is None and point["reason"]
                continue
            assert point["value"] == approx(exact, abs=point["error_bound"] + 1e-12, rel=0), point
            assert point["error_bound"] <= (2e-3 if size > 1_000_000 else 1e-15), point


def test_a_point_that_cannot_be_met_says_why():
    result = binary([0, 1, 0], [0.9, 0.5, 0.1], columns={"g": list("aab")}, by="g", operating_points={"precision": 0.9})
    assert result.operating_points.select("slice", "value", "reason").rows() == [
        (None, None, "no threshold reaches this precision"),
        ("a", None, "no threshold reaches this precision"),
        ("b", None, "no positive rows"),
    ]


def test_many_thresholds():
    s = np.random.default_rng(0).random(1_100_000).astype("f4").round(6)
    thresholds = [round(0.05 * step, 2) for step in range(21)]
    points = binary(s > 0.3, s, operating_points={"thresholds": thresholds}).operating_points
    assert points.select(pl.col("tp") + pl.col("fp")).to_series().to_list() == [(s >= t).sum() for t in thresholds]
