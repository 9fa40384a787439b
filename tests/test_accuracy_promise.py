"""The promise at sizes where scores are binned."""

import numpy as np
import oracles
import polars as pl
import pytest
from evalcore.tasks.classification.bin_pile import BinPile
from evalcore.tasks.classification.bins import Bins
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_results, binary, row

import evalcore
from evalcore import spill
from evalcore.tasks.classification import batch, refinement, sorted_runs

BINNED = 1_050_000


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
        if metric != "ece":
            assert found["error_bound"] <= tolerance * (1 if metric == "roc_auc" else 10), metric


@pytest.fixture
def always_binned(monkeypatch):
    monkeypatch.setattr(refinement, "EXACT_UP_TO", 0)


@pytest.mark.parametrize("shape", SHAPES)
def test_bound_holds_for_every_shape(shape):
    y, s, _ = sample(shape, BINNED)
    result = binary(y, s)
    assert_promise(result, y, s)
    assert row(result, "roc_auc")["error_bound"] > 0
    assert result.tallies.collect().height < BINNED / 3
    points = result.curves[1 :: result.curves.height // 12]
    for threshold, tp, fp in points.select("threshold", "tp", "fp").rows():
        assert (tp, fp) == ((s[y] >= threshold).sum(), (s[~y] >= threshold).sum())


@given(st.sampled_from(list(SHAPES)), st.integers(0, 10_000), st.sampled_from([1e-2, 1e-4, 1e-6]), st.booleans())
def test_bound_holds_with_weights_and_any_tolerance(always_binned, shape, seed, tolerance, weighted):
    y, s, random = sample(shape, 20_000, seed, share=[0.002, 0.1, 0.9][seed % 3], separation=seed % 4)
    w = random.lognormal(0, 2, len(y)) if weighted else None
    result = binary(y, s, columns={"w": w}, weight="w" if weighted else None, tolerance=tolerance)
    assert_promise(result, y, s, w, tolerance)


def test_top_of_the_ranking_is_refined_for_average_precision():
    random = np.random.default_rng(0)
    y = random.random(BINNED) < 0.001
    s = np.where(y, 100 - random.exponential(0.01, BINNED), random.uniform(0, 99.98, BINNED))
    assert_promise(binary(y, s), y, s)


@pytest.mark.parametrize("shape", ["ordinary", "weak model", "near 1e-5", "logits"])
def test_usual_scores_take_one_pass(shape):
    y, s, random = sample(shape, 2_200_000)
    assert binary(y, s, columns={"g": random.integers(0, 3, len(y))}, by="g").run["passes"] == 1


@pytest.mark.parametrize(("size", "keys"), [(1_000_000, {}), (BINNED, {"tolerance": 0})])
def test_exact_up_to_a_million_scores_or_when_asked(size, keys):
    y, s, _ = sample("weak model", size)
    assert_promise(binary(y, s, **keys), y, s, tolerance=0)


def test_a_filter_that_leaves_few_rows_is_exact():
    y, s, _ = sample("ordinary", 2_500_000)
    assert_promise(binary(y, s, where="s > 0.5"), y[s > 0.5], s[s > 0.5], tolerance=0)


def test_each_slice_keeps_its_own_allowance(always_binned):
    y, s, random = sample("ordinary", 9_000, share=0.3)
    group = random.integers(0, 3, len(y))
    s = np.where(group == 0, 0.25 + s.astype("f8") * 1e-7, s)
    result = binary(y, s, columns={"g": group}, by="g")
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


def test_every_multiclass_number_is_within_its_bound(always_binned):
    frame, y, scores = multiclass_sample(40_000)
    result = evalcore.evaluate(frame, label="y", models={"m": "p_{class}"}, weight="w")
    expected = oracles.multiclass_metrics(y, scores, frame["w"].to_numpy())
    for found in result.metrics.iter_rows(named=True):
        key = found["metric"], found["class"], found["average"]
        assert abs(found["value"] - expected[key]) <= found["error_bound"] + 1e-12, key
    assert 0 < result.metrics.filter(metric="roc_auc", average="macro")["error_bound"].item() <= 1e-4
    macro = result.curves.filter(average="macro")
    assert np.trapezoid(macro["tpr"], macro["fpr"]) == pytest.approx(expected["roc_auc", None, "macro"], abs=1e-4)


@pytest.mark.parametrize("shape", ["ordinary", "0.5 ± 1e-5"])
def test_order_split_and_threads_change_nothing(always_binned, tmp_path, shape):
    y, s, random = sample(shape, 60_000)
    frame = pl.DataFrame({"y": y, "s": s, "g": random.integers(0, 3, len(y))})
    for number, part in enumerate(frame.sort("s").iter_slices(7_000)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    keys = {"label": "y", "models": {"m": "s"}, "by": "g"}
    assert_same_results(evalcore.evaluate(frame, threads=1, **keys), evalcore.evaluate(tmp_path, threads=3, **keys))


def test_spilling_to_disk_changes_nothing(always_binned, monkeypatch):
    frame, _, _ = multiclass_sample(9_000)
    parts = list(frame.iter_slices(3_000))
    keys = {"label": "y", "models": {"m": "p_{class}"}, "by": "g"}
    in_memory = evalcore.evaluate(frame, **keys)
    monkeypatch.setattr(spill, "ROWS_IN_MEMORY", 2_000)
    monkeypatch.setattr(spill, "ROWS_PER_PART", 8_000)
    monkeypatch.setattr(batch, "BYTES_PER_BATCH", 1)
    spilled = evalcore.evaluate(parts, **keys)
    assert_same_results(in_memory, spilled)
    assert spilled.tallies.collect().height == in_memory.tallies.collect().height
    assert spilled.curves.height == in_memory.curves.height


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_counts_at_a_threshold_are_exact_in_the_columns_own_type(dtype):
    y, s, _ = sample("ordinary", BINNED)
    s = s.astype(dtype)
    s[:1000], s[1000:2000] = 0.7, np.nextafter(np.array(0.7, dtype), np.array(0, dtype))
    confusion = binary(y, s, threshold=0.7).confusion
    assert confusion.filter(predicted="true")["count"].sum() == (s >= np.array(0.7, dtype)).sum()


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=60), st.integers(1, 60))
def test_bins_are_ranges_and_refined_ones_nest(values, extra_bits):
    with np.errstate(over="ignore"):
        scores = np.sort([*values, *np.nextafter(values, 0), 0.0, -0.0, 0.5, 1.0])
    coarse = Bins.cut_at([0.3])
    fine = coarse.split(scores[[0, 3]], scores[[2, -2]], np.array([extra_bits, 3]))
    finer = coarse.including(fine, spare_bits=2)
    assert finer.covers(fine) and fine.covers(coarse) and not coarse.covers(fine)
    changes = []
    for bins in (coarse, fine, finer):
        keys = list(zip(*bins.keys(scores).values(), strict=True))
        changes.append({place for place in range(1, len(keys)) if keys[place] != keys[place - 1]})
        assert len(set(keys)) == len(changes[-1]) + 1
        assert all(scores[place] > scores[place - 1] for place in changes[-1])
    assert changes[0] <= changes[1] <= changes[2]


@pytest.fixture
def small_ranges(monkeypatch):
    def shrink():
        monkeypatch.setattr(refinement, "EXACT_UP_TO", 0)
        monkeypatch.setattr(sorted_runs, "LONGEST_TIE", 64)
        monkeypatch.setattr(sorted_runs, "ROWS_PER_RUN", 2_500)
        for module in ("summaries", "exact"):
            monkeypatch.setattr(f"evalcore.tasks.classification.{module}.SCORES_PER_RANGE", 2_000)

    return shrink


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_external_sort_is_exact(small_ranges, monkeypatch, shape, weighted):
    small_ranges()
    ranges, read = [], sorted_runs.SortedRuns.read
    monkeypatch.setattr(
        sorted_runs.SortedRuns, "read", lambda runs, number: ranges.append(number) or read(runs, number)
    )
    y, s, random = sample(shape, 12_000)
    w = random.lognormal(0, 1, len(y)) if weighted else None
    result = binary(y, s, columns={"w": w}, weight="w" if weighted else None, tolerance=0)
    assert_promise(result, y, s, w, tolerance=0)
    assert ranges


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_external_sort_agrees_with_the_sort_in_memory_in_every_view(small_ranges, weight):
    frame = multiclass_sample(3_000)[0].with_columns(
        day=pl.int_range(3_000).mod(4).cast(pl.Date), absent=pl.col("y") == 2
    )
    parts = [frame[:2_000], frame[2_000:].with_columns(pl.col("^p_.$").round(1).cast(pl.Float32))]
    keys = {
        "label": "y",
        "models": {"m": "p_{class}"},
        "by": ["g", "absent"],
        "time": "day",
        "windows": 2,
        "weight": weight,
    }
    keys["operating_points"] = {"fpr": [0.1]}
    in_memory = evalcore.evaluate(parts, **keys)
    small_ranges()
    sorted_outside = evalcore.evaluate(parts, tolerance=0, **keys)
    for result in (in_memory, sorted_outside):
        result.metrics = result.metrics.drop("ci_low", "ci_high")  # their standard errors come from the bins
    assert_same_results(in_memory, sorted_outside, ["metrics", "confusion", "calibration", "operating_points"])


@pytest.mark.parametrize("weight", [None, "w"])
def test_adding_known_bins_in_place_changes_nothing(always_binned, monkeypatch, weight):
    frame = multiclass_sample(12_000)[0].with_columns(pl.col("^p_.$").round(2))
    parts = [part.cast({pl.Float64: pl.Float32}) if n != 8 else part for n, part in enumerate(frame.iter_slices(1_000))]
    keys = {"label": "y", "models": {"m": "p_{class}"}, "by": "g", "weight": weight, "threads": 1}
    by_group_by = evalcore.evaluate(parts, **keys)
    monkeypatch.setattr(spill, "ROWS_IN_MEMORY", 4_000)
    added, add = [], BinPile._add_in_place
    monkeypatch.setattr(BinPile, "_add_in_place", lambda pile, rows: added.append(rows) or add(pile, rows))
    assert_same_results(evalcore.evaluate(parts, **keys), by_group_by)
    assert len(added) > 3
