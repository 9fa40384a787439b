"""Predictions that are in memory, as scikit-learn and others give them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, log_loss, recall_score, roc_auc_score
from support import value

import evalcore
from evalcore import EvalcoreError
from evalcore.spec import ClassificationSpec, DetectionSpec
from evalcore.spec.keywords import ClassifierKeys, DetectorKeys

pytestmark = pytest.mark.usefixtures("no_resampling")

X, Y = load_iris(return_X_y=True)
NAMES = np.array(["virginica", "setosa", "versicolor"])  # not in their sorted order
PROBA = LogisticRegression().fit(X[:, :2], Y).predict_proba(X[:, :2])
AUC = roc_auc_score(Y, PROBA, multi_class="ovr")


@pytest.mark.parametrize(
    ("label", "scores"),
    [
        (Y, PROBA),
        (Y.tolist(), PROBA.tolist()),
        (pd.Series(Y, index=range(500, 650)), pd.DataFrame(PROBA)),
        (pl.Series(Y + 1), PROBA.astype(np.float32)),
        (Y.astype(float)[:, None], np.asfortranarray(PROBA)),
        (np.eye(3)[Y], PROBA),
        (NAMES[Y], PROBA[:, NAMES.argsort()]),
        (pd.Series(NAMES[Y], dtype="category"), pd.DataFrame(PROBA, columns=NAMES)),
        (pd.get_dummies(NAMES[Y]), pl.DataFrame(PROBA, list(map(str, NAMES)))),
    ],
)
def test_predict_proba_as_it_comes(label, scores):
    result = evalcore.evaluate(label=label, models={"m": scores})
    assert value(result, "roc_auc", average="macro") == approx(AUC)
    assert value(result, "accuracy") == approx(accuracy_score(Y, PROBA.argmax(axis=1)))


def test_a_dict_of_arrays_and_an_array_beside_a_frame():
    results = [
        evalcore.evaluate({"y": Y, "p": PROBA}, label="y", models={"m": {"scores": "p"}}),
        evalcore.evaluate({"y": list(Y), "p": PROBA}, label="y", models={"m": "p"}),
        evalcore.evaluate(pd.DataFrame({"y": Y, "m": 0}), label="y", models={"m": PROBA}),
    ]
    assert [value(result, "log_loss") for result in results] == approx([log_loss(Y, PROBA)] * 3)


@pytest.mark.parametrize("labels", [[0, 1], [False, True], ["ham", "spam"], [1, 2]])
def test_two_columns_are_a_binary_task(labels):
    y, p = np.array(labels)[(Y == 1).astype(int)], PROBA[:, 1]
    models = {"both": np.c_[1 - p, p], "one": p, "hard": np.array(labels)[(p > 0.5).astype(int)]}
    result = evalcore.evaluate(label=y, models=models, weight=X[:, 0])
    assert result.run["task"] == "binary"
    for model in ("both", "one"):
        assert value(result, "roc_auc", model=model) == approx(roc_auc_score(Y == 1, p, sample_weight=X[:, 0]))
    assert value(result, "recall", model="hard") == approx(recall_score(Y == 1, p > 0.5, sample_weight=X[:, 0]))


def test_whole_numbers_are_predictions_unless_there_are_many_for_two_classes():
    guesses, ratings = PROBA.argmax(axis=1).astype(float), (900 * PROBA[:, 1]).astype(int)
    assert value(evalcore.evaluate(label=Y, models=guesses), "accuracy") == approx(accuracy_score(Y, guesses))
    assert value(evalcore.evaluate(label=Y == 1, models=ratings), "roc_auc") == approx(roc_auc_score(Y == 1, ratings))


def test_a_class_without_rows_keeps_its_column():
    result = evalcore.evaluate(label=Y[:100], models=PROBA[:100])
    assert value(result, "accuracy") == approx(accuracy_score(Y[:100], PROBA[:100].argmax(axis=1)))


@pytest.mark.parametrize(
    "keys",
    [
        {"label": NAMES[Y]},
        {"source": pd.DataFrame({"y": NAMES[Y]}), "label": "y"},
        {"label": pd.get_dummies(NAMES[Y])[NAMES], "classes": sorted(NAMES)},
        {"label": pd.get_dummies(NAMES[Y])[NAMES], "classes": sorted(NAMES), "task": "multilabel"},
        {"label": [[name] for name in NAMES[Y].tolist()], "task": "multilabel"},
    ],
)
def test_a_frames_own_order_of_columns_does_not_reach_other_matrices(keys):
    models = {"frame": pd.DataFrame(PROBA, columns=NAMES), "sorted": PROBA[:, NAMES.argsort()]}
    result = evalcore.evaluate(models=models, **keys)
    assert [value(result, "roc_auc", model=name, average="macro") for name in models] == approx([AUC] * 2)


@pytest.mark.parametrize("kind", [list, pd.Series, lambda values: np.array(values, object)])
def test_nan_among_words_is_no_label(kind):
    result = evalcore.evaluate(label=kind(["a", "b", np.nan]), models=["a", "b", "a"])
    assert (result.run["classes"], result.run["rows_no_label"]) == (["a", "b"], 1)


def test_multilabel_matrices():
    y = np.c_[Y == 0, Y > 0, X[:, 2] > 4]
    by_output = [np.c_[1 - column, column] for column in PROBA.T]
    for scores in (PROBA, by_output, PROBA >= 0.5):
        result = evalcore.evaluate(label=y, models={"m": scores}, task="multilabel")
        assert value(result, "f1", average="macro") == approx(f1_score(y, PROBA >= 0.5, average="macro"))


def test_slices_as_arrays():
    is_long = X[:, 0] > 6
    result = evalcore.evaluate(label=Y, models=PROBA, by={"long": is_long})
    found = result.metrics.filter(metric="accuracy", slice_by="long", slice="true")["value"].item()
    assert found == approx(accuracy_score(Y[is_long], PROBA[is_long].argmax(axis=1)))


@pytest.mark.parametrize("names", [NAMES, dict(enumerate(NAMES.tolist()))])
def test_display_names_reach_the_tables_and_gates_take_either_name(names):
    gates = [{"metric": "recall", "class": own, "min": 0.1} for own in (1, "setosa")]
    result = evalcore.evaluate(label=Y, models=PROBA, class_names=names, gates=gates)
    assert result.run["classes"] == list(NAMES) and set(result.confusion["actual"]) == set(NAMES)
    assert result.gates["value"].to_list() == approx([recall_score(Y == 1, PROBA.argmax(axis=1) == 1)] * 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"label": Y[1:]}, "has 150 rows, and 'label' has 149"),
        ({"label": Y[50:], "models": PROBA[50:]}, "from 0 or from 1"),
        ({"label": Y // 2, "models": Y}, "Say what they are"),
        ({"models": {"a": PROBA, "b": PROBA[:, :2]}}, "have 2, 3 columns"),
        ({"label": np.ones((150, 3))}, "not one-hot"),
        ({"models": {"m": np.ones((150, 3, 3))}}, r"shape is \(150, 3, 3\)"),
        ({"models": {"m": [[0.5, 0.5], [1.0]] * 75}}, "one row of equal length"),
        ({"label": pd.Series(Y), "models": pd.DataFrame(PROBA)[::-1]}, "in another order"),
        ({"label": NAMES[Y], "models": pd.DataFrame(PROBA, columns="p_" + NAMES)}, "in the same order"),
        ({"label": Y + 1, "models": Y + 1, "class_names": NAMES}, "must give different names"),
        ({"class_names": ["a", "a", "b"]}, "must give different names"),
        ({"source": "log.parquet"}, "cannot be lined up"),
        ({"source": PROBA}, "by their role"),
        ({"threshold": PROBA}, "threshold"),
        ({"classes": PROBA}, "classes"),
        ({"positive": Y}, "positive"),
        ({"score": PROBA}, "belongs to a model"),
    ],
)
def test_a_mistake_is_explained_without_printing_an_array(keys, message):
    with pytest.raises(EvalcoreError, match=message) as refusal:
        evalcore.evaluate(**{"label": Y, "models": {"m": PROBA}} | keys)
    assert len(str(refusal.value)) < 600


@pytest.mark.parametrize(("keywords", "spec"), [(ClassifierKeys, ClassificationSpec), (DetectorKeys, DetectionSpec)])
def test_editors_know_every_key(keywords, spec):
    assert keywords.__optional_keys__ == spec.model_fields.keys() - {"source"}
