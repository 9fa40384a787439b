from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from support import row

import evalcore
from evalcore.results.store.pruning import prune
from evalcore.spec import ClassificationSpec, parse_spec

pytestmark = pytest.mark.usefixtures("no_resampling")

TODAY = datetime.now(UTC).date()
GOOD, BAD = [0.1, 0.2, 0.8, 0.9], [0.1, 0.8, 0.2, 0.9]  # AUC 1 and 0.75
LOG = pl.DataFrame({"y": [0, 0, 1, 1], "new": GOOD, "old": BAD, "g": list("abab")})
MULTICLASS = {"models": {"old": ["old", "new"]}, "classes": [0, 1]}
RULES = {"models": {"new": "new", "old": {"prediction": "y"}}}


def judge(frame=LOG, *, keys=None, **gate):
    keys = {"label": "y", "models": {"new": "new", "old": "old"}, "baseline": "old", "by": "g"} | (keys or {})
    return evalcore.evaluate(frame, gates=[{"metric": "roc_auc"} | gate], **keys)


def verdicts(result, *columns):
    return result.gates.select(*columns or ["model"], "passed").rows()


def test_limits_on_a_value():
    assert verdicts(judge(min=0.8)) == [("old", False), ("new", True)]
    assert judge(min=0.75, max=1).passed
    assert verdicts(judge(metric="log_loss", max=0.3)) == [("old", False), ("new", True)]
    assert judge(min=0.8, model="new").run["passed"] and not judge(min=0.8).run["passed"]


def test_change_from_the_baseline():
    assert verdicts(judge(against="baseline", min=0.25), "model", "value", "reference") == [("new", 0.25, 0.75, True)]
    assert not judge(against="baseline", min=0.26).passed


def test_every_slice_with_enough_support():
    frame = pl.concat([LOG, pl.DataFrame({"y": [1], "new": [0.5], "old": [0.5], "g": ["tiny"]})])
    assert verdicts(judge(frame, model="new", by="g", min=0.9), "slice") == [("tiny", False), ("a", True), ("b", True)]
    assert judge(frame, model="new", by="g", min=0.9, min_support=2).passed


@pytest.mark.parametrize("gate", [{"by": "g", "min_support": 99}, {"class": "7"}])
def test_no_data_never_passes(gate):
    assert verdicts(judge(min=0, **gate)) == [("new", False), ("old", False)]


def test_a_null_metric_never_passes():
    result = judge(LOG.with_columns(old=pl.col("old") * 9), metric="log_loss", max=99)
    assert "not probabilities" in result.gates.filter(~pl.col("passed"))["reason"].item()
    assert not judge(LOG.with_columns(old=pl.col("old") * 9), metric="log_loss", max=99, against="baseline").passed


def test_the_error_bound_counts_against_the_model():
    random = np.random.default_rng(0)
    y = random.random(1_100_000) < 0.5
    frame = pl.DataFrame({"y": y, "new": random.random(len(y)) + y / 2, "g": 1})
    keys = {"models": {"new": "new"}, "baseline": None}
    found = row(judge(frame, keys=keys, min=0), "roc_auc")
    assert (
        "error bound" in judge(frame, keys=keys, min=found["value"] - found["error_bound"] / 2).gates["reason"].item()
    )
    assert judge(frame, keys=keys, min=found["value"] - found["error_bound"]).passed


def days(*scores, last=TODAY):
    return pl.concat(
        LOG.with_columns(new=pl.Series(s), day=last - timedelta(back)) for back, s in enumerate(reversed(scores))
    )


def test_the_latest_complete_period_is_judged():
    keys = {"time": "day", "windows": [3]}
    assert judge(days(BAD, GOOD, BAD), keys=keys, model="new", min=0.9).passed
    one_bad_day = days(GOOD, GOOD, GOOD, BAD, GOOD)
    assert verdicts(judge(one_bad_day, keys=keys, model="new", min=0.8), "value") == [(0.75, False)]
    assert all(judge(one_bad_day, keys=keys, model="new", min=0.8, periods=span).passed for span in (3, "all"))
    assert not judge(days(GOOD), keys=keys, min=0).passed
    stalled = days(GOOD, last=TODAY - timedelta(5))
    assert [judge(stalled, keys=keys, min=0, max_age=age).passed for age in (4, 5)] == [False, True]


def test_change_from_the_last_run_that_passed(tmp_path):
    def run(scores):
        frame = LOG.with_columns(new=pl.Series(scores))
        return judge(frame, keys={"output": tmp_path}, model="new", against="last_passed", min=-0.1)

    results = [run(GOOD), run(BAD)]
    prune(tmp_path, keep=1)  # which must not take the run that the gate goes by
    results += [run(BAD), run(GOOD)]
    assert [result.passed for result in results] == [True, False, False, True]
    assert results[2].gates.select("value", "reference").row(0) == (-0.25, 1)


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({}, "give `min`, `max` or both"),
        ({"min": 0, "metric": "rocauc"}, "Did you mean 'roc_auc'"),
        ({"min": 1, "max": 0}, "above `max`"),
        ({"min": 0, "model": "newer"}, "no model 'newer'"),
        ({"min": 0, "by": "h"}, "must be one of the spec's: 'g'"),
        ({"min": 0, "periods": 7}, "need `time`"),
        ({"min": 0, "against": "last_passed"}, "needs `output`"),
        ({"min": 0, "metric": "ap"}, "'ap', which is a detector's metric"),
        ({"min": 0, "average": "macro"}, "binary task has no averages"),
        ({"min": 0, "class": 0, "keys": {"positive": 1}}, "class '0', but there are metrics for '1'"),
        ({"min": 0, "class": 7, "keys": MULTICLASS}, "class '7', but there are metrics for '0', '1'"),
        ({"min": 0, "class": 1, "average": "macro", "keys": MULTICLASS}, "not both"),
        ({"min": 0, "metric": "accuracy", "average": "macro", "keys": MULTICLASS}, "of the whole matrix"),
        ({"min": 0, "metric": "mcc", "class": 1}, "of the whole matrix"),
        ({"min": 0, "metric": "roc_auc_ovo", "average": "micro", "keys": MULTICLASS}, "no micro average"),
        ({"min": 0, "keys": RULES}, "needs scores, and the model 'old' has none"),
        ({"min": 0, "model": "new", "against": "baseline", "keys": RULES}, "the model 'old' has none"),
        ({"min": 0, "against": "baseline", "keys": {"models": {"old": "old"}}}, "judges the other models"),
    ],
)
def test_a_gate_that_cannot_be_judged_is_refused(gate, message):
    with pytest.raises(evalcore.EvalcoreError, match=message):
        judge("no such folder", **gate)


def test_a_gate_is_refused_only_if_the_run_would_have_no_row_for_it():
    metrics = evalcore.evaluate(LOG, label="y", **MULTICLASS).metrics
    present = set(metrics.select("metric", "class", "average").rows())
    for metric in metrics["metric"].unique():
        for class_, average in (("1", None), (None, "macro"), (None, "weighted"), (None, "micro")):
            gate = {"metric": metric, "class": class_, "average": average, "min": 0}
            is_present = (metric, class_, average) in present
            with nullcontext() if is_present else pytest.raises(evalcore.EvalcoreError):
                parse_spec(ClassificationSpec, {"source": LOG, "label": "y", "gates": gate, **MULTICLASS})


def test_gates_that_can_be_judged_beside_those_that_cannot():
    assert judge(keys=RULES, model="new", min=1).passed
    assert judge(keys=RULES, metric="f1", min=1).passed
    assert judge(keys={"positive": True}, model="new", min=1, **{"class": 1.0}).passed


def test_the_worst_failures_come_first_and_the_rest_are_counted():
    rows = [(name, True, number >= name) for name in range(20) for number in range(20)]
    log = pl.DataFrame(rows, ["g", "y", "guess"], orient="row")
    gate = {"metric": "accuracy", "min": 0.9, "by": "g"}
    result = evalcore.evaluate(log, label="y", models={"m": {"prediction": "guess"}}, by="g", gates=[gate])
    assert result.gates["slice"].cast(int).to_list() == [*range(19, 2, -1), 0, 1, 2]
    assert "5 more failures" in repr(result)
