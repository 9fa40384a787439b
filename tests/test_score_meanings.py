"""Scores and labels that mean something other than they seem to. Each refusal's remedy is followed."""

import json

import duckdb
import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, roc_auc_score
from support import binary, cells, row, value

import evalcore
from evalcore import EvalcoreError

pytestmark = pytest.mark.usefixtures("no_pictures")

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 3, 200)
LOGITS = RANDOM.normal(size=(200, 3)) + 2 * np.eye(3)[Y] + RANDOM.normal(0, 4, (200, 1))
P = softmax(LOGITS, axis=1)
IS_ONE = (Y == 1).astype(int)
NAMES = np.array(["ant", "bee", "cat"])


def evaluate(source, model, **keys):
    source = pl.DataFrame(source) if isinstance(source, dict) else source
    return evalcore.evaluate(source, **{"label": "y", "models": {"m": model}} | keys)


def columns(matrix, names=range(3)):
    return {f"p_{name}": matrix[:, number] for number, name in enumerate(names)}


def macro_auc(scores):
    return np.mean([roc_auc_score(number == Y, scores[:, number]) for number in range(3)])


def test_a_pattern_passes_over_the_predicted_label():
    log = {"y": [0, 1, 1], "pred_label": [0, 1, 0], "pred_0": [0.8, 0.3, 0.6], "pred_1": [0.2, 0.7, 0.4]}
    assert value(evaluate(log, "pred_{class}"), "accuracy") == approx(2 / 3)
    log = {"y": NAMES[Y], **columns(P, NAMES), "p_y": NAMES[P.argmax(1)]}
    assert value(evaluate(log, "p_{class}"), "accuracy") == approx(np.mean(P.argmax(1) == Y))


@pytest.mark.parametrize(("names", "stray"), [(np.arange(3), "top"), (NAMES, "entropy"), (np.arange(3), "95")])
def test_a_pattern_that_fits_another_column_is_refused(names, stray):
    log = {"y": names[Y], **columns(P, names), f"p_{stray}": 2 * P.max(1)}
    with pytest.raises(EvalcoreError, match=f"fits 'p_{stray}'.*`classes`"):
        evaluate(log, "p_{class}")
    assert value(evaluate(log, "p_{class}", classes=names), "accuracy") == approx(np.mean(P.argmax(1) == Y))


def test_a_pattern_keeps_a_class_without_rows():
    result = evaluate({"y": NAMES[Y], **columns(P, NAMES)}, "p_{class}", where="y <> 'cat'")
    assert value(result, "accuracy") == approx(np.mean((P.argmax(1) == Y)[Y != 2]))


def test_multiclass_logits_need_a_scale():
    log = pl.DataFrame({"y": Y, **columns(LOGITS)})
    models = {scale or "unsaid": {"scores": "p_{class}", "scale": scale} for scale in (None, "logits", "raw")}
    result = evalcore.evaluate(log, label="y", models=models, baseline="raw", operating_points={"f1": True})
    unsaid = row(result, "roc_auc", model="unsaid", average="macro")
    assert unsaid["value"] is None and "`scale`" in unsaid["reason"]
    assert value(result, "accuracy", model="unsaid") == approx(np.mean(P.argmax(1) == Y))
    assert set(result.curves["model"]) == set(result.operating_points["model"]) == {"logits", "raw"}
    assert not result.comparisons.filter(model="unsaid", metric="roc_auc")["p_value"].count()
    assert value(result, "roc_auc", model="logits", average="macro") == approx(macro_auc(P))
    assert value(result, "log_loss", model="logits") == approx(log_loss(Y, P))
    assert value(result, "roc_auc", model="raw", average="macro") == approx(macro_auc(LOGITS))
    assert value(result, "log_loss", model="raw") is None


def test_huge_logits_do_not_overflow():
    result = evaluate({"y": Y, "p": LOGITS + 5000}, {"scores": "p", "scale": "logits"})
    assert value(result, "log_loss") == approx(log_loss(Y, P))
    result = evaluate({"y": [0, 1], "s": [-1e308, 1e308]}, {"score": "s", "scale": "logits"})
    assert value(result, "brier") == 0


def test_float32_logits_do_not_tie_where_float32_probabilities_would():
    logits = np.float32([-300, -200, 20, 25, 30, 35])
    y = [0, 1, 0, 1, 0, 1]
    result = evaluate({"y": y, "s": logits}, {"score": "s", "scale": "logits"})
    assert value(result, "roc_auc") == approx(roc_auc_score(y, logits))


def test_the_threshold_of_logits_is_a_probability():
    logits = LOGITS[:, 1] - LOGITS[:, 0]
    log, model = {"y": IS_ONE, "s": logits}, {"score": "s", "scale": "logits"}
    result = evaluate(log, model)
    assert value(result, "accuracy") == approx(np.mean((logits >= 0) == IS_ONE))
    assert value(result, "log_loss") == approx(log_loss(IS_ONE, expit(logits)))
    for keys, advice in (({"threshold": 0}, "0.5,"), ({"operating_points": {"thresholds": [2]}}, "0.880797078,")):
        with pytest.raises(EvalcoreError, match=f"is a probability.*give {advice}"):
            evaluate(log, model, **keys)
    expected = approx(np.mean((logits >= 2) == IS_ONE))
    assert value(evaluate(log, model, threshold=0.880797078), "accuracy") == expected
    assert value(evaluate(log, model | {"scale": "raw"}, threshold=2), "accuracy") == expected


def test_raw_scores_are_no_probabilities_even_between_0_and_1():
    result = evaluate({"y": IS_ONE, "s": P[:, 1]}, {"score": "s", "scale": "raw"})
    assert value(result, "roc_auc") == approx(roc_auc_score(IS_ONE, P[:, 1]))
    assert [value(result, metric) for metric in ("log_loss", "ece", "accuracy")] == [None] * 3
    assert result.calibration.is_empty()


def test_the_cache_follows_scale_ignore_and_positive(tmp_path):
    pl.DataFrame({"y": Y, **columns(LOGITS)}).write_parquet(log := tmp_path / "log.parquet")
    for scale, scores in (("raw", LOGITS), ("logits", P)):
        result = evaluate(log, {"scores": "p_{class}", "scale": scale}, output=tmp_path / "out")
        assert value(result, "roc_auc", average="macro") == approx(macro_auc(scores))
    for ignore, positive in ((2, 0), (2, 1), (0, 1)):
        model, classes = {"scores": ["p_0", "p_1"], "scale": "raw"}, [2 - ignore, 1]
        result = evaluate(log, model, ignore=ignore, positive=positive, classes=classes, output=tmp_path / "out")
        kept = ignore != Y
        assert value(result, "roc_auc") == approx(roc_auc_score(Y[kept] == positive, LOGITS[kept, positive]))


@pytest.mark.parametrize(
    ("padding", "dtype"), [(-100, pl.Int64), (-100, pl.Float32), (-100, pl.String), (255, pl.UInt8)]
)
def test_padding_is_refused_until_it_is_ignored(padding, dtype):
    log = {"y": pl.Series([0, 1, 2, 0, 1, 2] + [padding] * 6).cast(dtype), "guess": [0, 1, 2, 0, 1, 1] * 2}
    with pytest.raises(EvalcoreError, match=rf"ignore = \[{padding}\].*`classes`"):
        evaluate(log, {"prediction": "guess"})
    result = evaluate(log, {"prediction": "guess"}, ignore=[padding])
    assert value(result, "accuracy") == approx(5 / 6)
    assert (result.run["rows_read"], result.run["rows_used"], result.run["rows_ignored"]) == (12, 6, 6)
    assert value(evaluate(log, {"prediction": "guess"}, classes=[0, 1, 2, padding]), "accuracy") == approx(5 / 12)


@pytest.mark.parametrize("y", [[0, 255, 0, 255], [3, 255, 17, 940]])
def test_255_is_a_class_in_a_mask_and_among_many(y):
    assert value(evaluate({"y": y, "guess": [y[0]] * 4}, {"prediction": "guess"}), "accuracy") == y.count(y[0]) / 4


def test_ignored_rows_may_have_invalid_scores():
    y, s = [0, -100, 1, -100, None], [0.2, None, 0.9, float("nan"), 0.5]
    result = binary(y, s, ignore=np.array([-100]))
    assert (value(result, "roc_auc"), result.run["rows_ignored"], result.run["rows_no_label"]) == (1, 2, 1)
    lists = {"y": y, "p": [[0.8, 0.2], [], [0.1, 0.9], None, [1.0]]}
    assert value(evaluate(lists, {"scores": "p"}, ignore=-100), "accuracy") == 1


@pytest.mark.parametrize("negative_and_positive", [(0, 1), (False, True), ("ham", "spam")])
def test_confidence_is_refused_until_the_scale_says_so(negative_and_positive):
    names, p = np.array(negative_and_positive), P[:, 1]
    log = {"y": names[IS_ONE], "guess": names[(p >= 0.5).astype(int)], "s": np.maximum(p, 1 - p)}
    model, keys = {"score": "s", "prediction": "guess"}, {"positive": "spam"} if "spam" in names.tolist() else {}
    with pytest.raises(EvalcoreError, match=r'scale = "confidence".*two models'):
        evaluate(log, model, **keys)
    result = evaluate(log, model | {"scale": "confidence"}, **keys)
    assert value(result, "roc_auc") == approx(roc_auc_score(IS_ONE, p))
    assert value(result, "log_loss") == approx(log_loss(IS_ONE, p))
    apart = evalcore.evaluate(pl.DataFrame(log), label="y", models={"s": "s", "guess": {"prediction": "guess"}}, **keys)
    assert value(apart, "roc_auc", model="s") == approx(roc_auc_score(IS_ONE, log["s"]))


@pytest.mark.parametrize(
    ("logged", "remedy"), [(lambda p: 100 * p, "s / 100"), (lambda p: np.log(p / (1 - p)), "1 / (1 + exp(-s))")]
)
def test_a_confidence_must_be_a_probability(logged, remedy):
    p = P[:, 1]
    log = {"y": IS_ONE, "guess": p >= 0.5, "s": logged(np.maximum(p, 1 - p))}
    model = {"score": "s", "prediction": "guess", "scale": "confidence"}
    with pytest.raises(EvalcoreError, match="no probability") as refusal:
        evaluate(log, model)
    assert remedy in str(refusal.value)
    assert value(evaluate(log, model, derive={"s": remedy}), "roc_auc") == approx(roc_auc_score(IS_ONE, p))


def test_the_confidence_of_a_model_that_never_predicts_positive_is_refused():
    log = {"y": IS_ONE, "guess": 0 * Y, "s": 1 - P[:, 1] / 2}
    with pytest.raises(EvalcoreError, match="confidence"):
        evaluate(log, {"score": "s", "prediction": "guess"})
    result = evaluate(log, {"score": "s", "prediction": "guess", "scale": "confidence"})
    assert value(result, "roc_auc") == approx(roc_auc_score(IS_ONE, P[:, 1]))


@pytest.mark.parametrize("threshold", [0.5, 0.7, np.tile([0.65, 0.75], 100)])
@pytest.mark.parametrize("p", [P[:, 1], 1 - P[:, 1], P[:, 1].round(1), 200 * P[:, 1]])
def test_honest_scores_above_one_half_are_accepted(threshold, p):
    s = 0.5 + p / 2
    result = evaluate({"y": IS_ONE, "s": s, "guess": s >= threshold}, {"score": "s", "prediction": "guess"})
    assert value(result, "roc_auc") == approx(roc_auc_score(IS_ONE, s))


TWO = np.stack([1 - P[:, 1], P[:, 1]], axis=1)


@pytest.mark.parametrize(
    ("names", "scores", "keys"),
    [
        ((0, 1), ["p_0", "p_1"], {"positive": 1}),
        ((0, 1), ["p_1", "p_0"], {"positive": 1}),
        ((0, 1), "p_{class}", {"threshold": 0.5}),
        ((0, 1), "list", {"positive": 1}),
        ((False, True), "list", {"positive": True}),
        ((1, 0), "p_{class}", {"positive": 0}),
        (("no", "yes"), ["p_no", "p_yes"], {"positive": "yes"}),
        (("no", "yes"), "list", {"positive": "yes", "classes": ["no", "yes"]}),
    ],
)
def test_two_probabilities_make_a_binary_task(names, scores, keys):
    log = pl.DataFrame({"y": np.array(names)[IS_ONE], "list": TWO, **columns(TWO, names), "one": TWO[:, 1]})
    result = evalcore.evaluate(log, label="y", models={"m": {"scores": scores}, "one": "one"}, baseline="one", **keys)
    assert result.run["task"] == "binary"
    assert value(result, "roc_auc", model="m") == approx(roc_auc_score(IS_ONE, TWO[:, 1]))
    assert value(result, "log_loss", model="m") == approx(log_loss(IS_ONE, TWO))
    assert set(result.comparisons["difference"]) == {0}


def test_two_scores_whose_classes_are_unknown_need_classes():
    log = {"y": IS_ONE, "good": TWO[:, 1], "bad": TWO[:, 0]}
    with pytest.raises(EvalcoreError, match=r"neither is the positive class '1'. Set `classes`"):
        evaluate(log, ["good", "bad"], positive=1)
    result = evaluate(log, ["good", "bad"], positive=1, classes=[1, 0])
    assert value(result, "roc_auc") == approx(roc_auc_score(IS_ONE, TWO[:, 1]))


def test_two_logits_need_a_scale():
    log = {"y": IS_ONE, "p": LOGITS[:, :2]}
    with pytest.raises(EvalcoreError, match=r'row 1, .* do not add up to 1.*"logits".*"raw"'):
        evaluate(log, {"scores": "p"}, positive=1)
    result = evaluate(log, {"scores": "p", "scale": "logits"}, positive=1)
    assert value(result, "log_loss") == approx(log_loss(IS_ONE, softmax(LOGITS[:, :2], axis=1)))
    result = evaluate(log, {"scores": "p", "scale": "raw"}, positive=1)
    assert value(result, "roc_auc") == approx(roc_auc_score(IS_ONE, LOGITS[:, 1]))


def ranked(scores, names):
    return [[{"label": names[n], "score": float(line[n])} for n in np.argsort(-line)] for line in scores]


@pytest.mark.parametrize("classes", [None, ["cat", "ant", "bee"]])
@pytest.mark.parametrize("form", ["parquet", "jsonl", "json text", "python text", "map"])
def test_a_list_of_labels_and_scores_is_read_by_label(tmp_path, form, classes):
    lists = ranked(P, NAMES.tolist())
    log = pl.DataFrame({"y": NAMES[Y], "p": lists})
    if form == "parquet":
        log.write_parquet(source := tmp_path / "log.parquet")
    elif form == "jsonl":
        log.write_ndjson(source := tmp_path / "log.jsonl")
    elif form == "map":
        query = "select y, map_from_entries(p) as p from log"
        duckdb.sql(query).write_parquet(str(source := tmp_path / "log.parquet"))
    else:
        text = pl.Series(map(json.dumps if form == "json text" else repr, lists))
        log.with_columns(p=text).write_csv(source := tmp_path / "log.csv")
    result = evaluate(source, {"scores": "p"}, classes=classes)
    assert value(result, "roc_auc", average="macro") == approx(macro_auc(P))
    assert value(result, "log_loss") == approx(log_loss(Y, P))


def test_two_labels_and_scores_in_another_letter_case_make_a_binary_task():
    log = {"y": np.array(["negative", "positive"])[IS_ONE], "p": ranked(TWO, ["NEGATIVE", "POSITIVE"])}
    result = evaluate(log, {"scores": "p"}, positive="positive")
    assert value(result, "roc_auc") == approx(roc_auc_score(IS_ONE, TWO[:, 1]))


def test_lists_whose_labels_are_not_the_true_ones_need_derive():
    log = {"y": Y, "p": ranked(P, ["LABEL_0", "LABEL_1", "LABEL_2"])}
    for keys in ({}, {"classes": [0, 1, 2]}):
        with pytest.raises(EvalcoreError, match=r"'LABEL_\d'.*`derive`"):
            evaluate(log, {"scores": "p"}, **keys)
    result = evaluate(log, {"scores": "p"}, derive={"y": "'LABEL_' || y"})
    assert value(result, "roc_auc", average="macro") == approx(macro_auc(P))


def test_a_list_that_lacks_a_class_is_refused():
    lists = ranked(P, NAMES.tolist())
    top_two = {"y": NAMES[Y], "p": [entries[:2] for entries in lists]}
    with pytest.raises(EvalcoreError, match=r"a list of 2, but there are 3 classes.*`prediction`"):
        evaluate(top_two, {"scores": "p"})
    result = evaluate(top_two, {"prediction": "top"}, derive={"top": "p[1].label"})
    assert value(result, "accuracy") == approx(np.mean(P.argmax(1) == Y))
    lists[4][0] = lists[4][1]
    with pytest.raises(EvalcoreError, match=r"row 5, .* two for another class"):
        evaluate({"y": NAMES[Y], "p": lists}, {"scores": "p"})


@pytest.mark.parametrize("step", [1, 0.5])
def test_regression_values_are_no_predictions(step):
    y = step * Y
    log = {"y": y, "guess": np.clip(y + LOGITS[:, 0] / 20, 0, 2 * step)}
    with pytest.raises(EvalcoreError, match=r"'guess' holds numbers that are no label.*Round .* `derive`"):
        evaluate(log, {"prediction": "guess"})
    result = evaluate(log, {"prediction": "guess"}, derive={"guess": f"round(guess / {step}) * {step}"})
    assert value(result, "accuracy") == approx(np.mean((log["guess"] / step).round() == Y))


def test_a_half_star_that_is_only_predicted_is_a_class():
    result = evaluate({"y": [1.0, 1.5, 2], "guess": [1.0, 1.5, 2.5]}, {"prediction": "guess"})
    assert cells(result)["2", "2.5"] == 1


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('1,,1,1,2026-01-01,"[0.5, 0.5]"', "'s' .* scores in 2 rows, the first at line 7"),
        ('1,0.5,-1,1,2026-01-01,"[0.5, 0.5]"', "'w' .* weights in 1 row, at line 7"),
        ('1,0.5,1,,2026-01-01,"[0.5, 0.5]"', "missing predictions in 1 row, at line 7"),
        ('1,0.5,1,1,,"[0.5, 0.5]"', "missing times in 1 row, at line 7"),
        ('1,0.5,1,1,2026-01-01,"[NaN, 0.5]"', "'p' .* scores in 1 row, at line 7"),
        ('1,0.5,1,1,2026-01-01,"[0.5 0.5]"', "line 7, the column 'p' must hold lists"),
    ],
)
def test_the_first_invalid_value_is_named_by_its_line(tmp_path, line, problem):
    rest = '1,2026-01-01,"[0.5, 0.5]"'
    left_out = [f",,1,{rest}", f"-100,,1,{rest}", "", f"0,,9,{rest}"]
    lines = ["y,s,w,guess,t,p", f"0,0.1,1,{rest}", *left_out, line, f"0,NaN,1,{rest}"]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    models = {"m": "s", "n": {"scores": "p", "prediction": "guess"}}
    with pytest.raises(EvalcoreError, match=problem):
        evaluate(tmp_path / "log.csv", None, models=models, weight="w", time="t", ignore=-100, where="w < 9")


def test_scale_and_ignore_on_the_command_line(tmp_path, cli):
    p = P[:, 1]
    log = pl.DataFrame({"y": IS_ONE, "z": np.log(p / (1 - p)), "sure": np.maximum(p, 1 - p), "guess": p >= 0.5})
    pl.concat([log, log.with_columns(y=pl.lit(-100, pl.Int64))]).write_csv(tmp_path / "log.csv")
    options = "--label y --ignore -100 --score z --score sure --prediction guess --scale z=logits"
    done = cli("evaluate", tmp_path / "log.csv", *options.split(), "--scale", "sure=confidence")
    assert done.stdout.count(f"{log_loss(IS_ONE, p):.4f}") == 2, done.stdout + done.stderr
    assert "fits no model" in cli("evaluate", tmp_path / "log.csv", *options.split(), "--scale", "x=raw").stderr
