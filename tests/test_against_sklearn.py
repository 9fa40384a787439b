import numpy as np
import oracles
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from support import assert_same_results, binary, value

import evalcore

pytestmark = pytest.mark.usefixtures("no_resampling")
seeds = st.integers(0, 2**32 - 1)


def assert_matches(rows, expected, key):
    assert rows.filter(metric="coverage")["value"].to_list() == [1]
    found = {key(row): row for row in rows.iter_rows(named=True) if row["metric"] != "coverage"}
    assert found.keys() == expected.keys()
    for name, row in found.items():
        if expected[name] is None:
            assert row["value"] is None and row["reason"], name
        else:
            assert row["value"] == pytest.approx(expected[name], rel=1e-10, abs=1e-10), name
            assert row["error_bound"] == 0, name


def slices_of(result, group):
    yield result.metrics.filter(slice_by="all"), np.ones(len(group), bool)
    for name in np.unique(group):
        yield result.metrics.filter(slice_by="group", slice=str(name)), group == name


@given(seeds, st.integers(1, 120), st.sampled_from([1, 2, 12]), st.booleans(), st.sampled_from(["f4", "f8"]))
def test_binary_metrics(seed, size, decimals, weighted, dtype):
    random = np.random.default_rng(seed)
    y, group = random.random(size) < random.random(), random.integers(0, 2, size)
    s = np.clip(random.normal(0.4 + 0.2 * y, 0.3), 0, 1).round(decimals).astype(dtype)
    w = random.exponential(1, size) if weighted else np.ones(size)
    result = binary(y, s, columns={"w": w, "group": group}, by=["group"], weight="w" if weighted else None)
    for rows, chosen in slices_of(result, group):
        assert_matches(rows, oracles.binary_metrics(y[chosen], s[chosen], w[chosen]), lambda row: row["metric"])


def multiclass_frame(random, size, classes, present=None, tied=False):
    y = random.integers(0, present or classes, size)
    raw = random.integers(1, 4, (size, classes)) if tied else random.exponential(1, (size, classes))
    raw = raw + np.eye(classes)[y]
    scores = raw / raw.sum(axis=1, keepdims=True)
    return pl.DataFrame({"y": y, **{f"p_{c}": scores[:, c] for c in range(classes)}}), y, scores


@given(seeds, st.integers(1, 60), st.integers(2, 4), st.booleans(), st.booleans(), st.booleans())
def test_multiclass_metrics(seed, size, classes, tied, weighted, absent):
    random = np.random.default_rng(seed)
    frame, y, scores = multiclass_frame(random, size, classes, classes - absent, tied)
    w, group = random.exponential(1, size) if weighted else np.ones(size), random.integers(0, 2, size)
    result = evalcore.evaluate(
        frame.with_columns(w=w, group=group),
        label="y",
        models={"m": "p_{class}"},
        by="group",
        weight="w" if weighted else None,
    )
    for rows, chosen in slices_of(result, group):
        expected = oracles.multiclass_metrics(y[chosen], scores[chosen], w[chosen])
        assert_matches(rows, expected, lambda row: (row["metric"], row["class"], row["average"]))


@pytest.mark.parametrize("average", ["macro", "weighted"])
@pytest.mark.parametrize(("metric", "kind"), [("roc_auc", "ovr"), ("roc_auc_ovo", "ovo")])
def test_multiclass_auc_is_sklearns_own(metric, kind, average):
    frame, y, scores = multiclass_frame(np.random.default_rng(0), 300, 5)
    result = evalcore.evaluate(frame, label="y", models={"m": "p_{class}"})
    expected = sk.roc_auc_score(y, scores, multi_class=kind, average=average)
    assert value(result, metric, average=average) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("tied", [False, True])
def test_area_of_each_averaged_curve_is_that_auc(tied):
    frame, _, _ = multiclass_frame(np.random.default_rng(1), 400, 4, present=3, tied=tied)
    result = evalcore.evaluate(frame, label="y", models={"m": "p_{class}"})
    for average in ("macro", "micro"):
        curve = result.curves.filter(average=average)
        assert curve.select("fpr", "tpr").rows()[:: curve.height - 1] == [(0, 0), (1, 1)]
        assert np.trapezoid(curve["tpr"], curve["fpr"]) == pytest.approx(value(result, "roc_auc", average=average))


def test_curve_points_are_sklearns():
    random = np.random.default_rng(2)
    y, s, w = random.random(500) < 0.3, random.random(500).round(2), random.exponential(1, 500)
    curve = binary(y, s, columns={"w": w}, weight="w").curves
    fpr, tpr, thresholds = sk.roc_curve(y, s, sample_weight=w, drop_intermediate=False)
    np.testing.assert_allclose(curve.select("fpr", "tpr", "threshold"), np.c_[fpr, tpr, thresholds], atol=1e-12)
    precision, _, _ = sk.precision_recall_curve(y, s, sample_weight=w)
    np.testing.assert_allclose(curve["precision"][1:], precision[-2::-1])


def test_list_column_and_listed_columns_agree_with_a_pattern():
    frame, _, scores = multiclass_frame(np.random.default_rng(3), 200, 3)
    frame = frame.with_columns(array=scores).with_columns(list=pl.col("array").arr.to_list())
    results = [
        evalcore.evaluate(frame, label="y", classes=np.arange(3), models={"m": {"scores": columns}})
        for columns in ("p_{class}", ["p_0", "p_1", "p_2"], "array", "list")
    ]
    for other in results[1:]:
        assert_same_results(results[0], other)


def test_a_prediction_column_overrides_the_top_score():
    frame, y, _ = multiclass_frame(np.random.default_rng(4), 100, 3)
    result = evalcore.evaluate(
        frame.with_columns(guess=1), label="y", models={"m": {"scores": "p_{class}", "prediction": "guess"}}
    )
    assert value(result, "accuracy") == pytest.approx((y == 1).mean())


def test_slices_of_a_cross_stay_apart():
    columns = {"a": ["x,y", "x", None, "", "x"], "b": ["z", "y,z", "z", "z", None]}
    result = binary([1] * 5, [0.9] * 5, columns=columns, by=[["a", "b"], "a"])
    cross = result.confusion.filter(slice_by="a,b")
    assert dict(cross.select("slice", "slice_values").rows()) == {
        '"x,y",z': {"a": "x,y", "b": "z"},
        'x,"y,z"': {"a": "x", "b": "y,z"},
        ",z": {"a": None, "b": "z"},
        '"",z': {"a": "", "b": "z"},
        "x,": {"a": "x", "b": None},
    }
    assert dict(result.confusion.filter(slice_by="a").select("slice", "count").rows()) == {
        "x,y": 1,
        "x": 2,
        None: 1,
        "": 1,
    }


def test_log_loss_warns_when_scores_do_not_sum_to_one():
    frame = pl.DataFrame({"y": [0, 1, 2], "p_0": 1.0, "p_1": 1.0, "p_2": 1.0})
    assert "do not sum to 1" in repr(evalcore.evaluate(frame, label="y", models={"m": "p_{class}"}))


@pytest.mark.parametrize("tied", [False, True])
def test_top_k_accuracy_and_the_quadratic_kappa(tied):
    random = np.random.default_rng(3)
    frame, y, scores = multiclass_frame(random, 300, 5, tied=tied)
    order, w = [3, 0, 4, 1, 2], random.exponential(1, 300)
    keys = {"label": "y", "models": {"m": "p_{class}"}, "weight": "w", "k": [3, 1, 2]}
    result = evalcore.evaluate(frame.with_columns(w=w), **keys)
    for k in (1, 2, 3):
        assert value(result, f"accuracy_at_{k}") == pytest.approx(
            sk.top_k_accuracy_score(y, scores, k=k, sample_weight=w)
        )
    assert "kappa_quadratic" not in result.metrics["metric"]
    predicted = np.array(order)[scores[:, order].argmax(axis=1)]
    expected = sk.cohen_kappa_score(y, predicted, labels=order, weights="quadratic", sample_weight=w)
    assert value(evalcore.evaluate(frame.with_columns(w=w), classes=order, **keys), "kappa_quadratic") == pytest.approx(
        expected
    )
