"""Rows with any number of classes, against scikit-learn."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics as sk
from support import BINNED, assert_same_results, evaluate, row, value

import evalcore

KEYS = {"task": "multilabel", "models": {"m": "p_{class}"}}
NAMES = ["cat", "dog", "owl"]


def tagged(rows=600, names=NAMES):
    random = np.random.default_rng(0)
    y = random.random((rows, len(names))) < np.linspace(0.5, 0.1, len(names))
    logits = (2 * y - 1 + random.standard_normal(y.shape)).round(1)
    scores = 1 / (1 + np.exp(-logits))
    columns = {"": y, "p_": scores, "z_": logits}
    frame = pl.DataFrame(
        {prefix + name: own for prefix in columns for name, own in zip(names, columns[prefix].T, strict=True)}
    )
    days = date(2026, 1, 1) + pl.duration(days=pl.int_range(rows) % 4)
    return frame.with_columns(w=random.exponential(1, rows), day=days), y, scores


@pytest.mark.parametrize(("sizes", "classes"), [(None, 3), (BINNED, 3), (None, 70)])
def test_each_class_and_average_is_sklearns(sizes, classes):
    names = [f"c{number}" for number in range(classes)]
    frame, y, scores = tagged(names=names)
    keys = {"label": names, "weight": "w", "threshold": 0.6, "operating_points": {"thresholds": 0.3}}
    result, w = evaluate(frame, sizes=sizes, **KEYS | keys), frame["w"].to_numpy()
    oracles = {"roc_auc": sk.roc_auc_score, "average_precision": sk.average_precision_score}
    of_counts = {
        "precision": sk.precision_score,
        "recall": sk.recall_score,
        "f1": sk.f1_score,
        "jaccard": sk.jaccard_score,
    }
    for metric, oracle in (oracles | of_counts).items():
        given = scores if metric in oracles else scores >= 0.6
        for average in ("macro", "weighted", "micro"):
            assert value(result, metric, average=average) == approx(oracle(y, given, average=average, sample_weight=w))
        assert value(result, metric, class_="c1") == approx(oracle(y, given, average=None, sample_weight=w)[1])
    assert value(result, "accuracy") == approx(sk.accuracy_score(y, scores >= 0.6, sample_weight=w))
    assert value(result, "log_loss", class_="c2") == approx(
        sk.log_loss(y[:, 2], scores[:, 2], sample_weight=w), abs=1e-3
    )
    missed = result.confusion.filter(actual="c0", predicted="not c0")["count"].item()
    assert missed == (y[:, 0] & (scores[:, 0] < 0.6)).sum()
    assert result.operating_points.filter(pl.col("class") == "c1")["tp"].item() == approx(
        w[y[:, 1] & (scores[:, 1] >= 0.3)].sum()
    )


def test_every_form_of_label_and_of_score_gives_the_same(tmp_path):
    frame, y, _ = tagged()
    expected = evalcore.evaluate(frame, label=NAMES, **KEYS)
    tags = [[name for name, has in zip(NAMES, own, strict=True) if has] for own in y]
    frame = frame.with_columns(
        pl.col(NAMES).cast(pl.Int8).name.prefix("y_"), tags=pl.Series(tags), flags=y.astype(float)
    )
    frame.drop("tags", "flags").write_csv(tmp_path / "log.csv")
    for source, keys in [
        (frame, {"label": "tags"}),
        (frame, {"label": "flags"}),
        (tmp_path / "log.csv", {"label": "y_{class}"}),
        (tmp_path / "log.csv", {"label": NAMES, "models": {"m": {"scores": "z_{class}", "scale": "logits"}}}),
    ]:
        assert_same_results(evalcore.evaluate(source, **KEYS | keys), expected)


def test_models_are_compared_by_period_and_published(tmp_path):
    frame, y, scores = tagged(2_000)
    frame = frame.with_columns(
        (pl.col(f"p_{name}") / 2 + pl.col(f"p_{name}").shuffle(0) / 2).alias(f"q_{name}") for name in NAMES
    )
    keys = {
        "label": NAMES,
        "models": {"m": "p_{class}", "weak": "q_{class}"},
        "baseline": "weak",
        "time": "day",
        "windows": 3,
    }
    gate = {"metric": "roc_auc", "against": "baseline", "min": 0, "significant": True}
    result = evaluate(frame, output=tmp_path, gates=gate, sizes=BINNED, **KEYS | keys)
    assert result.passed and row(result, "f1", "comparisons", model="m", average="micro")["ci_low"] > 0
    last = np.arange(len(y)) % 4 > 0
    window = {"model": "m", "average": "macro", "period": frame["day"].cast(pl.Datetime).max(), "periods": 3}
    found = row(result, "roc_auc", **window)
    assert found["value"] == approx(sk.roc_auc_score(y[last], scores[last]), abs=found["error_bound"] + 1e-12)
    assert (result.path / "plots/m/roc.png").exists() and not (result.path / "errors.txt").exists()


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"dog": pl.lit(2)}, {}, "row 1, the label 'cat, dog, owl' must be 0 or 1"),
        ({"dog": pl.lit(None, pl.Int8)}, {}, "missing for all"),
        ({"tags": pl.lit(["cat", "eel"])}, {"label": "tags"}, "holds 'eel', but the classes are"),
        ({"tags": pl.lit("cat,dog")}, {"label": "tags"}, "string_split"),
        ({}, {"task": "classification"}, 'set task = "multilabel"'),
        ({}, {"models": {"m": "p_cat"}}, "`scores` alone"),
    ],
)
def test_labels_that_are_no_sets_of_classes_are_refused(change, keys, message):
    with pytest.raises(evalcore.EvalcoreError, match=message):
        evalcore.evaluate(tagged(20)[0].with_columns(**change), **KEYS | {"label": NAMES} | keys)
