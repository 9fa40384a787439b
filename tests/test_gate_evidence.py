"""A gate passes only on evidence: references, thin periods and slices that vanish."""

import shutil
from datetime import date, timedelta

import polars as pl
import pytest
from support import ROOT, click_log

import evalcore
from evalcore.results.store.pruning import prune

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")
GOOD, FAIR, CHANCE = [0.1, 0.2, 0.8, 0.9], [0.1, 0.8, 0.2, 0.9], [0.5] * 4  # AUC 1, 0.75 and 0.5
FLOOR = {"metric": "roc_auc", "min": 0.7}
NO_DROP = {"metric": "roc_auc", "against": "last_passed", "min": -0.1}


def rows(scores, size=4, country="US", day=1):
    frame = pl.DataFrame({"y": [0, 0, 1, 1], "s": scores})[[0, 2, 1, 3] * size].head(size)
    return frame.with_columns(country=pl.lit(country, pl.String), day=date(2026, 1, 1) + timedelta(day - 1))


def run(gates, *parts, **keys):
    keys = {"label": "y", "models": {"m": "s"}, "by": "country"} | keys
    return evalcore.evaluate(pl.concat(parts), gates=gates, **keys)


def checks(result, *columns):
    return result.gates.select(*columns, "passed").rows()


@pytest.mark.parametrize("time", [None, "day"])
@pytest.mark.parametrize(
    "between", [[], [FLOOR | {"min": 0}], [NO_DROP | {"metric": "brier", "min": -9}]], ids=["none", "lax", "other"]
)
def test_only_the_same_check_moves_the_reference(tmp_path, cli, between, time):
    keys = {"output": tmp_path, "time": time}
    assert run(NO_DROP, rows(GOOD), **keys).passed
    assert not run(NO_DROP, rows(CHANCE), **keys).passed
    assert run(between, rows(CHANCE), **keys).passed
    assert run(between, rows(CHANCE), **keys).passed
    assert cli("prune", tmp_path, "--keep", 1).returncode == 0 and len(list(tmp_path.glob("*/runs/*"))) < 4
    assert checks(run(NO_DROP, rows(CHANCE), **keys), "measured", "reference") == [(0.5, 1, False)]


def test_a_wider_limit_for_one_run_accepts_a_new_level(tmp_path):
    wide = NO_DROP | {"min": -1}
    nights = [(NO_DROP, GOOD), ([NO_DROP, wide], FAIR), (NO_DROP, FAIR), (wide, FAIR), (NO_DROP, FAIR)]
    assert [run(gates, rows(scores), output=tmp_path).passed for gates, scores in nights] == [1, 0, 0, 1, 1]


@pytest.mark.parametrize(("may_vanish", "verdict"), [(False, False), (["JP"], None), (True, None)])
def test_a_reference_outlasts_nights_without_its_slice(tmp_path, may_vanish, verdict):
    gate = NO_DROP | {"by": "country", "may_vanish": may_vanish}
    run(gate, rows(GOOD), rows(GOOD, country="JP"), output=tmp_path)
    for _ in range(2):
        gap = run(gate, rows(GOOD), output=tmp_path)
        assert set(checks(gap, "slice")) == {("JP", verdict), ("US", True)}
        assert gap.passed == gap.run["passed"] == (verdict is None)
    assert ("1 of 1 checks" if may_vanish else "1 of 2 checks") in repr(gap)
    back = run(gate, rows(GOOD), rows(CHANCE, country="JP"), output=tmp_path)
    assert checks(back, "slice", "reference") == [("JP", 1, False), ("US", 1, True)]


def test_a_reference_outlasts_a_night_without_its_model(tmp_path):
    run(NO_DROP, rows(GOOD), output=tmp_path)
    run(NO_DROP, rows(GOOD), output=tmp_path, models={"other": "s"})
    assert checks(run(NO_DROP, rows(CHANCE), output=tmp_path), "reference") == [(1, False)]


def test_a_new_gate_starts_from_an_earlier_run_and_keeps_that_reference(tmp_path):
    run([], rows(GOOD), output=tmp_path)
    for _ in range(2):
        assert checks(run(NO_DROP, rows(CHANCE), output=tmp_path), "reference") == [(1, False)]
        run([], rows(CHANCE), output=tmp_path)


def test_a_run_of_format_version_1_gives_a_period_its_reference(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "version_1", tmp_path / "results")
    query = "select arg_max(value, period) from metrics where model = 'a' and metric = 'brier' and slice_by = 'all'"
    [(stored,)] = evalcore.connect(folder).sql(query).fetchall()
    keys = {"name": "paired", "models": {"a": "s"}, "time": "day", "output": folder}
    assert run(NO_DROP | {"metric": "brier"}, rows(GOOD), **keys).gates["reference"].item() == stored


def test_a_night_reads_one_earlier_run_and_names_a_damaged_one(tmp_path):
    first, second = (run(NO_DROP, rows(GOOD), output=tmp_path).path for _ in range(2))
    (first / "gates.parquet").write_text("damaged")
    third = run(NO_DROP, rows(CHANCE), output=tmp_path).path
    (third / "gates.parquet").write_text("damaged")
    with pytest.raises(evalcore.EvalcoreError, match=f"{third.name}.*remove that folder"):
        run(NO_DROP, rows(CHANCE), output=tmp_path)
    shutil.rmtree(third)
    assert second.exists() and checks(run(NO_DROP, rows(CHANCE), output=tmp_path), "reference") == [(1, False)]


@pytest.mark.parametrize("keys", [{}, {"by": "country"}, {"min_support": 100}])
@pytest.mark.parametrize(("full", "early", "value"), [(CHANCE, GOOD, 0.5), (GOOD, CHANCE, 1)])
def test_a_thin_period_does_not_hide_the_one_before(keys, full, early, value):
    result = run(FLOOR | keys, rows(full, 5000), rows(early, 2, day=2), time="day")
    assert checks(result, pl.col("period").dt.day(), "support", "value") == [(1, 5000, value, value == 1)]


def test_a_log_that_stays_thin_fails_until_min_support_allows_it():
    log = rows(GOOD, 5000), rows(GOOD, 40, day=2), rows(GOOD, 40, day=3)
    result = run(FLOOR, *log, time="day")
    assert not result.passed and "fell from 5000 to 40, and a verdict needs 500" in repr(result)
    assert "set `min_support`" in repr(result)
    assert checks(run(FLOOR | {"min_support": 40}, *log, time="day"), pl.col("period").dt.day()) == [(3, True)]


def test_a_spike_does_not_make_ample_periods_thin():
    assert checks(run(FLOOR, rows(GOOD, 50_000), rows(CHANCE, 1000, day=2), time="day"), "value") == [(0.5, False)]


def test_an_input_that_shrinks_to_a_few_rows_fails_without_time_too(tmp_path):
    assert [run(FLOOR, rows(GOOD, size), output=tmp_path).passed for size in (5000, 2, 2, 600)] == [1, 0, 0, 1]


@pytest.mark.parametrize("country", ["JP", None])
@pytest.mark.parametrize("left", [0, 2])
@pytest.mark.parametrize("min_support", [0, 100])
def test_a_slice_that_stops_logging_fails(country, left, min_support):
    log = [rows(GOOD, 200, day=day) for day in (1, 2, 3)] + [rows(GOOD, 200, country), rows(GOOD, left, country, 3)]
    gate = FLOOR | {"by": "country", "min_support": min_support}
    result = run(gate, *log, time="day")
    assert checks(result, "slice", pl.col("period").dt.day()) == [(country, 3, False), ("US", 3, True)]
    assert f"fell from 200 to {left}" in repr(result) and "`may_vanish`" in repr(result)
    assert checks(run(gate | {"may_vanish": country or "(null)"}, *log, time="day"), "slice") == [("US", True)]


def test_slices_that_never_had_support_or_hover_around_it_have_not_vanished():
    log = [rows(GOOD, 200, day=day) for day in (1, 2)]
    log += [rows(GOOD, 99, "LI"), rows(GOOD, 104, "IS"), rows(GOOD, 96, "IS", 2)]
    assert checks(run(FLOOR | {"by": "country", "min_support": 100}, *log, time="day"), "slice") == [("US", True)]


def test_a_gate_fails_when_every_slice_that_may_vanish_has(tmp_path):
    gate = NO_DROP | {"by": "country", "may_vanish": True, "min_support": 4}
    assert [run(gate, rows(GOOD, size), output=tmp_path).passed for size in (4, 2)] == [True, False]


def test_a_detector_s_slice_that_vanishes_fails_and_keeps_its_reference(tmp_path):
    def night(cameras, shift=0):
        truth = pl.DataFrame({"image": cameras, "camera": cameras}).with_columns(
            label=pl.lit("cat"), x1=0, y1=0, x2=10, y2=10
        )
        found = truth.drop("camera").with_columns(pl.col("x1", "x2") + shift, score=0.9)
        gate = NO_DROP | {"metric": "ap", "by": "camera"}
        keys = {"box_format": "xyxy", "by": "camera", "gates": gate, "output": tmp_path}
        return checks(evalcore.evaluate_detection(found, truth=truth, **keys), "slice")

    assert night(["a", "b"]) == [("a", True), ("b", True)]
    assert night(["a"]) == [("b", False), ("a", True)]
    assert night(["a", "b"], shift=50) == [("a", False), ("b", False)]


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.Float64])
@pytest.mark.parametrize("spelling", [1, True, "1.0", "TRUE"])
def test_a_class_has_one_spelling(dtype, spelling):
    log = rows(FAIR).with_columns(pl.col("y").cast(dtype))
    assert checks(run(FLOOR | {"class": spelling}, log, positive=1), "value") == [(0.75, True)]


def test_a_reference_outlasts_a_change_in_the_label_s_type(tmp_path):
    run(NO_DROP | {"class": 1}, rows(GOOD), output=tmp_path)
    run([], rows(CHANCE), output=tmp_path)
    log = rows(CHANCE).with_columns(pl.col("y").cast(bool))
    assert checks(run(NO_DROP | {"class": True}, log, output=tmp_path), "reference") == [(1, False)]


def test_may_vanish_needs_slices():
    with pytest.raises(evalcore.EvalcoreError, match="needs `by`"):
        run(FLOOR | {"may_vanish": True}, rows(GOOD))


def test_a_backfill_whose_reference_was_pruned_does_not_pass(tmp_path):
    keys = {"label": "y", "models": {"m": "a"}, "time": "day", "output": tmp_path}
    keys["gates"] = {"metric": "roc_auc", "against": "last_passed", "min": -0.2}
    for day in (2, 3, 4):
        assert evalcore.evaluate(click_log(), as_of=f"2026-01-0{day}", **keys).passed
    prune(tmp_path, keep=1)
    assert (
        "pruned"
        in evalcore.evaluate(click_log(), as_of="2026-01-03", **keys).gates.filter(passed=False)["reason"].item()
    )
