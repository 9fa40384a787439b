"""Short series are ranked exactly from their raw scores, and the way that the input is read changes nothing."""

from dataclasses import replace

import numpy as np
import oracles
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_results, evaluate, row

import evalcore
from evalcore.sizes import Sizes
from evalcore.tasks.classification.scoring.ordering import in_rank_order

pytestmark = pytest.mark.usefixtures("no_resampling")

ROWS = 12_000
SIZES = Sizes(exact_scores=3_000, short_series_rows=1_000)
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
def test_short_slices_are_exact_beside_long_ones(log, weight):
    result = evaluate(log, weight=weight, sizes=SIZES, **BINARY)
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


@pytest.mark.long
def test_tallies_made_on_demand_equal_the_published_ones(no_pictures, tmp_path, log):
    keys = {"weight": "w", "sizes": SIZES, **MULTICLASS}
    published = evaluate(log, output=tmp_path, **keys)
    assert_same_results(evaluate(log, **keys), published, ["tallies"])
    totals = evalcore.connect(tmp_path).sql(
        "select sum(positives + negatives) from tallies group by class, slice_by, periods"
    )
    assert totals.fetchall() == [(ROWS,)] * 12


@pytest.mark.parametrize("rows", [2_000, ROWS])
def test_a_source_of_unknown_length_changes_nothing(log, rows):
    expected = evaluate(log[:rows], sizes=SIZES, **BINARY | {"by": []})
    assert_same_results(evaluate(log[:rows].lazy(), sizes=SIZES, **BINARY | {"by": []}), expected)


def test_an_input_in_the_order_of_its_slices_is_read_once(tmp_path, log):
    log.filter(pl.col("g") > 0).write_parquet(tmp_path, partition_by="g")
    assert evaluate(tmp_path, sizes=SIZES, **BINARY).run["passes"] == 1


@pytest.mark.parametrize("cells_per_merge", [500, 10**6])
@pytest.mark.long
def test_small_states_on_disk_change_nothing(log, cells_per_merge):
    parts = [log[:5_000].cast({pl.Float64: pl.Float32}), log[5_000:]]
    small = {"rows_per_batch": 1_500, "rows_per_state": 1_500, "scores_per_step": 2_500, "series_per_round": 700}
    sizes = replace(SIZES, scratch_bytes_in_memory=10_000, cells_per_merge=cells_per_merge, **small)
    expected = evaluate(parts, weight="w", sizes=SIZES, **MULTICLASS)
    assert_same_results(evaluate(parts, weight="w", sizes=sizes, **MULTICLASS), expected)


def test_many_states_need_few_file_descriptors(log):
    resource = pytest.importorskip("resource")
    expected = evalcore.evaluate(log, weight="w", **BINARY)
    sizes = Sizes(scratch_bytes_in_memory=0, rows_per_batch=40, rows_per_state=40)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        assert_same_results(evaluate(log, weight="w", sizes=sizes, **BINARY), expected)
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


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128, pl.UInt64])
def test_slices_may_be_integers_of_any_width(dtype):
    frame = pl.DataFrame({"y": [0, 1], "s": [0.2, 0.7], "g": pl.Series([3, 2**63 + 1], dtype=dtype)})
    metrics = evaluate(frame, label="y", models={"m": "s"}, by="g").metrics
    assert metrics.filter(metric="accuracy", slice_by="g")["slice"].to_list() == ["3", str(2**63 + 1)]
