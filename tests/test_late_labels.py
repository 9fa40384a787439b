"""Labels from a table of their own: which keys match, what is counted or refused, and what a night reads."""

import gzip
import os
import signal
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import support
from support import assert_same_results, cells, row, running, value, wait_until

import evalcore
from evalcore import EvalcoreError
from evalcore.sizes import Sizes

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")

CLICKS = {"derive": {"y": "true"}, "missing": False}


def evaluate(predictions, labels, table=(), **keys):
    table = {"source": labels, "on": "id", **dict(table)}
    return support.evaluate(predictions, label="y", models={"m": "s"}, labels=table, **keys)


def label_counts(result):
    return tuple(result.run[f"labels_{name}"] for name in ("read", "matched", "unmatched", "filtered"))


def write(path, **columns):
    pl.DataFrame(columns).write_parquet(path, mkdir=True)


@pytest.fixture
def with_labels(tmp_path):
    for day, ids, scores in ((1, [1, 2], [0.6, 0.8]), (2, [3, 4], [0.3, 0.1])):
        write(tmp_path / "log[1]" / f"{day}.parquet", id=ids, s=scores, day=date(2026, 1, day))

    def run(lines, **table):
        (tmp_path / "labels.csv").write_text("id,y\n" + "\n".join(lines))
        return evaluate(tmp_path / "log[1]", tmp_path / "labels.csv", table, time="day", output=tmp_path / "out[1]")

    return run


def test_late_labels_restate_their_period(with_labels, tmp_path):
    first = with_labels(["4,0", "1,1", "3,0", "99,1"])
    assert (value(first, "roc_auc"), first.run["rows_used"]) == (1, 3)
    assert first.left_out.select("period", "reason", "rows").rows() == [(datetime(2026, 1, 1), "no_label", 1)]
    second = with_labels(["4,0", "1,1", "3,0", "2,1"])
    assert (value(second, "roc_auc"), second.run["rows_used"]) == (1, 4)
    assert row(second, "recall", period=datetime(2026, 1, 1))["support"] == 2
    assert (second.run["files_read"], second.run["files_reused"]) == (1, 1)
    history = evalcore.connect(tmp_path / "out[1]").sql("select rows_used from runs_history order by run_id")
    assert history.fetchall() == [(3,), (4,)]


def test_a_click_log_has_no_row_for_a_negative(with_labels):
    assert cells(with_labels(["2,x"], maturity="0d", **CLICKS)) == {
        ("true", "true"): 1,
        ("false", "true"): 1,
        ("false", "false"): 2,
    }


def test_a_join_on_two_columns_over_many_blocks():
    random, rows = np.random.default_rng(0), 700_000
    frame = pl.select(user=pl.int_range(rows) // 7, item=(pl.int_range(rows) % 7).cast(pl.String))
    frame = frame.with_columns(y=random.random(rows) < 0.4, s=random.random(rows).round(2))
    labels = frame.sample(fraction=1, shuffle=True, seed=0)
    joined = evaluate(frame.drop("y"), labels, {"on": ["user", "item"]}, where="s > 0.1")
    assert_same_results(joined, evalcore.evaluate(frame, label="y", models={"m": "s"}, where="s > 0.1"))


def test_rows_that_change_their_order_between_readings_are_refused():
    frame = pl.DataFrame({"id": range(50), "s": 0.5, "y": [0, 1] * 25})
    shuffled = frame.lazy().select(pl.col("id").shuffle(), "s")
    with pytest.raises(EvalcoreError, match=r"another order.*collect a lazy frame"):
        evaluate(shuffled, frame)
    assert evaluate(shuffled.collect(), frame).run["rows_used"] == 50


# Keys

TIMES = pl.Series([datetime(2026, 3, 1, 12, 0, 0, micros) for micros in (0, 250_000, 500_000)])
INSTANTS = TIMES.dt.replace_time_zone("UTC")
UUIDS = [uuid.UUID(int=5), uuid.UUID(bytes=b" sixteen letters"), uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")]
UUID_BYTES = [one.bytes for one in UUIDS]
EQUAL_KEYS = {
    "ms and us": (TIMES.dt.cast_time_unit("ms"), TIMES),
    "two zones": (INSTANTS.dt.cast_time_unit("ns"), INSTANTS.dt.convert_time_zone("America/Lima")),
    "the spec's zone": (INSTANTS, TIMES + timedelta(hours=9)),
    "written times": (INSTANTS, ["2026-03-01T12:00:00Z", "2026-03-01 07:00:00.25-05:00", "2026-03-01 21:00:00.500"]),
    "nanoseconds": (
        pl.Series([1, 20, 300]).cast(pl.Datetime("ns", "UTC")),
        [f"1970-01-01T00:00:00.{digits}Z" for digits in ("000000001", "00000002", "0000003")],
    ),
    "dates": ([date(2026, 1, 2), date(1969, 1, 1), date(9999, 12, 31)], ["2026/1/2", "1969-01-01 00:00", "9999-12-31"]),
    "durations": tuple(
        pl.Series([timedelta(seconds=n / 4) for n in range(3)], dtype=pl.Duration(u)) for u in ("ms", "ns")
    ),
    "times of day": ([time(9), time(9, 0, 0, 500_000), time(9, 0, 10)], ["09:00:00.000", "09:00:00.5", "09:00:10"]),
    "integer widths": (pl.Series([0, 1, 127], dtype=pl.Int8), pl.Series([0, 1, 127], dtype=pl.UInt64)),
    "huge integers": (pl.Series([1, 2**63, 2**64 - 1], dtype=pl.UInt64), ["1", str(2**63), str(2**64 - 1)]),
    "whole floats": ([0, -7, 10**15], [-0.0, -7.0, 1e15]),
    "float widths": (pl.Series([0.1, 1.5e-7, 30], dtype=pl.Float32), [0.1, 1.5e-7, 30.0]),
    "decimals": (
        pl.Series([Decimal("1.5"), Decimal("100"), Decimal("1.5e-7")], dtype=pl.Decimal(20, 9)),
        [1.5, 100, 1.5e-7],
    ),
    "written numbers": ([7.0, 1.1, -0.5], ["007", "1.10", "-.5e0"]),
    "pandas' integers": (["1", "3", "10"], ["1.0", " 3 ", "10"]),
    "codes that only look equal": (["7", "007", "7e0"], pl.Series(["7", "007", "7e0"], dtype=pl.Categorical)),
    "bytes": ([b"\xff", b"\xfe", b"\x00"], [b"\xff", b"\xfe", b"\x00"]),
    "text stored as bytes": ([b"7", b"a", "é".encode()], ["7", "a", "e\u0301"]),
    "written UUIDs": (UUID_BYTES, [str(one).upper() for one in UUIDS]),
}


def assert_all_match(result):
    assert label_counts(result) == (3, 3, 0, 0)
    assert cells(result) == {("0", "0"): 1, ("1", "0"): 1, ("1", "1"): 1}


@pytest.mark.parametrize("on", [["id"], ["shop", "id"]], ids=len)
@pytest.mark.parametrize("case", EQUAL_KEYS)
def test_keys_match_by_value(case, on):
    ours, theirs = (pl.Series(keys, strict=False) for keys in EQUAL_KEYS[case])
    predictions = pl.DataFrame({"id": ours, "shop": 1, "s": [0.1, 0.2, 0.9]})
    labels = pl.DataFrame({"id": theirs, "shop": "1", "y": [0, 1, 1]}).reverse()
    assert_all_match(evaluate(predictions, labels, {"on": on, "missing": 0}, timezone="Asia/Tokyo"))


def test_uuids_of_parquet_arrow_and_pandas_match(tmp_path):
    rows = pl.DataFrame({"id": list(map(str, UUIDS)), "s": [0.1, 0.2, 0.9], "y": [0, 1, 1]})
    duckdb.from_arrow(rows.to_arrow()).select("id::uuid as id, s, y").to_parquet(str(tmp_path / "log.parquet"))
    rows.write_csv(tmp_path / "labels.csv")
    for labels in (
        tmp_path / "log.parquet",
        tmp_path / "labels.csv",
        pa.table({"id": pa.array(UUID_BYTES, pa.uuid()), "y": [0, 1, 1]}),
        pd.DataFrame({"id": UUIDS, "y": [0, 1, 1]}),
    ):
        assert_all_match(evaluate(tmp_path / "log.parquet", labels))


def test_long_ids_keep_their_digits_in_text_files(tmp_path):
    rows = pl.DataFrame({"id": [2**62, 2**62 + 1, 2**53 + 1], "s": [0.1, 0.2, 0.9], "y": [0, 1, 1]})
    rows.write_csv(tmp_path / "labels.csv")
    rows.write_ndjson(tmp_path / "labels.jsonl")
    for path in tmp_path.iterdir():
        assert_all_match(evaluate(rows.drop("y"), path))


def test_times_around_a_change_of_the_clock_stay_apart():
    skipped = [datetime(2026, 3, 29, hour, 30) for hour in (1, 2, 3)]
    doubled = [datetime(2026, 10, 25, hour, 30, tzinfo=UTC) for hour in (0, 1, 2)]
    for times in (skipped, doubled):
        frame = pl.DataFrame({"id": times, "s": [0.1, 0.2, 0.9], "y": [0, 1, 1]})
        assert_all_match(evaluate(frame.drop("y"), frame, timezone="Europe/Berlin"))


def test_the_parts_of_a_key_do_not_run_together():
    frame = pl.DataFrame({"a": ["x\x1fy", "x", "xy"], "b": ["z", "y\x1fz", "z"], "s": [0.1, 0.2, 0.9], "y": [0, 1, 1]})
    assert_all_match(evaluate(frame.drop("y"), frame, {"on": ["a", "b"]}))


def test_keys_that_cannot_match_by_value_are_refused():
    ids = pl.Series([2**60, 2**60 + 1, 2**60 + 2])
    predictions, labels = pl.DataFrame({"id": ids, "s": [0.1, 0.2, 0.9]}), pl.DataFrame({"id": ids, "y": [0, 1, 1]})
    with pytest.raises(EvalcoreError, match=r"'id' holds Float64 values too large.*as integers or text"):
        evaluate(predictions, labels.head(1).cast({"id": pl.Float64}))
    assert_all_match(evaluate(predictions, labels.cast({"id": pl.String})))
    nested = labels.with_columns(id=pl.struct(part="id"))
    with pytest.raises(EvalcoreError, match=r"'id' holds Struct.*`labels.derive`, as in id\.part"):
        evaluate(predictions, nested)
    assert_all_match(evaluate(predictions, nested, {"derive": {"id": "id.part"}}))


# What is counted, and what is refused


def test_every_label_row_is_accounted_for():
    predictions = pl.DataFrame({"id": [1, 1, 2, 3, None, 5], "s": 0.9, "n": ["1", "1", "1", "test", "1", "1"]})
    labels = pl.DataFrame({"id": [1, 2, 3, 4, None, None, 5], "y": [1, None, 1, 1, 1, 1, -1]})
    table = {"where": "y is distinct from -1", "missing": 0}
    result = evaluate(predictions, labels, table, where="n <> 'test'", derive={"w": "n::int"}, weight="w")
    assert label_counts(result) == (7, 2, 3, 2)
    assert cells(result) == {("1", "1"): 2, ("0", "1"): 1}
    assert (result.run["rows_no_label"], result.run["rows_filtered"]) == (2, 1)


def test_a_click_log_that_mostly_matches_nothing_is_refused():
    predictions = pl.DataFrame({"id": [f"r{n}" for n in range(20)], "s": [0.9] * 10 + [0.1] * 10})
    clicks = pl.DataFrame({"id": ["r0", *(f"R{n}" for n in range(1, 10))]})
    with pytest.raises(EvalcoreError, match=r"9 of the 10 labels .* 'R1'.* 'r0'.*lower\(id\).*`labels.max_unmatched`"):
        evaluate(predictions, clicks, CLICKS)
    mended = evaluate(predictions, clicks, CLICKS | {"derive": {"y": "true", "id": "lower(id)"}})
    assert (value(mended, "roc_auc"), label_counts(mended)) == (1, (10, 10, 0, 0))
    assert label_counts(evaluate(predictions, clicks, CLICKS | {"max_unmatched": 0.9})) == (10, 1, 9, 0)
    assert label_counts(evaluate(predictions, clicks, CLICKS | {"where": "id like 'r%'"})) == (10, 1, 0, 9)


def test_the_clicks_of_filtered_predictions_are_not_unmatched():
    predictions = pl.DataFrame({"id": range(10), "s": 0.9, "country": ["JP"] * 2 + ["US"] * 7 + [None]})
    result = evaluate(predictions, pl.DataFrame({"id": range(1, 10)}), CLICKS, where="country = 'JP'")
    assert label_counts(result) == (9, 1, 0, 8)


def test_without_missing_only_a_stated_share_or_no_match_at_all_is_refused(with_labels):
    lines = ["1,1", "7,0", "8,0", "9,0"]
    assert label_counts(with_labels(lines)) == (4, 1, 3, 0)
    with pytest.raises(EvalcoreError, match="3 of the 4 labels"):
        with_labels(lines, max_unmatched=0.1)
    with pytest.raises(EvalcoreError, match=r"No label in .* matches.*'id-1'.*predictions '1'"):
        with_labels(["id-1,1"])


@pytest.mark.parametrize(
    ("name", "content"),
    [("2.csv", b""), ("2.jsonl", b""), ("2.csv", b"\n \n"), ("2.csv.gz", gzip.compress(b"", mtime=0))],
)
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_blank_click_log_is_refused_and_one_without_clicks_is_not(tmp_path, name, content, is_alone):
    predictions = pl.DataFrame({"id": [1, 2], "s": [0.1, 0.9]})
    (tmp_path / name).write_bytes(content)
    if not is_alone:
        write(tmp_path / "1.parquet", id=[2])
    with pytest.raises(EvalcoreError, match=f"{name} is blank.*just the header"):
        evaluate(predictions, tmp_path, CLICKS)
    (tmp_path / name).unlink()
    (tmp_path / "2.csv").write_text("id\n")
    (tmp_path / "4.json").write_text("[]")
    write(tmp_path / "3.parquet", id=pl.Series([], dtype=pl.Int64))
    result = evaluate(predictions, tmp_path, CLICKS)
    assert (value(result, "accuracy"), result.run["labels_read"]) == ((0.5, 0) if is_alone else (1, 1))


def test_repeated_keys_are_refused(with_labels):
    with pytest.raises(EvalcoreError, match=r"repeat a key: 'id' is '3' in 2 rows"):
        with_labels(["1,1", "3,0", "3.0,1"])


# Night after night


@pytest.fixture
def night(tmp_path):
    def run(table=(), output=tmp_path / "out", **keys):
        return evaluate(tmp_path / "log", tmp_path / "labels", table, output=output, **keys)

    for day in range(3):
        write(tmp_path / "log" / f"{day}.parquet", id=[f"{day}a", f"{day}b"], s=[0.2, 0.7])
        write(tmp_path / "labels" / f"{day}.parquet", id=[f"{day}a"], y=[day % 2])
    return run


def join_files(tmp_path):
    return sorted(tmp_path.glob("out/*/.cache/labels-*/*"))


def test_a_key_that_repeats_one_of_an_earlier_night_is_refused_until_it_is_mended(night, tmp_path):
    night()
    write(tmp_path / "labels" / "3.parquet", id=["2b", "0a"], y=[1, 1])
    files = len(join_files(tmp_path))
    for _ in range(2):
        with pytest.raises(EvalcoreError, match=r"'0a' in 2 rows, in \S+0.parquet and \S+3.parquet"):
            night()
    assert len(join_files(tmp_path)) <= files + 1  # refused runs do not pile up their keys
    (tmp_path / "labels" / "0.parquet").unlink()
    assert label_counts(night()) == (4, 4, 0, 0)


def test_a_night_reads_only_the_files_whose_labels_change(night, tmp_path):
    night({"missing": 0})
    before = join_files(tmp_path)
    assert night({"missing": 0}).run["files_read"] == 0
    assert join_files(tmp_path) == before  # reading a file again would leave its keys under a new name
    write(tmp_path / "labels" / "3.parquet", id=["0b", "1b"], y=[0, 1])  # 0b was taken for a 0 already
    write(tmp_path / "labels" / "2.parquet", id=["2a"], y=[0.0])
    result = night({"missing": 0})
    assert (result.run["files_read"], label_counts(result)) == (1, (5, 5, 0, 0))
    # Gone are the keys of the rewritten label file and the labels of day 1.
    assert len(set(before) - set(join_files(tmp_path))) == 2
    assert len(join_files(tmp_path)) == len(before) + 1


def test_two_rows_that_swap_their_labels_are_noticed(night, tmp_path):
    for labels, accuracy in (([0, 1], 1), ([1, 0], 0)):
        write(tmp_path / "labels" / "0.parquet", id=["0a", "0b"], y=labels)
        assert value(night({"where": "id like '0%'"}), "accuracy") == accuracy


def test_each_damaged_or_lost_file_of_the_join_is_rebuilt(night, tmp_path):
    expected = night()
    for number, path in enumerate(join_files(tmp_path)):
        path = path if path.exists() else join_files(tmp_path)[0]
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content) if number % 3 else path.unlink()
        result = night(threshold=0.3 + number / 100)  # a new threshold needs the labels again
        assert (cells(result), label_counts(result)) == (cells(expected), (3, 3, 0, 0))


def test_prune_keeps_the_join(night, tmp_path, cli):
    night()
    before = join_files(tmp_path)
    assert cli("prune", tmp_path / "out").returncode == 0
    assert join_files(tmp_path) == before != []


def test_a_file_of_numbers_changes_how_older_text_keys_are_read(tmp_path):
    write(tmp_path / "log" / "0.parquet", id=["007", "8"], s=[0.9, 0.1])
    write(tmp_path / "labels" / "0.parquet", id=["7", "8"], y=[1, 0])

    def rows_used():
        return evaluate(tmp_path / "log", tmp_path / "labels", output=tmp_path / "out").run["rows_used"]

    assert rows_used() == 1
    write(tmp_path / "labels" / "1.parquet", id=[9], y=[1])
    assert rows_used() == 2
    (tmp_path / "labels" / "1.parquet").unlink()
    assert rows_used() == 1


@pytest.mark.parametrize(("seed", "missing"), [(0, None), (1, 0), (2, 0)])
def test_night_after_night_equals_a_plain_join(tmp_path, seed, missing):
    random = np.random.default_rng(seed)
    tables = {"log": {}, "labels": {}}

    def spelled(ids):
        return [f"r{number}" for number in ids] if seed % 2 else ids

    def change(side, name):
        tables[side].pop(name, None)
        path = tmp_path / side / f"{name}.parquet"
        if name and random.random() < 0.25:
            return path.unlink(missing_ok=True)
        # Ids come from a narrow range, so that a file shares keys with some of the others and not with all.
        ids = spelled((random.integers(30) + random.permutation(12)[:8]).tolist() if name else list(range(40, 48)))
        if side == "log":
            rows = pl.DataFrame({"id": ids, "s": random.random(8)})
        else:
            taken = [key for other in tables[side].values() for key in other["id"]]
            rows = pl.DataFrame({"id": ids, "y": random.integers(2, size=8)}).filter(~pl.col("id").is_in(taken))
        tables[side][name] = rows
        return rows.write_parquet(path, mkdir=True)

    for side in tables:
        change(side, 0)
    for _ in range(8):
        for _ in range(random.integers(1, 4)):
            change(random.choice(list(tables)), int(random.integers(1, 5)))
        table = {"missing": missing, "max_unmatched": 1}
        keys = {"where": "s > 0.2", "output": tmp_path / "out", "sizes": Sizes(keys_per_join=[10, 100][seed // 2])}
        result = evaluate(tmp_path / "log", tmp_path / "labels", table, **keys)
        log, labels = (pl.concat(files.values()) for files in tables.values())
        rows = log.join(labels, "id", "left").with_columns(y=pl.coalesce("y", pl.lit(missing)))
        assert_same_results(result, evalcore.evaluate(rows, label="y", models={"m": "s"}, where="s > 0.2"))
        found, kept = (labels.join(some, "id", "semi").height for some in (log, log.filter(pl.col("s") > 0.2)))
        assert label_counts(result) == (labels.height, kept, labels.height - found, found - kept)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_during_a_join_leaves_no_temporary_files(tmp_path, name):
    ids = pl.int_range(2_000_000, eager=True)
    write(tmp_path / "log.parquet", id=ids, s=0.5)
    write(tmp_path / "labels.parquet", id=ids.shuffle(0), y=ids % 2)
    (temporary := tmp_path / "tmp").mkdir()
    arguments = [
        "evaluate",
        "log.parquet",
        "--label",
        "y",
        "--score",
        "s",
        "--set",
        'labels = { source = "labels.parquet", on = "id" }',
    ]
    with running("evalcore", *arguments, cwd=tmp_path, env=os.environ | {"TMPDIR": str(temporary)}) as process:
        wait_until(lambda: any(files for _, _, files in os.walk(temporary)))
        process.send_signal(getattr(signal, name))
        assert process.wait(60) == 128 + getattr(signal, name)
    assert not list(temporary.iterdir())
