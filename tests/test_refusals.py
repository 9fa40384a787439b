"""Bad specs and bad input: the message names the cause, the place and the remedy, and nothing is published."""

import numpy as np
import polars as pl
import pytest

import evalcore
from evalcore import EvalcoreError

LOG = pl.DataFrame(
    {
        "y": [0, 1, 1],
        "word": ["no", "yes", "yes"],
        "three": ["a", "b", "c"],
        "cased": ["cat", "Cat", "dog"],
        "score": [0.1, 0.8, 0.7],
        "endless": [0.1, np.inf, None],
        "signed": [1, -1, 1],
        "a": 0.5,
        "b": 0.5,
        "probs": [[0.5, 0.5]] * 3,
    }
)
CASES = [
    ({"models": {"my-v2": {"scores": 3}}}, r"models\.my-v2\.scores: Input should be a valid string"),
    ({"models": {"m": "scor"}}, r"no column 'scor' in .*log.parquet. Did you mean 'score'\? Its columns are 'y'"),
    ({"weight": "w", "derive": {"w": "1e-200"}}, r"weights in 'w' add up to .* less than 1e-100. Rescale"),
    ({"models": "score"}, r'models: give each model a name, as in {"v1": "p_v1"}'),
    ({"score": "score"}, r"`score` belongs to a model"),
    ({"models": {"m": "score", "by": ["word"]}}, r"If you mean the key `by`, move it above \[models\]"),
    (
        {"label": "r", "derive": {"r": "if(signed<0,'NA',y::text)"}, "models": {"m": {"prediction": "y"}}},
        "holds 'NA'",
    ),
    ({"label": "word"}, r"positive class is ambiguous.*'word' holds 'no', 'yes'. Set `positive`"),
    ({"label": "word", "positive": "Yes"}, r"'Yes' is not in the column 'word', which holds 'no', 'yes'"),
    ({"label": "three", "positive": "a"}, r"binary, but .*'three'.* 3 labels: 'a', 'b', 'c'"),
    ({"label": "three", "models": {"m": ["a", "b"]}}, r"'three' holds the unknown labels 'c'.*are for 'a', 'b'"),
    ({"label": "word", "classes": ["no", "yess"]}, r"unknown labels 'yes'.*Did you mean 'yess'"),
    ({"classes": [0, 1, 2], "models": {"m": ["a", "b"]}}, r"Columns: 'a', 'b'. Classes: '0', '1', '2'"),
    ({"classes": ["b", "a"], "models": {"m": ["a", "b"]}}, r"same order"),
    ({"models": {"m": "p_{class}"}}, r"pattern 'p_\{class\}' must fit a column for each class"),
    ({"label": "word", "models": {"m": {"scores": "probs"}}}, r"unknown labels 'no', 'yes'.*'0', '1'. Set `classes`"),
    (
        {"classes": [0, 1, 2], "models": {"m": {"scores": "probs"}}},
        r"row 1, the model 'm' has a list of 2, but there are 3 classes",
    ),
    ({"models": {"m": "probs"}}, r"'probs' holds List.*use `scores`"),
    ({"models": {"m": {"prediction": "word"}}}, r"share no class. 'y' holds '0', '1', while 'word' holds 'no', 'yes'"),
    ({"label": "cased", "models": {"m": {"prediction": "cased"}}}, r"'Cat', 'cat' .* differ only by case"),
    ({"models": {"m": "endless"}}, r"'endless' of .*log.parquet has null, NaN or infinite scores in 2 rows.*skip"),
    ({"models": {"m": "word"}}, r"log.parquet, row 1, the column 'word' holds 'no', which is not a plain number"),
    ({"weight": "signed"}, r"'signed' .* negative or infinite weights in 1 row, at row 2\."),
    ({"where": "score > 5"}, r"no rows to evaluate in .*log.parquet: 3 did not pass `where`"),
    ({"where": "scor > 5"}, r"fails on .*log.parquet.*scor"),
    ({"where": "true) or (true"}, r"not a DuckDB expression"),
    ({"where": "true; drop table x"}, r"not a DuckDB expression"),
    ({"where": "score > (select 0)"}, r"one value from one row"),
    ({"derive": {"r": "rank() over ()"}}, r"one value from one row"),
    ({"derive": {"r": "avg(score)"}}, r"over one row"),
    ({"time": "y"}, r"'y' .* not times.*to_timestamp"),
    ({"time": "word"}, r"holds 'no', which is not an ISO time"),
    ({"tolerence": 0}, r"unknown key 'tolerence'. Did you mean 'tolerance'\?"),
    ({"models": {"m": {"score": "score", "treshold": 1}}}, r"models.m: unknown key 'treshold'. Did you mean"),
    ({"models": {"m": "score", "n": ["a", "b", "score"]}}, r"multiclass, while .* binary"),
    ({"scale": "logits"}, r"`scale` belongs to a model"),
    ({"models": {"m": {"prediction": "y", "scale": "raw"}}}, r"goes with `score` or `scores`"),
    ({"models": {"m": {"score": "score", "scale": "confidence"}}}, r"confidence in `prediction`, so give both"),
    ({"models": {"m": {"score": "score", "scale": "raw"}}, "gates": {"metric": "brier", "max": 1}}, r"has raw scores"),
    ({"positive": 1, "ignore": 1.0}, r"positive class '1' is in `ignore`"),
    ({"ignore": [0, 1]}, r"no rows to evaluate .* 3 had a label in `ignore`"),
    ({"classes": ["b", "a"], "models": {"m": ["p_a", "p_b"]}}, r"same order"),
    ({"models": {"m": {"prediction": "signed"}}}, r"'y' holds '0', '1', but 'signed' also predicts '-1'"),
    ({"label": None}, r"`label` is required"),
    ({"windows": [7]}, r"`windows` needs `time`"),
    ({"timezone": "Mars/Olympus"}, r"timezone: 'Mars/Olympus' is unknown"),
    ({"by": ["word", "word"]}, r"repeats"),
]


@pytest.mark.parametrize(("keys", "message"), CASES)
def test_message(tmp_path, keys, message):
    LOG.write_parquet(tmp_path / "log.parquet")
    keys = {"label": "y", "models": {"m": "score"}, "output": tmp_path / "out"} | keys
    with pytest.raises(EvalcoreError, match=message):
        evalcore.evaluate(tmp_path / "log.parquet", **keys)
    assert not list(tmp_path.glob("out/*/runs/*"))


def evaluate(source, **keys):
    return evalcore.evaluate(source, **{"label": "y", "models": {"m": "score"}} | keys)


def test_empty_sources(tmp_path):
    for source in (tmp_path, tmp_path / "absent.parquet", tmp_path / "*.parquet"):
        with pytest.raises(EvalcoreError, match="Found no data files at"):
            evaluate(source)
    LOG.clear().write_parquet(tmp_path / "log.parquet")
    (tmp_path / "header.csv").write_text("y,score")
    (tmp_path / "nothing.csv").touch()
    with pytest.raises(EvalcoreError, match=r"no rows to evaluate .* it is empty"):
        evaluate(tmp_path)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-20], lambda b: b[:4] + b"\xff" * 400 + b[404:]])
def test_a_corrupt_file_is_named(tmp_path, damage):
    for name in ("good", "bad"):
        LOG.write_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "bad.parquet").write_bytes(damage((tmp_path / "bad.parquet").read_bytes()))
    with pytest.raises(EvalcoreError, match=r"Cannot read .*bad.parquet.*replace it"):
        evaluate(tmp_path)


@pytest.mark.parametrize(
    "keys", [{"label": "id"}, {"by": "id"}, {"by": [["y", "id"]]}, {"models": {"m": {"prediction": "id"}}}]
)
def test_an_id_column_is_refused_by_name(keys):
    frame = pl.select(id=pl.int_range(600_000), y=1, score=0.5)
    with pytest.raises(EvalcoreError, match=r"'id' has more than [\d,]+ different values"):
        evaluate(frame, **keys)


def test_many_classes_and_slices_are_within_the_limits():
    frame = pl.select(id=pl.int_range(100_000)).with_columns(y=pl.col("id") % 10_000, even=pl.col("id") % 2)
    by_class = evaluate(frame, models={"m": {"prediction": "y"}})
    assert by_class.confusion.height == 10_000
    by_slice = evaluate(frame, label="even", models={"m": {"prediction": "even"}}, by="id")
    assert by_slice.confusion.filter(slice_by="id").height == 100_000


def test_too_many_cells_are_refused_before_the_rest_is_read(tmp_path):
    for part in range(3):
        rows = pl.select(n=pl.int_range(1_400_000) + part * 1_400_000)
        keys = {
            "y": pl.col("n") % 2,
            "score": 0.5,
            "g": pl.col("n") % 2_001,
            "day": (pl.col("n") // 2_001).cast(pl.Date),
        }
        rows.select(**keys).write_parquet(tmp_path / f"{part}.parquet")
    pl.DataFrame({"other": [1]}).write_parquet(tmp_path / "never_read.parquet")
    with pytest.raises(EvalcoreError, match=r"more than the limit of 5,000,000 combinations.*longer `period`"):
        evaluate(tmp_path, by="g", time="day", windows=7)
    assert evaluate(tmp_path / "0.parquet", by="g", time="day", period="month", where="g < 20").passed


def test_the_machines_own_zone_is_refused():
    with pytest.raises(EvalcoreError, match="'localtime' is unknown"):
        evaluate(LOG, timezone="localtime")


@pytest.mark.parametrize(
    ("keys", "message", "remedy"),
    [
        ({"time": "day", "gates": {"metric": "roc_auc", "min": 0, "periods": 2}}, "in `windows`", {"windows": [2]}),
        ({"ignore": [-100], "classes": [0, 1, -100]}, "in `classes` and in `ignore`", {"classes": [0, 1]}),
    ],
)
def test_keys_that_disagree_are_named(keys, message, remedy):
    frame = pl.DataFrame({"y": [0, 1], "s": [0.2, 0.7], "day": "2026-01-01"})
    with pytest.raises(evalcore.EvalcoreError, match=message):
        evalcore.evaluate(frame, label="y", models={"m": "s"}, **keys)
    assert evalcore.evaluate(frame, label="y", models={"m": "s"}, **keys | remedy).passed
