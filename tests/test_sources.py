"""Typed sources: frames, lakes and files whose types drift."""

import gzip
import re
import sys
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import support
from support import assert_same_results, binary, cells, value

import evalcore
from evalcore.sizes import Sizes
from evalcore.sources import source as source_module

pytestmark = pytest.mark.usefixtures("no_resampling")

LOG = pl.DataFrame({"y": [0, 1, 0, 1, 1, 0], "s": [0.125, 0.75, 0.5, 0.25, 1.0, 0.0], "g": list("aabbab")})


def evaluate(source, **keys):
    return support.evaluate(source, **{"label": "y", "models": {"m": "s"}, "by": "g"} | keys)


def write(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.write_parquet(path)


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.lazy,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_pandas,
        lambda frame: frame.to_pandas().set_index("g").assign(notes=[object()] * 6),
        lambda frame: frame.to_pandas().astype({"g": "category", "y": "Int64"}),
        lambda frame: frame.to_pandas().assign(y=pd.Series([0, "1", 0.0, 1, "1", "0"], dtype=object)),
        lambda frame: duckdb.from_arrow(frame.to_arrow()),
        lambda frame: [frame[:2], frame[2:].lazy()],
        lambda frame: frame.cast({"s": pl.Float16, "y": pl.UInt8, "g": pl.Enum(["b", "a", "unused"])}),
        lambda frame: frame.cast({"s": pl.Decimal(6, 3), "y": pl.Decimal(6, 3), "g": pl.Categorical}),
    ],
)
def test_frames(convert):
    assert_same_results(evaluate(convert(LOG)), evaluate(LOG))


def test_a_decimal_on_the_threshold_is_positive():
    assert cells(binary([1, 0], [Decimal("0.70"), Decimal("0.69")], threshold=0.7)) == {("1", "1"): 1, ("0", "0"): 1}


def test_a_spark_folder(tmp_path):
    root = tmp_path / "_lake" / "a[1] 100%"
    for folder, rows in (
        ("007", LOG[:2]),
        ("1.10", LOG[2:4]),
        ("a%2Fb", LOG[4:5]),
        ("__HIVE_DEFAULT_PARTITION__", LOG[5:]),
    ):
        write(rows.drop("g"), root / "day=2026-01-02" / "s=5" / f"g={folder}" / "part-0.snappy.parquet")
    write(LOG.drop("g"), root / "day=2026-01-01" / "g=old" / "000000_0")
    for junk in ("_temporary/0/part-1.parquet", ".part-0.parquet.crc", "_SUCCESS", "README.md", ".hidden/x.parquet"):
        write(LOG, root / junk)
    result = evaluate(root, where="day >= date '2026-01-02'")
    assert set(result.confusion.filter(slice_by="g")["slice"]) == {"007", "1.10", "a/b", None}
    assert (cells(result), result.run["files_pruned"]) == (cells(evaluate(LOG)), 1)
    assert evaluate(root / "**" / "*.parquet").run["rows_used"] == 6


def test_a_file_listed_twice_counts_once_and_brackets_are_no_pattern(tmp_path):
    for name in ("a[1].parquet", "a1.parquet"):
        write(LOG, tmp_path / name)
    assert evaluate([tmp_path / "a[1].parquet"] * 2).run["rows_used"] == 6
    assert evaluate([tmp_path, tmp_path / "a1.parquet"]).run["rows_used"] == 12


def test_a_file_reached_through_links_counts_once(tmp_path, monkeypatch):
    write(LOG, tmp_path / "log" / "a.parquet")
    (tmp_path / "latest").symlink_to("log")
    (tmp_path / "b.parquet").symlink_to("log/a.parquet")
    (tmp_path / "copy.parquet").hardlink_to(tmp_path / "log" / "a.parquet")
    monkeypatch.chdir(tmp_path)
    assert evaluate([".", "l*/**", "b.parquet", tmp_path / "log"]).run["rows_used"] == 12


@pytest.mark.parametrize(
    "name",
    ["b.xls", "old/b.ZIP", "b.orc", "b.csv.xz", "b.parquet.gzip", "b.gz", "b.dat", "b.csv.1", "b.txt", "b.txt.gz"],
)
def test_data_that_a_folder_would_lose_is_refused(tmp_path, name):
    write(LOG, tmp_path / "a.parquet")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(LOG.write_csv(separator="\t"))
    for source in (tmp_path, tmp_path / "*"):
        with pytest.raises(evalcore.EvalcoreError, match=f"would not be read: .*{re.escape(name)}.*with a glob"):
            evaluate(source)
    assert evaluate(tmp_path / "**" / "*.parquet").run["rows_used"] == 6


def test_notes_in_a_folder_are_skipped(tmp_path):
    (tmp_path / "notes.txt").write_text("Scores of v1, by day.\nAsk the ads team.\n")
    for name in ("README.md", "roc.png", "ctr.toml", "a.csv.md5", "_old.zip"):
        (tmp_path / name).write_text(LOG.write_csv())
    with pytest.raises(evalcore.EvalcoreError, match="Found no data files"):
        evaluate(tmp_path)
    write(LOG, tmp_path / "a.parquet")
    assert evaluate(tmp_path).run["rows_used"] == 6


@pytest.mark.parametrize("suffix", [".txt", ".dat", ".gz", ".txt.gz"])
def test_another_suffix_is_read_as_csv_when_it_is_named(tmp_path, suffix):
    write(LOG, tmp_path / "a.parquet")
    text = LOG.write_csv().encode()
    (tmp_path / f"b{suffix}").write_bytes(gzip.compress(text) if suffix.endswith(".gz") else text)
    for sources in ([tmp_path, tmp_path / f"*{suffix}"], [tmp_path / f"b{suffix}", tmp_path]):
        assert evaluate(sources).run["rows_used"] == 12


def test_results_inside_the_source_are_not_read_as_input(tmp_path):
    write(LOG, tmp_path / "log.parquet")
    assert [evaluate(tmp_path, output=tmp_path).run["rows_read"] for _ in range(2)] == [6, 6]


def test_types_may_drift_between_files(tmp_path):
    write(LOG[4:].cast({"s": pl.Int32, "y": pl.Boolean}).with_columns(g=7), tmp_path / "0.parquet")
    write(LOG[:2].cast({"s": pl.Float32, "y": pl.Float64}).with_columns(g=7.0), tmp_path / "1.parquet")
    LOG[2:3].with_columns(g=pl.lit("7")).write_ndjson(tmp_path / "2.jsonl")
    LOG[3:4].with_columns(g=7, y=pl.lit("TRUE")).select("g", "s", "y").write_csv(tmp_path / "3.csv")
    assert_same_results(evaluate(tmp_path), evaluate(LOG.with_columns(g=7)))


def test_nan_is_found_although_statistics_hide_it(tmp_path):
    pq.write_table(pa.table({"y": [0, 1, 1], "s": [0.1, 0.9, np.nan], "g": list("aaa")}), tmp_path / "log.parquet")
    assert evaluate(tmp_path, on_invalid="skip").run["rows_invalid"] == 1
    assert evaluate(tmp_path, where="not isnan(s)").run["rows_filtered"] == 1


def test_a_large_file_is_split_without_loss(tmp_path):
    frame = pl.concat([LOG] * 5_000)
    frame.write_parquet(tmp_path / "log.parquet", row_group_size=4_000)
    assert len(source_module.Source([str(tmp_path)], source_module.Reading([])).partitions(7_001)) == 5
    for source in (tmp_path, frame, frame.to_pandas()):
        assert cells(evaluate(source, sizes=Sizes(rows_per_partition=7_001))) == {
            cell: 5_000 * n for cell, n in cells(evaluate(LOG)).items()
        }


def test_spark_vectors():
    dense = {"type": 1, "size": None, "indices": None}
    vectors = [
        dense | {"values": [0.8, 0.1, 0.1]},
        {"type": 0, "size": 3, "indices": [1, 2], "values": [0.75, 0.25]},
        dense | {"values": [0.0, 0.5, 0.5]},
    ]
    keys = {"label": "y", "classes": [0, 1, 2], "models": {"m": {"scores": "p"}}}
    plain = pl.DataFrame({"y": [0.0, 1.0, 2.0], "p": [[0.8, 0.1, 0.1], [0.0, 0.75, 0.25], [0.0, 0.5, 0.5]]})
    assert_same_results(
        evalcore.evaluate(plain.with_columns(p=pl.Series(vectors)), **keys), evalcore.evaluate(plain, **keys)
    )


def test_where_and_derive():
    frame = pl.DataFrame({"Stars": [5, 1, 4, 2, 5], "s": [0.9, 0.2, 0.1, 0.3, 0.5], "age": [23, 27, 41, 45, None]})
    derive = {"y": "stars >= 4 -- liked", "age": "age // 10 * 10", "g": "age || 's'"}
    result = evaluate(frame, derive=derive, where="g is not null")
    assert (value(result, "roc_auc", slice="20s"), value(result, "roc_auc", slice="40s")) == (1, 0)
    assert result.runs.select("rows_read", "rows_used", "rows_filtered").row(0) == (5, 4, 1)


@pytest.mark.parametrize(
    "name", ["model", "class", "count", "label", "period", "*", "^a.*$", 'it\'s "$5" 100% a/b', "猫"]
)
def test_any_name_works_in_any_role(tmp_path, name):
    frame = LOG.with_columns(y=pl.Series([name if y else "other" for y in LOG["y"]]), g=pl.lit(name))
    for role in ("y", "s", "g"):
        names = {"y": "y", "s": "s", "g": "g"} | {role: name}
        renamed = pl.DataFrame({names[column]: frame[column] for column in frame.columns})
        where = '"' + name.replace('"', '""') + '" is not null'
        result = evaluate(
            renamed, label=names["y"], models={name: names["s"]}, by=names["g"], positive=name, where=where
        )
        assert value(result, "roc_auc", model=name, slice=name, class_=name) == pytest.approx(8 / 9)


def test_slices_of_other_types():
    columns = {"day": [date(2026, 1, 2)] * 2, "flag": [True, None], "big": [-(2**62), 2**62], "x": [1.5, np.nan]}
    result = binary([0, 1], [0.1, 0.9], columns=columns, by=list(columns))
    assert set(result.confusion["slice"]) == {None, "2026-01-02", "true", str(2**62), str(-(2**62)), "1.5"}


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    LOG.write_delta(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(evalcore.EvalcoreError, match="'delta' extra"):
        evaluate(tmp_path)


def test_pandas_buckets_periods_and_fixed_offsets(tmp_path):
    times = pd.to_datetime(["2026-01-01T01:00+05:30"] * 6)
    frame = LOG.to_pandas().assign(t=times, age=pd.cut([5, 5, 5, 15, 15, 15], [0, 10, 20]), wait=pd.Timedelta("90s"))
    result = evaluate(frame.assign(month=pd.Period("2026-01")), by=["age", "month", "wait"])
    assert set(result.confusion["slice"]) == {None, "(0, 10]", "(10, 20]", "2026-01", "1m 30s"}
    frame.drop(columns="age").to_parquet(tmp_path / "log.parquet")
    for source in (frame, tmp_path):
        assert set(evaluate(source, time="t").confusion["period"].dt.date()) == {None, date(2025, 12, 31)}


def test_a_derived_column_replaces_one_in_another_case():
    assert value(evaluate(LOG, derive={"Y": "1 - y"}), "roc_auc") == pytest.approx(1 / 9)


def test_many_tiny_files_and_the_one_that_is_bad(tmp_path):
    for number in range(700):
        write(LOG.cast({"s": pl.Float32}) if number == 650 else LOG, tmp_path / f"{number:03}.parquet")
    assert cells(evaluate(tmp_path)) == {cell: 700 * n for cell, n in cells(evaluate(LOG)).items()}
    write(LOG.with_columns(s=np.nan), tmp_path / "123.parquet")
    with pytest.raises(evalcore.EvalcoreError, match=r"123\.parquet has null, NaN"):
        evaluate(tmp_path)


def test_text_in_categories_of_its_own_is_text():
    plain = pl.DataFrame({"id": ["a", "b"], "y": [0, 1], "s": ["0.2", "0.7"], "t": "2026-01-02"})
    coded = plain.with_columns(pl.col(pl.String).cast(pl.Categorical(pl.Categories("own"))))
    keys = {"label": "y", "models": {"m": "s"}, "time": "t", "labels": {"source": plain, "on": "id"}}
    assert_same_results(evalcore.evaluate(coded.drop("y"), **keys), evalcore.evaluate(plain.drop("y"), **keys))
