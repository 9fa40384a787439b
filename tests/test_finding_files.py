"""Which files of a folder are read, skipped or refused."""

import gzip
import pickle
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import polars as pl
import pytest

import evalcore
from evalcore import EvalcoreError

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")

LOG = pl.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.8, 0.5, 0.3]})
CSV, JSON_LINES = LOG.write_csv().encode(), LOG.write_ndjson().encode()
NOT_DATA = {
    "day=1_$folder$": b"",
    "_$folder$": b"",
    "manifest": b'{"entries": []}',
    "preds_manifest": b'{"entries": []}',
    "README": b"Scores, by day.\nOne, two.\n",
    "LICENSE.txt": b"MIT, 2026\nUse it, freely\n",
    "train.log": b"2026-01-01 10:00:00,123 INFO start\n2026-01-01 10:00:01,456 INFO done\n",
    "_SUCCESS": b"",
    "_temporary/0/a.csv": CSV,
    "_temporary/1/a.csv": CSV,
    ".day=1.csv": CSV,
    "a.csv.bak": CSV,
    "a.csv._COPYING_": CSV,
    "roc.png": b"\x89PNG",
}


def put(path, content=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    LOG.write_parquet(path) if content is None else path.write_bytes(content)


def counts(source, **keys):
    run = evalcore.evaluate(source, label="y", models={"m": "s"}, **keys).run
    return run["rows_used"], run["files_skipped"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("part-00000-ab.c000", None),
        ("b.pqt", None),
        ("b.jsonlines", JSON_LINES),
        ("_NULL_/data_0_0_0.snappy.parquet", None),
        ("__HIVE_DEFAULT_PARTITION__/000000_0", None),
        ("manifest/b.csv", CSV),
    ],
)
def test_odd_names_that_are_read(tmp_path, name, content):
    put(tmp_path / "a.parquet")
    put(tmp_path / name, content)
    assert counts(tmp_path) == (8, 0)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("preds.2026-01-02", None),
        ("preds.2026-01-02", CSV),
        ("preds.parquet.1", None),
        ("preds.parquet.gzip", None),
        ("preds.v1.2", JSON_LINES),
        ("preds.jsonl.1.gz", gzip.compress(JSON_LINES, mtime=0)),
        ("preds.log", JSON_LINES),
        ("preds.txt", b'y,s,note\n0,.1,"a, b"\n1,.8,c\n0,.5,d\n1,.3,e\n'),
    ],
)
def test_an_unknown_name_is_refused_until_a_glob_chooses_it(tmp_path, name, content):
    put(tmp_path / "a.parquet")
    put(tmp_path / name, content)
    with pytest.raises(EvalcoreError, match=rf"would not be read: .*{name}.*preds\.\*"):
        counts(tmp_path)
    assert counts([tmp_path, tmp_path / "preds.*"]) == counts([tmp_path, tmp_path / name]) == (8, 0)


def test_a_glob_that_fits_a_folder_does_not_choose_the_files_in_it(tmp_path):
    put(tmp_path / "day=1" / "a.parquet")
    put(tmp_path / "day=1" / "a.parquet.1")
    with pytest.raises(EvalcoreError, match="would not be read"):
        counts(tmp_path / "day=*")


def test_numbers_under_a_header_are_no_note(tmp_path):
    put(tmp_path / "a.parquet")
    put(tmp_path / "b.txt", CSV.replace(b",", b" "))
    with pytest.raises(EvalcoreError, match=r"would not be read: .*b\.txt"):
        counts(tmp_path)


def test_what_is_not_data_is_skipped_and_counted(tmp_path):
    put(tmp_path / "a.parquet")
    for name, content in NOT_DATA.items():
        put(tmp_path / name, content)
    assert counts([tmp_path, tmp_path / "**"]) == (4, len(NOT_DATA))
    assert counts([tmp_path, tmp_path / "a.csv.bak"]) == (8, len(NOT_DATA) - 1)
    counts(tmp_path, output=tmp_path)
    assert counts(tmp_path) == (4, len(NOT_DATA) + 1)  # evalcore.sql, but nothing in the folders of results


def test_the_same_rules_hold_on_s3(s3):
    for name, content in (NOT_DATA | {"a.csv": CSV, "_NULL_/b.csv": CSV}).items():
        s3.put_object(Bucket="lake", Key=f"unload/{name}", Body=content)
    assert counts("s3://lake/unload") == (8, len(NOT_DATA))
    s3.put_object(Bucket="lake", Key="unload/preds.2026-01-02", Body=CSV)
    with pytest.raises(EvalcoreError, match="would not be read"):
        counts("s3://lake/unload")
    assert counts(["s3://lake/unload", "s3://lake/unload/preds.*"]) == (12, len(NOT_DATA))


def test_a_null_partition_is_a_null_slice(tmp_path):
    put(tmp_path / "g=_NULL_" / "a.parquet")
    put(tmp_path / "g=x" / "a.parquet")
    assert counts(tmp_path, where="g is null") == (4, 0)


def test_text_without_a_suffix_in_a_folder(tmp_path):
    put(tmp_path / "0000_part_00", CSV)
    with pytest.raises(EvalcoreError, match=r"0000_part_00: it is text, not Parquet.*suffix \.csv"):
        counts(tmp_path)
    assert counts(tmp_path / "0000_part_00") == (4, 0)
    (tmp_path / "0000_part_00").rename(tmp_path / "0000_part_00.csv")
    assert counts(tmp_path) == (4, 0)


def write_duckdb(path):
    with duckdb.connect(path) as database:
        database.from_arrow(LOG.to_arrow()).create("preds")


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("create table preds (y, s)")


@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("a.npy", lambda path: np.save(path, LOG.to_numpy()), "a NumPy file"),
        ("a.RData", lambda path: path.write_bytes(gzip.compress(b"RDX3\nX\n\0\0\0\3")), "an R data file"),
        ("a.duckdb", write_duckdb, "a DuckDB database"),
        ("a.db", write_duckdb, "a DuckDB database"),
        ("a.db", write_sqlite, "an SQLite database"),
        ("a.bin", lambda path: path.write_bytes(pickle.dumps([0.1])), "a Python pickle"),
        ("a.parquet", LOG.write_ipc, "an Arrow file"),
        ("a.parquet", lambda path: path.write_text("version https://git-lfs.example/spec/v1\n"), "a Git LFS pointer"),
    ],
)
def test_another_format_is_named(tmp_path, name, write, kind):
    write(tmp_path / name)
    with pytest.raises(EvalcoreError, match=f"{name}: it is {kind}"):
        counts(tmp_path / name)


def test_the_remedies_for_a_duckdb_database(tmp_path):
    write_duckdb(tmp_path / "a.duckdb")
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        database.execute(f"copy preds to '{tmp_path / 'preds.parquet'}'")
        assert counts(database.table("preds"))[0] == counts(tmp_path / "preds.parquet")[0] == 4
