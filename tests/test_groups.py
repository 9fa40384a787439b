"""Metrics within groups, against scikit-learn and plain loops."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as sk
from support import assert_same_results, click_log, evaluate, row, value

import evalcore
from evalcore.sizes import Sizes

KS = [1, 3]


def over_all_orders(scores, is_positive, measure):
    """The mean over every order that the scores allow."""
    orders = [own for own in permutations(range(len(scores))) if (np.diff(scores[list(own)]) <= 0).all()]
    return np.mean([measure(is_positive[list(order)]) for order in orders])


def expected(rows, groups=("g",)):
    found = {name: [] for name in ("mrr", *(f"{name}_at_{k}" for name in ("ndcg", "precision", "recall") for k in KS))}
    aucs, sizes = [], []
    for group in rows.partition_by(groups):
        grades, scores = group["y"].to_numpy(), group["s"].to_numpy()
        if not (y := grades > 0).any():
            continue
        if not y.all():
            aucs.append(sk.roc_auc_score(y, scores))
            sizes.append(len(y))
        found["mrr"].append(over_all_orders(scores, y, lambda ranked: 1 / (1 + ranked.argmax())))
        for k in KS:
            hits = over_all_orders(scores, y, lambda ranked, k=k: ranked[:k].sum())
            found[f"ndcg_at_{k}"].append(sk.ndcg_score([grades], [scores], k=k) if len(y) > 1 else 1)
            found[f"precision_at_{k}"].append(hits / k)
            found[f"recall_at_{k}"].append(hits / y.sum())
    has_a_ranking = any(group.height > 1 and group["y"].sum() > 0 for group in rows.partition_by(groups))
    means = {name: np.mean(own) if has_a_ranking else None for name, own in found.items()}
    return means | {"group_auc": np.average(aucs, weights=sizes) if aucs else None}


@settings(max_examples=10)
@given(
    st.integers(0, 2**32 - 1), st.sampled_from([2, 4]), st.sampled_from([0, 6]), st.sampled_from([pl.Int64, pl.String])
)
def test_metrics_within_groups(seed, grades, decimals, id_type):
    random = np.random.default_rng(seed)
    g = random.permutation(np.repeat(np.arange(12), random.integers(1, 6, 12)))
    y = random.integers(0, grades, len(g)) * (random.random(len(g)) < 0.6)
    rows = pl.DataFrame(
        {"g": pl.Series(g).cast(id_type), "y": y, "s": (y + random.standard_normal(len(g))).round(decimals)}
    )
    rows = rows.with_columns(half=random.integers(0, 2, len(g)))
    result = evalcore.evaluate(rows, label="y", models={"m": "s"}, group="g", k=KS, by="half")
    for keys, own in [({}, rows), *(({"slice": str(half)}, rows.filter(half=half)) for half in set(rows["half"]))]:
        for name, exact in expected(own).items():
            assert value(result, name, **keys) == (exact if exact is None else approx(exact)), name
    assert value(result, "roc_auc") == approx(sk.roc_auc_score(y > 0, rows["s"]))


def test_a_group_that_spans_periods_is_whole_only_over_all_time():
    rows = click_log(days=3, rows=90).select("day", "y", s="a", g=pl.col("id") % 18)
    result = evalcore.evaluate(rows, label="y", models={"m": "s"}, group="g", k=KS, time="day", windows=2)
    assert value(result, "mrr") == approx(expected(rows)["mrr"])
    for periods, own in ((1, rows[60:]), (2, rows[30:])):
        keys = {"period": rows["day"].cast(pl.Datetime).max(), "periods": periods}
        assert value(result, "ndcg_at_3", **keys) == approx(expected(own, ("g", "day"))["ndcg_at_3"])


def test_groups_that_span_files_are_ranked_whole_in_steps_and_from_the_cache(tmp_path, no_pictures):
    rows = click_log(rows=6_000).with_columns(g=pl.col("id") % 500, y=pl.col("y") * (1 + (pl.col("id") > 5_000)))
    keys = {
        "label": "y",
        "models": {"a": "a", "b": "b", "hard": {"prediction": "guess"}},
        "group": "g",
        "k": 5,
        "by": "country",
    }
    rows, keys = rows.with_columns(guess=(pl.col("a") > 0.5).cast(pl.Int8)), keys | {"unit": "g", "baseline": "b"}
    sizes = Sizes(rows_per_state=900, scores_per_step=400, scores_per_task=3_000, scratch_bytes_in_memory=10_000)
    for number, part in enumerate(rows.iter_slices(1_000)):
        part.write_parquet(tmp_path / "log" / f"{number}.parquet", mkdir=True)
        if number >= 4:
            result = evaluate(tmp_path / "log", output=tmp_path / "out", sizes=sizes, **keys)
    assert result.run["files_read"] == 1
    assert_same_results(result, evaluate(rows.reverse(), **keys), ["metrics", "comparisons"], with_resampled=True)
    assert row(result, "ndcg_at_5", "comparisons", model="a")["ci_low"] > 0
    assert row(result, "mrr", model="hard")["reason"] == "the model has no scores"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"group": "id", "weight": "w"}, "cannot go with `weight`"),
        ({"k": 3}, "`k` needs a `group`"),
        ({"group": "id", "k": 3, "gates": {"metric": "ndcg_at_5", "min": 0}}, "need it in `k`"),
        ({"gates": {"metric": "f1", "at": {"fpr": 0.1}, "min": 0}}, "'recall' or its 'precision'"),
        ({"group": "nothing", "derive": {"nothing": "null::int"}}, "missing groups"),
    ],
)
def test_keys_that_do_not_fit_are_refused(keys, message):
    with pytest.raises(evalcore.EvalcoreError, match=message):
        evalcore.evaluate(click_log(rows=40), label="y", models={"m": "a"}, **keys)


def test_the_support_is_the_groups_that_have_something_to_rank():
    rows = pl.DataFrame({"g": [1, 1, 2, 2, 3], "id": range(5), "y": [1, 0, 0, 0, 1], "s": [0.1, 0.2, 0.3, 0.4, 0.5]})
    assert row(evalcore.evaluate(rows, label="y", models={"m": "s"}, group="g"), "mrr")["support"] == 1
    assert value(evalcore.evaluate(rows, label="y", models={"m": "s"}, group="id"), "mrr") is None
