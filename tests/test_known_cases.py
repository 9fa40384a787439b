"""Small cases with answers worked out by hand, each for a kind of fault that evaluation tools have had."""

import numpy as np
import polars as pl
import pytest
from evalcore.tasks.classification.jobs import TallyJob
from pytest import approx
from support import binary, cells, row, value

import evalcore


def hard(y, predicted, **keys):
    return evalcore.evaluate(
        pl.DataFrame({"y": y, "p": predicted}), label="y", models={"m": {"prediction": "p"}}, **keys
    )


@pytest.fixture(params=[1, 550_000], ids=["small", "binned"])
def repeated(request):
    return lambda values: np.tile(values, request.param)


def test_three_classes():
    y = ["cat"] * 3 + ["dog"] * 4 + ["fox"] * 3
    result = hard(y, ["cat", "cat", "dog", "dog", "dog", "dog", "cat", "fox", "dog", "fox"])
    matrix = [[cells(result).get((a, p), 0) for p in ("cat", "dog", "fox")] for a in ("cat", "dog", "fox")]
    assert matrix == [[2, 1, 0], [1, 3, 0], [0, 1, 2]]
    assert value(result, "accuracy") == approx(0.7)
    assert (value(result, "precision", class_="dog"), value(result, "recall", class_="dog")) == approx((0.6, 0.75))


def test_axes_are_not_swapped():
    result = hard(list("aaab"), list("abbb"))
    assert cells(result)["a", "b"] == 2
    axes = result.plots["m/confusion_matrix"].axes[0]
    assert axes.images[0].get_array().tolist() == [[1, 2], [0, 1]]
    assert (axes.get_ylabel(), axes.get_xlabel()) == ("True class", "Predicted class")


def test_always_no():
    result = hard([0] * 95 + [1] * 5, [0] * 100)
    assert (value(result, "accuracy"), value(result, "recall"), value(result, "precision")) == (0.95, 0, None)
    assert row(result, "precision")["reason"] == "no row is predicted positive"


def test_tiny_scores(repeated):
    assert value(binary(repeated([0, 0, 1, 1]), repeated([1e-5, 2e-5, 3e-5, 4e-5])), "roc_auc") == 1


def test_large_logits(repeated):
    y, s = repeated([0, 0, 1, 1]), repeated([40, 41, 42, 43])
    result = binary(y, s)
    assert value(result, "roc_auc") == 1
    assert value(result, "log_loss") is None and "not probabilities" in row(result, "log_loss")["reason"]
    assert value(result, "accuracy") is None and "threshold" in row(result, "accuracy")["reason"]
    assert result.confusion.is_empty()
    assert value(binary(y, s, threshold=42), "accuracy") == 1


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 1, 0, 2]])
def test_ties(repeated, order):
    result = binary(repeated(np.array([1, 0, 1, 0])[order]), repeated(np.array([0.7, 0.7, 0.7, 0.2])[order]))
    assert (value(result, "roc_auc"), row(result, "roc_auc")["error_bound"], result.run["passes"]) == (0.75, 0, 1)


def test_the_curve_starts_at_the_origin(repeated):
    result = binary(repeated([1, 0, 1, 0, 0]), repeated([0.9, 0.9, 0.4, 0.4, 0.1]))
    assert value(result, "roc_auc") == approx(2 / 3)
    assert result.curves.select("fpr", "tpr").rows() == [(0, 0), (1 / 3, 0.5), (2 / 3, 1), (1, 1)]


def test_aucs_are_not_averaged_over_files(repeated, tmp_path):
    for name, s in (("a", [0.1, 0.2]), ("b", [0.8, 0.9])):
        pl.DataFrame({"y": repeated([0, 1]), "s": repeated(s)}).write_parquet(tmp_path / f"{name}.parquet")
    assert value(evalcore.evaluate(tmp_path, label="y", models={"m": "s"}), "roc_auc") == 0.75


@pytest.fixture
def each_row_counts_as(monkeypatch):
    """Multiplies every tally as it leaves the reader."""
    read = TallyJob.tallies

    def multiply(factor):
        def scaled(frame):
            return frame.with_columns(pl.col("^(count|margin|weight|weight_squares)$") * int(factor))

        def tallies(job):
            for tally in read(job):
                scores = [(model, scaled(frame)) for model, frame in tally.scores]
                yield tally._replace(outcomes=scaled(tally.outcomes), scores=scores)

        monkeypatch.setattr(TallyJob, "tallies", tallies)
        monkeypatch.setattr("evalcore.tasks.classification.refinement.EXACT_UP_TO", 0)

    return multiply


def test_counts_pass_32_bits(each_row_counts_as):
    each_row_counts_as(5e8)
    half = pl.DataFrame({"y": [1, 1, 1, 1, 0, 0, 0, 0], "s": [0.9, 0.9, 0.9, 0.2, 0.3, 0.3, 0.1, 0.1]})
    result = evalcore.evaluate([half, half], label="y", models={"m": "s"})
    assert cells(result) == {("1", "1"): 3e9, ("1", "0"): 1e9, ("0", "0"): 4e9}
    assert (value(result, "roc_auc"), result.run["rows_used"]) == (14 / 16, 8e9)


def test_mcc_does_not_overflow(each_row_counts_as):
    each_row_counts_as(1e8)
    assert value(hard([1] * 5 + [0] * 5, [1, 1, 1, 1, 0, 0, 0, 0, 0, 1]), "mcc") == approx(0.6)


def test_one_class_in_a_slice(repeated):
    result = binary(
        repeated([0, 1, 0, 0]), repeated([0.2, 0.8, 0.3, 0.4]), columns={"g": repeated(list("AABB"))}, by="g"
    )
    assert (value(result, "roc_auc", slice="A"), value(result, "roc_auc", slice="B")) == (1, None)
    assert row(result, "roc_auc", slice="B")["reason"] == "no positive rows"


def test_an_absent_class():
    frame = pl.DataFrame({"y": list("aab"), "a": [0.7, 0.6, 0.2], "b": [0.2, 0.3, 0.5], "c": [0.1, 0.1, 0.3]})
    result = evalcore.evaluate(frame, label="y", models={"m": {"scores": list("abc")}})
    assert [value(result, "roc_auc", class_=name) for name in "abc"] == [1, 1, None]
    assert row(result, "roc_auc", average="macro")["reason"].endswith("undefined: c")
    assert result.plots["m/confusion_matrix"].axes[0].images[0].get_array().shape == (3, 3)


def test_weights(repeated):
    y, s, w = repeated([1, 0, 1, 0, 1]), repeated([0.9, 0.8, 0.3, 0.1, 55]), repeated([1, 10, 1, 1, 0])
    result = binary(y, s, columns={"w": w}, weight="w")
    assert (value(result, "roc_auc"), value(result, "average_precision")) == approx((6 / 11, 7 / 12))
    assert value(result, "log_loss") is not None
    assert result.run["rows_zero_weight"] == len(y) / 5


def test_nan_scores(tmp_path):
    file = tmp_path / "log.parquet"
    pl.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.9, np.nan, np.nan], "t": [0.1, 0.9, 1, 0]}).write_parquet(file)
    with pytest.raises(evalcore.EvalcoreError, match=r"'s' of .*log.parquet has null, NaN .* in 2 rows"):
        evalcore.evaluate(file, label="y", models={"m": "s"})
    result = evalcore.evaluate(file, label="y", models={"m": "s", "other": "t"}, on_invalid="skip")
    assert value(result, "roc_auc", model="m") == value(result, "roc_auc", model="other") == 1
    assert result.runs.select("rows_read", "rows_used", "rows_invalid").row(0) == (4, 2, 2)


@pytest.mark.parametrize(
    "y", [[1, None, 0, 0], [1.0, np.nan, 0.0, 0.0], ["1", " ", "0", "0"], [True, None, False, False]]
)
def test_rows_without_a_label_are_counted(y):
    result = binary(y, [0.6, None, 0.3, 0.1])
    assert (value(result, "roc_auc"), result.run["rows_used"], result.run["rows_no_label"]) == (1, 3, 1)
