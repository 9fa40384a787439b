"""The promise at sizes where scores are binned."""

from dataclasses import replace
from string import Template

import numpy as np
import oracles
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BINNED, assert_same_results, binary, evaluate, row

from evalcore.engine import open_duckdb, read_sql
from evalcore.tasks.classification.aggregating.bins import Bins

pytestmark = pytest.mark.usefixtures("no_resampling")

LARGE = 1_050_000
TINY_STEPS = {
    "rows_per_batch": 700,
    "rows_per_state": 1_500,
    "states_per_merge": 2,
    "series_per_round": 30,
    "series_per_query": 20,
    "scores_per_task": 6_000,
    "scores_per_step": 2_000,
    "scores_per_sort": 2_500,
    "bins_per_query": 3_000,
    "scratch_bytes_in_memory": 20_000,
}


def logistic(z):
    return 1 / (1 + np.exp(-z))


SHAPES = {
    "ordinary": lambda z, r: logistic(z - 2).astype("f4"),
    "weak model": lambda z, r: logistic(0.3 * (z + 3 * r.standard_normal(len(z)))),
    "near 1e-5": lambda z, r: logistic(z - 11.5).astype("f4"),
    "near 0.999999": lambda z, r: logistic(z + 13.8),
    "saturated": lambda z, r: logistic(25 * z),
    "logits": lambda z, r: (3 * z).astype("f4"),
    "half exactly 0": lambda z, r: np.where(z < 0, r.choice([0.0, -0.0], len(z)), logistic(z)),
    "0.5 ± 1e-5": lambda z, r: 0.5 + 3e-6 * z,
    "1000 ± 0.01": lambda z, r: 1000 + 0.003 * z,
    "a spike within a spike": lambda z, r: 7 + z * r.choice([1, 1e-6, 1e-12], len(z)),
    "below float32's range": lambda z, r: np.exp(20 * z - 400),
    "above float32's range": lambda z, r: z * 1e300,
}


def sample(shape, size, seed=0, share=0.1, separation=1.2):
    random = np.random.default_rng(seed)
    y = random.random(size) < share
    return y, SHAPES[shape](random.standard_normal(size) + separation * y, random), random


def assert_promise(result, y, s, w=None, tolerance=1e-4):
    for metric, exact in oracles.score_metrics(y, s, w).items():
        found = row(result, metric)
        if exact is None:
            assert found["value"] is None and found["reason"]
            continue
        assert abs(found["value"] - exact) <= found["error_bound"] + 1e-12, metric
        if metric not in ("ece", "adaptive_ece", "calibration_ratio", "normalized_entropy") or not tolerance:
            assert found["error_bound"] <= tolerance * (1 if metric == "roc_auc" else 10), metric


@pytest.mark.parametrize("shape", SHAPES)
def test_bound_holds_for_every_shape(shape):
    y, s, _ = sample(shape, LARGE)
    result = binary(y, s)
    assert_promise(result, y, s)
    assert result.tallies.collect().height < LARGE / 3
    points = result.curves[1 :: result.curves.height // 12]
    for threshold, tp, fp in points.select("threshold", "tp", "fp").rows():
        assert (tp, fp) == ((s[y] >= threshold).sum(), (s[~y] >= threshold).sum())


@given(st.sampled_from(list(SHAPES)), st.integers(0, 10_000), st.sampled_from([1e-2, 1e-4, 1e-6]), st.booleans())
def test_bound_holds_with_weights_and_any_tolerance(shape, seed, tolerance, weighted):
    y, s, random = sample(shape, 20_000, seed, share=[0.002, 0.1, 0.9][seed % 3], separation=seed % 4)
    w = random.lognormal(0, 2, len(y)) if weighted else None
    result = binary(y, s, columns={"w": w}, weight="w" if weighted else None, tolerance=tolerance, sizes=BINNED)
    assert_promise(result, y, s, w, tolerance)


def test_top_of_the_ranking_is_refined_for_average_precision():
    random = np.random.default_rng(0)
    y = random.random(LARGE) < 0.001
    s = np.where(y, 100 - random.exponential(0.01, LARGE), random.uniform(0, 99.98, LARGE))
    assert_promise(binary(y, s), y, s)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_takes_one_pass(shape):
    y, s, random = sample(shape, 2_200_000)
    assert binary(y, s, columns={"g": random.integers(0, 3, len(y))}, by="g").run["passes"] == 1


@pytest.mark.parametrize(("size", "keys"), [(1_000_000, {}), (LARGE, {"tolerance": 0})])
def test_exact_up_to_a_million_scores_or_when_asked(size, keys):
    y, s, _ = sample("weak model", size)
    assert_promise(binary(y, s, **keys), y, s, tolerance=0)


def test_a_filter_that_leaves_few_rows_is_exact():
    y, s, _ = sample("ordinary", 2_500_000)
    assert_promise(binary(y, s, where="s > 0.5"), y[s > 0.5], s[s > 0.5], tolerance=0)


def test_each_slice_keeps_its_own_allowance():
    y, s, random = sample("ordinary", 9_000, share=0.3)
    group = random.integers(0, 3, len(y))
    s = np.where(group == 0, 0.25 + s.astype("f8") * 1e-7, s)
    result = binary(y, s, columns={"g": group}, by="g", sizes=BINNED)
    for name in range(3):
        exact, variance = oracles.delong(y[group == name], [s[group == name]])
        found = row(result, "roc_auc", slice=str(name))
        assert abs(found["value"] - exact) <= found["error_bound"] + 1e-12
        assert found["error_bound"] <= max(1e-4, np.sqrt(variance) / 10)


def multiclass_sample(size):
    random = np.random.default_rng(0)
    y = random.integers(0, 3, size)
    raw = np.exp(random.standard_normal((size, 3)) + np.eye(3)[y])
    scores = raw / raw.sum(axis=1, keepdims=True)
    columns = {f"p_{c}": scores[:, c] for c in range(3)}
    return (pl.DataFrame({"y": y, **columns, "g": random.integers(0, 4, size), "w": random.random(size)}), y, scores)


def test_every_multiclass_number_is_within_its_bound():
    frame, y, scores = multiclass_sample(40_000)
    result = evaluate(frame, label="y", models={"m": "p_{class}"}, weight="w", sizes=BINNED)
    expected = oracles.multiclass_metrics(y, scores, frame["w"].to_numpy()) | {("coverage", None, None): 1}
    for found in result.metrics.iter_rows(named=True):
        key = found["metric"], found["class"], found["average"]
        assert abs(found["value"] - expected[key]) <= found["error_bound"] + 1e-12, key
    assert 0 < result.metrics.filter(metric="roc_auc", average="macro")["error_bound"].item() <= 1e-4
    macro = result.curves.filter(average="macro")
    assert np.trapezoid(macro["tpr"], macro["fpr"]) == pytest.approx(expected["roc_auc", None, "macro"], abs=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_order_split_and_threads_change_nothing(tmp_path, shape):
    y, s, random = sample(shape, 60_000)
    frame = pl.DataFrame({"y": y, "s": s, "g": random.integers(0, 3, len(y))})
    for number, part in enumerate(frame.sort("s").iter_slices(7_000)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    keys = {"label": "y", "models": {"m": "s"}, "by": "g"}
    in_steps = replace(BINNED, **TINY_STEPS | {"scores_per_sort": 60_000})
    assert_same_results(
        evaluate(frame, threads=1, sizes=BINNED, **keys), evaluate(tmp_path, threads=3, sizes=in_steps, **keys)
    )


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.long
def test_merging_states_on_disk_equals_one_state_in_memory(weight):
    """The second run has many states of two float types, which it merges as a tree. The first merges nothing."""
    frame = multiclass_sample(12_000)[0].with_columns(pl.col("^p_.$").cast(pl.Float32).cast(pl.Float64))
    parts = [part.cast({"p_0": pl.Float32}) if n % 3 else part for n, part in enumerate(frame.iter_slices(1_000))]
    keys = {"label": "y", "models": {"m": "p_{class}"}, "by": "g", "weight": weight}
    whole = evaluate(frame, sizes=BINNED, **keys)
    merged = evaluate(parts, sizes=replace(BINNED, **TINY_STEPS | {"scores_per_sort": 60_000}), **keys)
    assert_same_results(whole, merged, ["metrics", "confusion", "calibration", "tallies"])
    assert merged.curves.height == whole.curves.height


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_counts_at_a_threshold_are_exact_in_the_columns_own_type(dtype):
    y, s, _ = sample("ordinary", LARGE)
    s = s.astype(dtype)
    s[:1000], s[1000:2000] = 0.7, np.nextafter(np.array(0.7, dtype), np.array(0, dtype))
    confusion = binary(y, s, threshold=0.7).confusion
    assert confusion.filter(predicted="true")["count"].sum() == (s >= np.array(0.7, dtype)).sum()


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=60), st.sampled_from("fd"))
def test_each_score_lies_in_its_bin_and_coarser_bins_nest(values, dtype):
    with np.errstate(over="ignore"):
        scores = np.array([*values, *np.nextafter(values, 0), 0.0, -0.0, 0.3, 0.5, 1.0, *np.tanh(values)]).astype(dtype)
    scores = scores[np.isfinite(scores)]
    fine, coarse = (Bins(bits, (0.0, 5e-324, 0.3, 1.0)) for bits in (12, 5))
    for bins in (fine, coarse):
        numbers = bins.number(scores)
        assert ((bins.edges[numbers] <= scores) & (scores <= bins.highest(numbers))).all()
    assert (coarse.from_finer(fine, fine.number(scores)) == coarse.number(scores)).all()


@pytest.mark.parametrize("shape", ["ordinary", "weak model", "near 1e-5", "near 0.999999", "logits", "half exactly 0"])
def test_the_published_tally_is_the_one_that_the_sql_defines(shape):
    y, s, random = sample(shape, 30_000)
    s = np.append(s[8:], np.array([0, 1, 0.5, 0.25, 0.75, 2**-20, np.nextafter(np.float32(0.25), 0), 2], s.dtype))
    rows = pl.DataFrame({"y": y, "s": s, "w": random.random(len(y))})
    tally = binary(rows["y"], rows["s"], columns={"w": rows["w"]}, weight="w", sizes=BINNED, tolerance=0.01).tallies
    with open_duckdb() as connection:
        scored = rows.select("y", score=pl.col("s").cast(pl.Float64), weight="w", thresholds_reached=0)
        connection.register("scored_rows", scored)
        connection.execute(read_sql("aggregate/bins"))
        query = Template(read_sql("aggregate/tally")).substitute(cell="y", bins_per_doubling=1 << 12)
        defined = connection.sql(query).pl().sort("bin")
    edges = Bins(12).edges
    for side, label in (("positive", True), ("negative", False)):
        found, expected = tally.filter(pl.col(f"{side}s") > 0).sort("score_min").collect(), defined.filter(y=label)
        assert found["score_min"].to_list() == edges[expected["bin"]].tolist()
        assert found[f"{side}s"].to_list() == expected["row_count"].to_list()
        np.testing.assert_allclose(found[f"{side}_weight"], expected["weight"])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_external_sort_is_exact(shape, weighted):
    y, s, random = sample(shape, 12_000)
    w = random.lognormal(0, 1, len(y)) if weighted else None
    keys = {"columns": {"w": w}, "weight": "w" if weighted else None, "sizes": replace(BINNED, **TINY_STEPS)}
    assert_promise(binary(y, s, tolerance=0, **keys), y, s, w, tolerance=0)
    assert_promise(binary(y, s, **keys), y, s, w)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.long
def test_the_external_sort_agrees_with_the_sort_in_memory_in_every_view(weight):
    frame = multiclass_sample(3_000)[0].with_columns(
        day=pl.int_range(3_000).mod(3).cast(pl.Date), absent=pl.col("y") == 2
    )
    parts = [frame[:2_000], frame[2_000:].with_columns(pl.col("^p_.$").round(1).cast(pl.Float32))]
    keys = {
        "label": "y",
        "models": {"m": "p_{class}"},
        "by": "absent" if weight else "g",
        "time": "day",
        "windows": 2,
        "weight": weight,
    }
    keys["operating_points"] = {"fpr": [0.1], "f1": True, "partial_auc": 0.2}
    in_memory = evaluate(parts, **keys)
    sizes = replace(BINNED, **TINY_STEPS | {"scores_per_step": 300, "scores_per_sort": 500})
    sorted_outside = evaluate(parts, tolerance=0, sizes=sizes, **keys)
    assert_same_results(in_memory, sorted_outside, ["metrics", "confusion", "calibration", "operating_points"])


@given(st.sampled_from(list(SHAPES)), st.integers(0, 10_000), st.sampled_from([2, 5, 9]), st.booleans())
def test_every_slice_period_and_window_keeps_the_promise(shape, seed, window, weighted):
    y, s, random = sample(shape, 6_000, seed, share=[0.02, 0.4][seed % 2])
    day, g, w = (
        random.choice([*range(9), 11, 30], len(y)),
        random.geometric(0.6, len(y)),
        random.lognormal(0, 1, len(y)),
    )
    columns = {"g": g, "day": pl.Series(day).cast(pl.Date), "w": w}
    sizes = replace(BINNED, short_series_rows=200, rows_per_batch=2_000, rows_per_state=2_000, states_per_merge=2)
    result = binary(
        y, s, columns=columns, by="g", time="day", windows=window, weight="w" if weighted else None, sizes=sizes
    )
    views = result.metrics.with_columns(end=pl.col("period").dt.epoch("d")).partition_by("slice", "end", "periods")
    for rows in (views[place] for place in random.choice(len(views), 6)):
        name, end, length = rows.select("slice", "end", "periods").row(0)
        chosen = (g > 0 if name is None else g == int(name)) & (end is None or (day <= end) & (day > end - length))
        own = y[chosen], s[chosen], w[chosen] if weighted else None
        found = {metric: figures for metric, *figures in rows.select("metric", "value", "error_bound").rows()}
        assert rows["support"][0] == chosen.sum()
        for metric, exact in oracles.score_metrics(*own).items():
            if exact is None or found[metric][0] is None:  # a view's scores may all be probabilities by chance
                assert found[metric][0] is None and (exact is None or not 0 <= s.min() <= s.max() <= 1), metric
            else:
                assert abs(found[metric][0] - exact) <= found[metric][1] + 1e-12, metric
        if min(own[0].sum(), (~own[0]).sum()) > 1:
            assert found["roc_auc"][1] <= max(1e-4, np.sqrt(oracles.delong(own[0], [own[1]], own[2])[1]) / 10)


@pytest.mark.parametrize("weight", [None, "w"])
def test_sliding_windows_of_several_classes_equal_the_same_rows_alone(weight):
    frame = multiclass_sample(24_000)[0].with_columns(day=pl.int_range(24_000).mod(12).cast(pl.Date))
    keys = {"label": "y", "models": {"m": "p_{class}"}, "weight": weight, "sizes": BINNED, "time": "day"}
    has_no_reference = pl.col("metric") != "psi"
    windows = evaluate(frame, windows=6, **keys).metrics.filter(has_no_reference, periods=6)
    for end in (2, 7, 10):
        rows = frame.filter(pl.col("day").to_physical().is_between(end - 5, end)).with_columns(
            day=pl.lit(end).cast(pl.Date)
        )
        alone = evaluate(rows, **keys).metrics.filter(has_no_reference, periods=1)
        together = windows.filter(pl.col("period").dt.epoch("d") == end)
        np.testing.assert_allclose(together["value"], alone["value"], atol=1e-11)


def test_a_spike_in_one_file_is_sought_in_the_others():
    y, s, _ = sample("ordinary", 200_000)
    s[:40_000] = 0.2
    parts = list(pl.DataFrame({"y": y, "s": s}).iter_slices(50_000))
    result = evaluate(parts, label="y", models={"m": "s"}, sizes=BINNED)
    assert result.run["passes"] == 2
    assert_promise(result, y, s)
