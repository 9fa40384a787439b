"""Shadow models, arms, counted rows and changing columns. Each form equals the plain evaluation of the same rows."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from oracles import delong
from pytest import approx
from scipy import stats
from sklearn.metrics import roc_auc_score
from support import BINNED, assert_same_results, click_log, evaluate, of_models, row, value, write_days

from evalcore import EvalcoreError
from evalcore.sizes import Sizes

pytestmark = pytest.mark.usefixtures("no_pictures")

TABLES = ("metrics", "confusion", "curves", "calibration", "operating_points")
KEYS = {"label": "y", "by": "country", "time": "day", "windows": 2, "operating_points": {"f1": True, "thresholds": 0.3}}
SHADOW = {"score": "b", "optional": True}
BOTH_WAYS = pytest.mark.parametrize("sizes", [None, BINNED], ids=["sorted", "binned"])


def shadowed(log, share=0.3, column="b", seed=1):
    """The model scores some of the rows from the second day on, and prefers the high-scoring ones."""
    is_seen = (share * (1 + log["a"]) > pl.Series(np.random.default_rng(seed).random(log.height))) & (
        log["day"] > log["day"].min()
    )
    return log.with_columns(pl.when(is_seen).then(column))


# Shadow models


@BOTH_WAYS
def test_an_optional_model_has_its_own_rows_and_leaves_the_others_theirs(sizes):
    log, keys = shadowed(click_log()), KEYS | {"sizes": sizes, "weight": "w", "tolerance": 0.01}
    result = evaluate(log, models={"b": SHADOW, "a": "a"}, baseline="a", **keys)
    alone = evaluate(log, models={"a": "a"}, **keys)
    shared = evaluate(log.drop_nulls("b"), models={"b": "b", "a": "a"}, baseline="a", **keys)
    assert_same_results(of_models(result, "a"), alone, TABLES)
    assert_same_results(of_models(result, "b", without="coverage"), of_models(shared, "b", without="coverage"), TABLES)
    tested = ["ci_low", "ci_high", "p_value"] if sizes else []  # the buckets go by the rows' places
    assert_same_results(result, shared, ["comparisons"], ignoring=tested)
    assert row(result, "roc_auc", "comparisons")["p_value"] is not None
    assert (result.run["rows_used"], result.run["models"]) == (log.height, ["b", "a"])
    for (day, country), rows in log.group_by("day", "country"):
        found = row(result, "coverage", model="b", period=datetime(*day.timetuple()[:3]), periods=1, slice=country)
        assert (found["value"], found["support"]) == (approx(rows["b"].count() / rows.height), rows.height)


def test_an_optional_baseline_is_compared_on_the_rows_that_both_scored():
    log = shadowed(shadowed(click_log().with_columns(c=pl.col("a") * pl.col("b"))), 0.4, "c", seed=2)
    models = {"a": "a", "b": SHADOW, "c": {"score": "c", "optional": True}}
    result = evaluate(log, label="y", models=models, baseline="b")
    for model in "ac":
        shared = evaluate(log.drop_nulls(["b", model]), label="y", models={model: model, "b": "b"}, baseline="b")
        assert_same_results(of_models(result, model), shared, ["comparisons"])
        own = log.drop_nulls(model)
        assert value(result, "roc_auc", model=model) == approx(roc_auc_score(own["y"], own[model]))


@pytest.mark.parametrize(
    "model", [{"scores": "list"}, {"scores": "p_{class}", "scale": "logits"}, {"prediction": "guess"}], ids=str
)
def test_any_form_of_model_can_be_optional_and_absent_from_older_files(tmp_path, model):
    random = np.random.default_rng(0)
    scores = random.dirichlet(np.ones(3), 90)
    log = pl.DataFrame({"y": random.integers(3, size=90), "old": random.integers(3, size=90), "list": scores.tolist()})
    log = log.with_columns(guess=scores.argmax(axis=1), **{f"p_{n}": scores[:, n] for n in range(3)})
    seen = log[60:].with_columns(pl.when(pl.int_range(30) % 3 > 0).then(pl.exclude("y", "old")).name.keep())
    pl.concat([log[:60].select("y", "old")] * 50).write_parquet(tmp_path / "1.parquet", compression="uncompressed")
    seen.write_parquet(tmp_path / "2.parquet")
    log[:1].select("y", "old").write_csv(tmp_path / "3.csv")
    result = evaluate(tmp_path, label="y", models={"old": {"prediction": "old"}, "new": model | {"optional": True}})
    plain = evaluate(seen.drop_nulls(), label="y", models={"new": model})
    assert_same_results(of_models(result, "new", without="coverage"), of_models(plain, "new", without="coverage"))
    assert value(result, "coverage", model="new") == approx(20 / 3031)


def test_a_small_optional_model_in_a_large_log_is_exact_without_a_second_pass(tmp_path):
    write_days(log := shadowed(click_log(), 0.2), tmp_path / "log")
    sizes = Sizes(exact_scores=1000, short_series_rows=10, states_per_merge=2)
    keys = {"label": "y", "models": {"a": "a", "b": SHADOW}, "tolerance": 0.01, "time": "day"}
    result = evaluate(tmp_path / "log", sizes=sizes, output=tmp_path / "out", **keys)
    own = log.drop_nulls("b")
    assert value(result, "log_loss", model="b") == approx(
        value(evaluate(own, label="y", models={"b": "b"}), "log_loss")
    )
    assert [row(result, "log_loss", model=model)["error_bound"] > 0 for model in "ab"] == [True, False]
    assert result.run["passes"] == 1


def test_an_optional_models_bad_scores_are_refused_or_cost_it_alone():
    log = pl.DataFrame({"y": [0, 1, 0, 1], "a": [0.1, 0.9, 0.6, 0.4], "b": [0.2, 0.7, np.nan, np.inf]})
    keys = {"label": "y", "models": {"a": "a", "b": SHADOW}}
    with pytest.raises(EvalcoreError, match=r"'b' .* in 1 row, at row 4"):
        evaluate(log, **keys)
    result = evaluate(log, on_invalid="skip", **keys)
    assert [value(result, "roc_auc", model=model) for model in "ab"] == [0.75, 1]
    assert [value(result, "coverage", model=model) for model in "ab"] == [1, 0.5]
    with pytest.raises(EvalcoreError, match="give it optional = true"):
        evaluate(log.head(3), label="y", models={"a": "a", "b": "b"})


def test_a_gate_against_the_baseline_takes_the_rows_that_both_scored():
    log = click_log()
    log = log.with_columns(b=pl.when((pl.col("a") > 0.3) == pl.col("y")).then("a"))  # the same model, on easy rows
    gates = [{"metric": "roc_auc", "against": "baseline", "min": 0.01}, {"metric": "coverage", "min": 0.9}]
    result = evaluate(log, label="y", models={"a": "a", "b": SHADOW}, baseline="a", gates=gates, time="day")
    assert result.gates.select("model", "passed").rows() == [("b", False), ("b", False), ("a", True)]
    assert result.gates.select("value", "measured").row(0) == (approx(0), 1)


@pytest.mark.parametrize("kept", [0.05, 0])
@pytest.mark.parametrize("by", [None, "country"])
def test_rows_lost_to_skip_fail_a_gate(kept, by):
    log = click_log()
    is_lost = (pl.col("day") == pl.max("day")) & (pl.int_range(pl.len()) % 100 >= 100 * kept)
    log = log.with_columns(pl.when(~is_lost | (pl.col("country") == "US" if by else False)).then("b"))
    gate = {"metric": "roc_auc", "min": 0.5, "model": "a", "by": by}
    keys = {"label": "y", "models": {"a": "a", "b": "b"}, "time": "day", "by": "country", "on_invalid": "skip"}
    result = evaluate(log, gates=[gate, gate | {"periods": "all", "max_skipped": 0.3}], **keys)
    failed = result.gates.filter(~pl.col("passed"))
    assert failed.select("period", "slice").rows() == [(datetime(2026, 1, 4), "JP" if by else None)]
    assert "`optional`" in failed["reason"][0]
    assert [value(result, "coverage", model=model) for model in "ab"] == [1, approx(log["b"].count() / log.height)]


@pytest.mark.parametrize(
    ("bad", "keys"),
    [
        (pl.when(pl.col("id") % 2 == 0).then("b").otherwise(np.inf), {"models": {"a": "a", "b": SHADOW}}),
        (pl.when(pl.col("id") % 2 == 0).then("country"), {"models": {"m": "a"}, "model_column": "country"}),
    ],
)
def test_rows_that_an_optional_model_or_an_arm_loses_fail_its_gate(bad, keys):
    gate = {"metric": "roc_auc", "min": 0.5}
    result = evaluate(click_log().with_columns(bad), label="y", time="day", on_invalid="skip", gates=gate, **keys)
    assert dict(result.gates.select("model", "passed").rows()) in ({"a": True, "b": False}, {"JP": False, "US": False})


# Columns that come and go


def test_a_slice_is_null_in_the_files_that_lack_its_column(tmp_path):
    log = click_log()
    days = log.partition_by("day")
    for number, rows in enumerate(days):
        (rows if number == 1 else pl.concat([rows.drop("country")] * 2)).write_parquet(tmp_path / f"{number}.parquet")
    whole = pl.concat(map(pl.read_parquet, tmp_path.iterdir()), how="diagonal")
    keys = {"label": "y", "models": {"a": "a"}, "by": ["country", "low"], "derive": {"low": "lower(country)"}}
    assert_same_results(evaluate(tmp_path, **keys), evaluate(whole, **keys))
    with pytest.raises(EvalcoreError, match=r"no column 'contry' in .* and 3 more"):
        evaluate(tmp_path, label="y", models={"a": "a"}, by="contry")
    with pytest.raises(EvalcoreError, match="no column 'c'"):
        evaluate(tmp_path, label="y", models={"a": "a", "c": {"score": "c", "optional": True}})
    with pytest.raises(EvalcoreError, match="country"):  # its absence would drop rows unnoticed
        evaluate(tmp_path, where="country = 'JP'", **keys)


# Long logs and arms


def with_arms(log):
    version = np.random.default_rng(3).choice([9, 10, 11], log.height, p=[0.5, 0.4, 0.1])
    rows = log.with_columns(version=version).filter((pl.col("version") < 11) | (pl.col("day") < date(2026, 1, 3)))
    return rows.with_columns(s=pl.when(pl.col("version") == 9).then("a").otherwise("b"))


@BOTH_WAYS
def test_each_value_of_the_model_column_is_a_model(sizes):
    log, keys = with_arms(click_log()), KEYS | {"sizes": sizes, "tolerance": 0.01}
    result = evaluate(log, models={"any": "s"}, model_column="version", **keys)
    assert result.run["models"] == ["9", "10", "11"]
    for (version,), rows in log.group_by("version"):
        assert_same_results(of_models(result, str(version)), evaluate(rows, models={str(version): "s"}, **keys), TABLES)


def test_arms_are_compared_by_unpaired_tests():
    log = with_arms(click_log())
    result = evaluate(log, label="y", models={"m": "s"}, model_column="version", baseline=9)
    old, new = (log.filter(version=version) for version in (9, 10))
    difference = roc_auc_score(new["y"], new["s"]) - roc_auc_score(old["y"], old["s"])
    error = np.sqrt(sum(delong(rows["y"].to_numpy(), [rows["s"].to_numpy()])[1] for rows in (old, new)))
    found = row(result, "roc_auc", "comparisons", model="10")
    assert (found["difference"], found["baseline"]) == (approx(difference), "9")
    assert found["p_value"] == approx(2 * stats.norm.sf(abs(difference) / error))
    assert found["ci_high"] == approx(difference + stats.norm.ppf(0.975) * error)


def test_the_interval_of_two_arms_accuracies_is_newcombes():
    """56/70 against 48/80 is the first example of his paper of 1998, where method 10 gives 0.0524 to 0.3339."""
    log = pl.DataFrame({"arm": list("bbaa"), "y": 1, "guess": [1, 0, 1, 0], "n": [56, 14, 48, 32]})
    result = evaluate(
        log, label="y", models={"m": {"prediction": "guess"}}, model_column="arm", baseline="a", count="n"
    )
    found = row(result, "accuracy", "comparisons")
    assert (found["ci_low"], found["ci_high"]) == approx((0.0524, 0.3339), abs=5e-5)


def test_gates_judge_the_arms_in_service_and_those_that_they_name():
    keys = {"label": "y", "models": {"m": "s"}, "model_column": "version", "time": "day", "baseline": "9"}
    gates = [{"metric": "roc_auc", "min": 0.6}, {"metric": "roc_auc", "min": 0.6, "model": 11}]
    gates.append({"metric": "roc_auc", "against": "baseline", "min": 0.2})
    verdicts = evaluate(log := with_arms(click_log()), gates=gates, **keys).gates.select("model", "passed").rows()
    assert verdicts == [("9", True), ("10", True), ("11", False), ("10", False)]
    alone = evaluate(log.filter(version=9), gates=[gates[1], gates[2] | {"min": -1}], **keys).gates
    assert not alone["passed"].any() and "only '9'" in alone["reason"][0] and "but the baseline" in alone["reason"][1]
    with pytest.raises(EvalcoreError, match=r"baseline 'v9' has no rows.*'9', '10', '11'"):
        evaluate(log, **keys | {"baseline": "v9"})
    with pytest.raises(EvalcoreError, match="'id' has more than 200 different values"):
        evaluate(log, **keys | {"model_column": "id"})
    with pytest.raises(EvalcoreError, match="no model's name in 1 row"):
        evaluate(log.with_columns(pl.when(pl.int_range(pl.len()) > 0).then("version")), **keys)


# Counted rows


def written_out(log):
    return log.filter(pl.col("n") > 0).select(pl.all().repeat_by("n")).explode(pl.all())


@pytest.mark.parametrize(
    ("sizes", "keys"),
    [
        (None, {}),
        (None, {"weight": "w"}),
        (BINNED, {"tolerance": 0.01, "weight": "w"}),
        (Sizes(exact_scores=0, short_series_rows=500, rows_per_state=200, rows_per_batch=100, states_per_merge=2), {}),
        (Sizes(scores_per_sort=1500, scores_per_step=500), {"tolerance": 0, "time": None, "windows": None}),
    ],
)
def test_counted_rows_equal_the_rows_written_out(sizes, keys):
    log = click_log(rows=600).with_columns(n=np.random.default_rng(1).integers(0, 12, 600))
    log = log.with_columns(pl.when(pl.int_range(600) % 50 > 0).then("y"), pl.when(pl.int_range(600) % 71 > 0).then("b"))
    keys = KEYS | {"models": {"a": "a", "b": "b"}, "baseline": "a", "on_invalid": "skip", "sizes": sizes} | keys
    counted, plain = evaluate(log, count="n", **keys), evaluate(written_out(log), **keys)
    assert_same_results(counted, plain, (*TABLES, "left_out"))
    is_resampled = sizes and not sizes.exact_scores
    assert_same_results(
        counted, plain, ["comparisons"], ignoring=["ci_low", "ci_high", "p_value"] if is_resampled else []
    )
    assert counted.run["rows_read"] == log["n"].sum()


def test_counted_rows_of_many_classes():
    random = np.random.default_rng(0)
    log = pl.DataFrame({"y": random.integers(3, size=80), "p": random.dirichlet(np.ones(3), 80), "n": range(80)})
    keys = {"label": "y", "models": {"m": {"scores": "p"}}}
    assert_same_results(
        evaluate(log, count="n", **keys), evaluate(log[np.repeat(range(80), range(80))], **keys), TABLES
    )


def test_resampling_takes_counted_rows_as_independent():
    log = click_log(rows=4000).with_columns(n=np.random.default_rng(1).integers(1, 200, 4000), part=pl.col("id") % 8)
    keys = {"label": "y", "models": {"a": "a", "b": "b"}, "baseline": "a", "count": "n", "by": "part"}
    resampled, delong = (
        result.comparisons.filter(metric="roc_auc").select(
            pl.col("ci_high") - pl.col("difference") - pl.col("error_bound")
        )
        for result in (evaluate(log, sizes=BINNED, **keys), evaluate(log, **keys))
    )
    assert (resampled / delong).mean().item() == approx(1.04, abs=0.12)  # Student's t on 31 degrees is 4% wider


def test_trials_equal_their_positives_and_negatives_written_out():
    random = np.random.default_rng(2)
    log = click_log(rows=300).with_columns(shown=random.integers(0, 9, 300))
    log = log.with_columns(clicks=random.binomial(log["shown"], log["a"]))
    sides = [log.with_columns(y=1, n="clicks"), log.with_columns(y=0, n=pl.col("shown") - pl.col("clicks"))]
    keys = KEYS | {"models": {"a": "a", "b": "b"}, "baseline": "a"}
    counted = evaluate(log, trials="shown", **keys | {"label": "clicks"})
    assert_same_results(counted, evaluate(written_out(pl.concat(sides)), **keys), (*TABLES, "comparisons"))


def test_a_trillion_impressions_take_no_longer_than_their_rows():
    log = pl.DataFrame({"clicks": [10**9, 3 * 10**9], "shown": [5 * 10**11] * 2, "s": [0.002, 0.006]})
    result = evaluate(log, label="clicks", trials="shown", models={"m": "s"})
    expected = roc_auc_score([1, 1, 0, 0], [0.002, 0.006] * 2, sample_weight=[1, 3, 499, 497])
    assert (value(result, "roc_auc"), result.run["rows_used"]) == (approx(expected, abs=1e-12), 10**12)


@pytest.mark.parametrize(("column", "bad"), [("n", 1.5), ("n", -1), ("n", None), ("y", 4)])
def test_numbers_that_count_no_rows_are_refused_or_skipped(column, bad):
    log = pl.DataFrame({"y": [1.0, 1, 2], "n": [3.0, 3, 3], "s": [0.1, 0.2, 0.9]})
    log[1, column] = bad
    keys = {"label": "y", "models": {"m": "s"}, "trials": "n"}
    with pytest.raises(EvalcoreError, match=f"'{column}' .* in 1 row, at row 2"):
        evaluate(log, **keys)
    assert evaluate(log, on_invalid="skip", **keys).run["rows_used"] == 6


# Night after night


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.long
def test_incremental_equals_from_scratch_as_models_come_and_go(tmp_path, is_long):
    log = click_log(days=5).with_columns(n=pl.col("id") % 3 + 1)
    keys = KEYS | {"count": "n", "tolerance": 0.01, "operating_points": None}
    keys["sizes"] = Sizes(exact_scores=1500, short_series_rows=100, states_per_merge=2)
    if is_long:
        log, keys = with_arms(log), keys | {"models": {"m": "s"}, "model_column": "version", "baseline": "9"}
    else:
        log, keys = shadowed(log), keys | {"models": {"a": "a", "b": SHADOW}, "baseline": "a"}
    for day in (2, 3, 5):
        write_days(log.filter(pl.col("day") <= date(2026, 1, 1) + timedelta(day - 1)), tmp_path / "log")
        result = evaluate(tmp_path / "log", output=tmp_path / "out", **keys)
    assert (result.run["files_read"], result.run["files_reused"]) == (2, 3)
    assert_same_results(result, evaluate(tmp_path / "log", **keys), ("metrics", "confusion", "curves", "comparisons"))
