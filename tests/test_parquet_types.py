"""Parquet types that only some programs write."""

from datetime import datetime

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same_results

import evalcore

pytestmark = pytest.mark.usefixtures("no_pictures")

KEYS = {"label": "y", "models": {"m": "s"}, "positive": 1}
LOG = pl.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.8, 0.5, 0.3], "g": list("aabb")})
EVENING = datetime(2026, 1, 1, 20)
ODD_VALUES = ["{'a': 1}::variant", "'POINT(1 2)'::geometry", "interval 1 day", "[interval 1 day]"]


def write_with(value, path, log=LOG):
    duckdb.from_arrow(log.to_arrow()).create_view("log_to_copy")
    duckdb.execute(f"copy (select {value} as odd, * from log_to_copy) to '{path}' (geoparquet_version 'V2')")


def write_times(path, times, *, int96, store_schema=False):
    table = pa.table({"y": [1] * len(times), "s": [0.9] * len(times), "t": times})
    pq.write_table(table, path, use_deprecated_int96_timestamps=int96, store_schema=store_schema)


def days_in_tokyo(source, **keys):
    confusion = evalcore.evaluate(source, time="t", timezone="Asia/Tokyo", **KEYS, **keys).confusion
    return dict(
        confusion.drop_nulls("period").group_by(pl.col("period").dt.to_string("%F")).agg(pl.sum("count")).rows()
    )


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_are_in_utc(tmp_path, store_schema):
    write_times(tmp_path / "a.parquet", [EVENING, datetime(9999, 12, 31)], int96=True, store_schema=store_schema)
    assert days_in_tokyo(tmp_path) == {"2026-01-02": 1, "9999-12-31": 1}
    assert days_in_tokyo(tmp_path, where="t::date = date '2026-01-02'") == {"2026-01-02": 1}


def test_int96_in_a_struct(tmp_path):
    write_times(tmp_path / "a.parquet", [{"served": EVENING}], int96=True)
    assert days_in_tokyo(tmp_path, derive={"t": "t.served"}) == {"2026-01-02": 1}


@pytest.mark.parametrize("int96", [(True, True), (True, False), (False, True), (False, False)])
def test_int96_beside_times_without_a_zone(tmp_path, int96):
    for number, is_int96 in enumerate(int96):
        write_times(tmp_path / f"{number}.parquet", pa.array([EVENING], pa.timestamp("ns")), int96=is_int96)
    expected = {"2026-01-01": int96.count(False), "2026-01-02": int96.count(True)}
    assert days_in_tokyo(tmp_path) == {day: rows for day, rows in expected.items() if rows}


@pytest.mark.parametrize("value", ODD_VALUES)
def test_an_unused_column_may_have_any_type(tmp_path, value):
    write_with(value, tmp_path / "a.parquet", LOG[:1])
    LOG[1:2].write_parquet(tmp_path / "b.parquet")
    write_with(value, tmp_path / "c.parquet", LOG[2:])
    relation = duckdb.from_arrow(LOG.to_arrow()).select(f"{value} as odd, *")
    for source in (tmp_path, relation):
        assert_same_results(evalcore.evaluate(source, by="g", **KEYS), evalcore.evaluate(LOG, by="g", **KEYS))


def test_a_large_file_with_a_variant_is_split_without_loss(tmp_path):
    rows = (1 << 24) + 1_001  # more than one task reads
    query = f"select null::variant as odd, i < 9000000 as y, i >= 8000000 as p from range({rows}) as numbers(i)"
    duckdb.execute(f"copy ({query}) to '{tmp_path / 'a.parquet'}' (row_group_size 1000000)")
    result = evalcore.evaluate(tmp_path, label="y", models={"m": {"prediction": "p"}})
    assert sorted(result.confusion.filter(pl.col("count") > 0)["count"]) == [1_000_000, rows - 9_000_000, 8_000_000]


def test_an_interval_in_use_is_refused(tmp_path):
    write_with("interval 1 day", tmp_path / "a.parquet")
    with pytest.raises(evalcore.EvalcoreError, match=r"'odd' of .*a\.parquet is an INTERVAL.*epoch\(\)"):
        evalcore.evaluate(tmp_path, by="odd", **KEYS)
    write_with("epoch(interval 1 day)", tmp_path / "a.parquet")
    assert set(evalcore.evaluate(tmp_path, by="odd", **KEYS).confusion["slice"]) == {None, "86400"}


def test_these_types_on_s3_and_behind_a_signed_url(s3, tmp_path):
    write_times(tmp_path / "int96.parquet", [EVENING], int96=True)
    write_with(ODD_VALUES[0], tmp_path / "variant.parquet", LOG.with_columns(t=EVENING))
    for key, expected in (("int96.parquet", {"2026-01-02": 1}), ("variant.parquet", {"2026-01-01": 4})):
        s3.upload_file(tmp_path / key, "lake", key)
        assert days_in_tokyo(f"s3://lake/{key}") == expected
        assert days_in_tokyo(s3.generate_presigned_url("get_object", {"Bucket": "lake", "Key": key})) == expected
