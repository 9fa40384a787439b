"""Short series are ranked exactly from their raw scores, and the way that the input is read changes nothing."""

import numpy as np
import oracles
import polars as pl
import pytest
from evalcore.tasks.classification.ordering import in_rank_order
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from support import assert_same_results, row

import evalcore
from evalcore import spill
from evalcore.sources import reading
from evalcore.tasks.classification import batch, evaluation, portions, raw_scores, refinement

ROWS = 12_000
BINARY = {"label": "y", "models": {"m": "s"}, "by": "g"}
MULTICLASS = {"label": "class", "models": {"m": "p_{class}"}, "by": "g", "time": "day", "windows": 2}


@pytest.fixture(scope="module")
def log():
    """One slice holds a third of the rows, and ninety-nine share the rest. Half of the scores are tied."""
    random = np.random.default_rng(7)
    classes = random.integers(0, 3, ROWS)
    raw = np.exp(random.standard_normal((ROWS, 3)) + np.eye(3)[classes])
    scores = raw / raw.sum(axis=1, keepdims=True)
    scores[::2] = scores[::2].round(2)
    columns = {"y": classes == 0, "s": scores[:, 0], "class": classes, "w": random.lognormal(0, 1, ROWS)}
    keys = {"g": random.integers(-50, 100, ROWS).clip(0), "day": pl.Series(random.integers(0, 3, ROWS)).cast(pl.Date)}
    return pl.DataFrame(columns | keys | {f"p_{number}": scores[:, number] for number in range(3)})


@pytest.fixture
def exact_up_to_3000(monkeypatch):
    monkeypatch.setattr(refinement, "EXACT_UP_TO", 3_000)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1, max_size=30),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([1, 3, 5_000_000]),
    st.booleans(),
)
def test_the_packed_sort_orders_as_lexsort_does(values, dtype, most_series, is_bare):
    random = np.random.default_rng(len(values))
    scores = np.array(values, dtype)
    scores = random.choice([*scores, *np.nextafter(scores, 0)], 300).astype(dtype)
    numbers = random.choice(random.integers(0, most_series, 4), 300).astype(np.int32)
    rows = {"score": scores, "positive": random.random(300) < 0.5} | ({} if is_bare else {"row": np.arange(300)})
    ordered = in_rank_order(numbers, rows)
    found = (np.repeat(ordered.series, np.diff(ordered.edges)), *ordered.rows.values())
    expected = np.lexsort((-scores, numbers))
    assert (found[0] == numbers[expected]).all() and (found[1] == scores[expected]).all()
    assert sorted(zip(*found, strict=True)) == sorted(zip(numbers, *rows.values(), strict=True))


@pytest.mark.parametrize("weight", [None, "w"])
def test_short_slices_are_exact_beside_long_ones(exact_up_to_3000, log, weight):
    result = evalcore.evaluate(log, weight=weight, **BINARY)
    assert result.run["passes"] == 1
    for name in (0, 1, 57, 99):
        rows = log.filter(g=name)
        expected = oracles.score_metrics(*(rows[column].to_numpy() for column in ("y", "s", weight) if column))
        for metric, exact in expected.items():
            found = row(result, metric, slice=str(name))
            assert abs(found["value"] - exact) <= found["error_bound"] + 1e-12
            assert found["error_bound"] == 0 or name == 0
    assert row(result, "roc_auc", slice="0")["error_bound"] > 0


def test_a_thinned_exact_curve_has_exact_points_and_ends(log):
    curve = evalcore.evaluate(log, label="y", models={"m": "s"}).curves
    y, s = log["y"].to_numpy(), log["s"].to_numpy()
    assert 500 < curve.height < 5_000 < log["s"].n_unique()
    assert curve.select("tpr", "fpr")[[0, -1]].rows() == [(0, 0), (1, 1)]
    assert curve.select("tp", "fp").rows() == [((s[y] >= t).sum(), (s[~y] >= t).sum()) for t in curve["threshold"]]


def test_tallies_made_on_demand_equal_those_of_a_binned_run(monkeypatch, log):
    found = []
    for exact_up_to in (3_000, 0):
        monkeypatch.setattr(refinement, "EXACT_UP_TO", exact_up_to)
        tallies = evalcore.evaluate(log, weight="w", tolerance=0.1, **MULTICLASS).tallies.drop("run_id", "slice_values")
        found.append(tallies.sort("slice", "period", "class", "score_min").collect())
    assert_frame_equal(*found, rel_tol=1e-9)


@pytest.mark.parametrize("keys", [BINARY, BINARY | {"by": []}], ids=["raw", "binned"])
@pytest.mark.parametrize("guesses_raw", [False, True])
def test_a_wrong_guess_changes_nothing(exact_up_to_3000, monkeypatch, log, keys, guesses_raw):
    expected = evalcore.evaluate(log, **keys)
    monkeypatch.setattr(
        evaluation,
        "guess_reading_bins",
        lambda spec, plan, source: None if guesses_raw else list(map(refinement.first_bins, plan.models)),
    )
    assert_same_results(evalcore.evaluate(log, **keys), expected)


def test_an_input_in_the_order_of_its_slices_is_read_once(exact_up_to_3000, tmp_path, log):
    log.filter(pl.col("g") > 0).write_parquet(tmp_path, partition_by="g")
    assert evalcore.evaluate(tmp_path, **BINARY).run["passes"] == 1


@pytest.mark.parametrize("long_segment", [1, 10**9])
def test_small_slabs_on_disk_change_nothing(exact_up_to_3000, monkeypatch, log, long_segment):
    parts = [log[:5_000].cast({pl.Float64: pl.Float32}), log[5_000:]]
    expected = evalcore.evaluate(parts, weight="w", **MULTICLASS)
    monkeypatch.setattr(spill, "ARRAY_BYTES_IN_MEMORY", 10_000)
    monkeypatch.setattr(reading, "ROWS_PER_BLOCK", 1_500)
    monkeypatch.setattr(raw_scores, "LONG_SEGMENT", long_segment)
    for module in (batch, raw_scores):
        monkeypatch.setattr(module, "ROWS_PER_SLAB", 700)
    for name in ("SCORES_PER_RANKING", "SCORES_PER_BINNING", "SCORES_PER_READ"):
        monkeypatch.setattr(portions, name, 2_500)
    assert_same_results(evalcore.evaluate(parts, weight="w", **MULTICLASS), expected)


def test_many_slabs_need_few_file_descriptors(monkeypatch, log):
    resource = pytest.importorskip("resource")
    expected = evalcore.evaluate(log, weight="w", **BINARY)
    monkeypatch.setattr(spill, "ARRAY_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(raw_scores, "LONG_SEGMENT", 1)
    monkeypatch.setattr(reading, "ROWS_PER_BLOCK", 40)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        assert_same_results(evalcore.evaluate(log, weight="w", **BINARY), expected)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_the_scale_of_the_weights_changes_no_metric(log, scale):
    scaled = evalcore.evaluate(log.with_columns(pl.col("w") * scale), weight="w", **BINARY)
    assert_same_results(scaled, evalcore.evaluate(log, weight="w", **BINARY), ["metrics"])


@pytest.mark.filterwarnings("error")
def test_huge_scores_and_negative_zero_leave_no_trace():
    rows = pl.DataFrame({"y": [1, 1, 0, 0, 0], "s": [1e308, 1e308, 1e308, 1e308, -0.0]})
    result = evalcore.evaluate(rows, label="y", models={"m": "s"})
    assert result.tallies.collect().height == 2
    assert [repr(threshold) for threshold in result.curves["threshold"]] == ["inf", "1e+308", "0.0"]
