"""Small cases with answers worked out by hand, each for a kind of fault that evaluation tools have had."""

import zipfile

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import BINNED, binary, cells, evaluate, row, value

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


def test_counts_pass_32_bits(no_pictures, tmp_path):
    """The cache of a small file is edited, so that each of its rows stands for half a billion."""
    half = pl.DataFrame(
        {"y": [1, 1, 1, 1, 0, 0, 0, 0], "s": [0.9375, 0.9375, 0.9375, 0.25, 0.375, 0.375, 0.125, 0.125]}
    )
    pl.concat([half, half]).write_parquet(tmp_path / "log.parquet")
    keys = {"label": "y", "models": {"m": "s"}, "output": tmp_path / "out", "sizes": BINNED, "tolerance": 0.1}
    evaluate(tmp_path / "log.parquet", **keys)
    [path] = tmp_path.glob("out/*/.cache/*/*.state")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            frame = pl.read_ipc_stream(content) if name in ("cells", "counts/confusion") or "/count/" in name else None
            if frame is not None:
                counts = pl.col("^(rows|count|column_0)$").cast(pl.UInt64 if "/count/" in name else pl.Int64)
                content = frame.with_columns(counts * 500_000_000).write_ipc_stream(None).getvalue()
            archive.writestr(name, content)
    result = evaluate(tmp_path / "log.parquet", **keys)
    assert cells(result) == {("1", "1"): 3e9, ("1", "0"): 1e9, ("0", "0"): 4e9}
    assert (value(result, "roc_auc"), result.run["rows_used"]) == (14 / 16, 8e9)
    assert value(result, "mcc") == approx(0.6**0.5)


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


def test_a_probability_may_be_off_by_rounding(repeated):
    result = binary(repeated([0, 0, 1, 1]), repeated([-1e-17, 0.5, 0.5, 1 + 7e-16]))
    assert (value(result, "accuracy"), value(result, "log_loss")) == approx((0.75, np.log(2) / 2))


@pytest.mark.parametrize(("outliers", "words"), [([1.2, 1.7], "2 rows, as far as 1.7"), ([1.1, -3], "as far as -3")])
def test_real_outliers_are_counted_and_the_furthest_is_named(outliers, words):
    assert words in row(binary([0, 1, 1, 1], [0.1, 0.8, *outliers]), "log_loss")["reason"]


@pytest.mark.parametrize(
    ("scores", "rows"),
    [([[0.95] * 3] * 3, "3 rows"), ([[0.9, 0.5, 0.4], [0.05, 0.1, 0.05], [0.1, 0.1, 0.8]], "2 rows")],
)
def test_scores_that_do_not_sum_to_one_have_no_multiclass_loss(scores, rows):
    frame = pl.DataFrame({"y": [0, 1, 2, 0], "p": [*scores, [0.33, 0.33, 0.33]], "g": list("aaab")})
    gate = {"metric": "log_loss", "max": 9}
    result = evalcore.evaluate(frame, label="y", models={"m": {"scores": "p"}}, by="g", gates=gate)
    for metric in ("log_loss", "brier"):
        assert (value(result, metric), row(result, metric)["reason"]) == (None, f"the scores do not sum to 1 in {rows}")
    assert not result.passed
    assert value(result, "log_loss", slice="b") == approx(-np.log(0.33))


@pytest.mark.parametrize(
    ("s", "interval"),
    [([0.1, 0.2, 0.8, 0.9], (0.1581, 1)), ([0.9, 0.8, 0.2, 0.1], (0, 0.8419)), ([0.5] * 4, (0.0791, 0.9209))],
)
def test_an_auc_without_spread_still_has_an_interval(s, interval):
    """With two rows of a class, a share of 1 - sqrt(0.025) of that class is missed once in forty samples."""
    found = row(binary([0, 0, 1, 1], s), "roc_auc")
    assert (found["ci_low"], found["ci_high"]) == approx(interval, abs=1e-4)


def test_the_interval_of_a_perfect_model_narrows_with_its_rows():
    assert row(binary([0, 1] * 1_000, [0.1, 0.9] * 1_000), "roc_auc")["ci_low"] == approx(0.025**0.001)


@pytest.mark.parametrize("by", ["g", [["g", "h"]]])
def test_a_slice_column_may_drift_from_true_to_1(by):
    frames = [
        pl.DataFrame({"y": [0, 1], "s": [0.1, 0.9], "g": g, "h": 'a,"b'}) for g in ([True, False], [1, 0], [1, None])
    ]
    result = evalcore.evaluate(frames, label="y", models={"m": "s"}, by=by)
    rows = result.metrics.filter(pl.col("slice_by") != "all", metric="accuracy")
    assert {values["g"]: support for values, support in rows.select("slice_values", "support").rows()} == {
        "true": 3,
        "false": 2,
        None: 1,
    }
    assert by == "g" or {values["h"] for values in rows["slice_values"]} == {'a,"b'}


def test_a_slice_column_of_numbers_keeps_them():
    assert set(binary([0, 1], [0.1, 0.9], columns={"g": [0, 1]}, by="g").confusion["slice"]) == {None, "0", "1"}


def test_a_threshold_gives_the_same_counts_everywhere_when_types_mix(repeated):
    rows = pl.DataFrame({"y": repeated([1, 1, 0, 0]), "s": repeated([0.7, 0.9, 0.69999999, 0.1])})
    keys = {"threshold": 0.7, "operating_points": {"thresholds": [0.7]}}
    result = evalcore.evaluate([rows, rows.cast({"s": pl.Float32})], label="y", models={"m": "s"}, **keys)
    expected = (rows.height, rows.height / 4)
    assert (
        result.operating_points.select("tp", "fp").row(0)
        == (cells(result)["1", "1"], cells(result)["0", "1"])
        == expected
    )


@pytest.mark.parametrize("guess", [False, True])
def test_a_baseline_may_always_predict_the_same(guess):
    frame = pl.DataFrame({"y": [False, False, False, True], "s": [0.1, 0.2, 0.3, 0.9], "guess": guess})
    result = evalcore.evaluate(frame, label="y", models={"m": "s", "rule": {"prediction": "guess"}}, baseline="rule")
    found = row(result, "accuracy", "comparisons")
    assert (found["difference"], found["p_value"]) == approx((0.75, 0.25) if guess else (0.25, 1))
