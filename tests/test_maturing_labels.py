"""`maturity`, `keep`, and the label table's further columns."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from support import assert_same_results, cells, click_log, evaluate, of_models, value, write_days

from evalcore import EvalcoreError
from evalcore.sizes import Sizes

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")

KEYS = {"label": "y", "models": {"a": "a"}, "time": "day"}
LOG = click_log(days=8, rows=1600)
DELAYS = pl.duration(days=pl.Series(np.random.default_rng(0).integers(0, 4, LOG.height)))
POSITIVES = LOG.with_columns(arrived=pl.col("day") + DELAYS).filter("y").select("id", "y", "arrived", loss="w")


def day(number):
    return date(2026, 1, number)


def of_labels(result):
    return of_models(result, "a", without="psi")


def table(source, **keys):
    return {"source": source, "on": "id", "missing": False, "maturity": "3d", **keys}


@pytest.mark.parametrize("sizes", [None, Sizes(exact_scores=0, short_series_rows=0, states_per_merge=2)])
@pytest.mark.parametrize("by_day", [True, False])
def test_a_period_counts_once_it_is_mature(tmp_path, sizes, by_day):
    keys = KEYS | {"windows": 2, "sizes": sizes, "tolerance": 0.01}
    gate = {"metric": "precision", "min": 0.3, "max_age": 1}
    if by_day:
        write_days(LOG.drop("y"), tmp_path / "log")
    else:
        write_days(LOG.drop("y").with_columns(part=pl.col("id") % 3), tmp_path / "log", "part")
    for today in (6, 7, 8):
        write_days(POSITIVES.filter(pl.col("arrived") < day(today)), tmp_path / "labels", "arrived")
        nightly = keys | {"labels": table(tmp_path / "labels"), "as_of": day(today), "gates": gate}
        result = evaluate(tmp_path / "log", output=tmp_path / "out", **nightly)
        assert_same_results(of_labels(result), of_labels(evaluate(LOG.filter(pl.col("day") < day(today - 3)), **keys)))
        assert result.gates.select("period", "passed").rows() == [(datetime(2026, 1, today - 4), True)]
    assert result.left_out.select("reason", "rows").rows() == [("immature", 200)] * 4
    assert_same_results(result, evaluate(tmp_path / "log", **nightly), ("metrics", "left_out"))
    # Labels came for four days, but only the day that has matured is read again, beside the new one.
    assert result.run["files_read"] == (2 if by_day else 3)


def test_while_no_period_is_mature_there_is_only_drift_and_no_gate_passes(tmp_path):
    result = evaluate(LOG.drop("y"), labels=table(POSITIVES), as_of=day(2), gates={"metric": "f1", "min": 0}, **KEYS)
    assert set(result.metrics["metric"]) == {"psi"} and not result.passed
    assert (result.run["rows_used"], result.run["rows_immature"]) == (0, 400)


def test_missing_labels_by_period_need_a_maturity():
    with pytest.raises(EvalcoreError, match=r"Say how long labels take with `labels.maturity`"):
        evaluate(LOG, labels=table(POSITIVES, maturity=None), **KEYS)
    with pytest.raises(EvalcoreError, match=r'labels.maturity: .*"45d"'):
        evaluate(LOG, labels=table(POSITIVES, maturity=45), **KEYS)
    assert evaluate(LOG, labels=table(POSITIVES, maturity="0d"), as_of=day(8), **KEYS).run["rows_immature"] == 200


def test_with_their_time_labels_are_those_that_had_arrived_and_old_files_are_not_opened(tmp_path):
    write_days(LOG.drop("y"), tmp_path / "log")
    write_days(POSITIVES.filter(pl.col("arrived") < day(6)), tmp_path / "labels", "arrived")
    POSITIVES.filter(pl.col("arrived") >= day(6)).write_csv(tmp_path / "labels" / "rest.csv")
    keys = KEYS | {"labels": table(tmp_path / "labels", maturity="1d", time="arrived"), "output": tmp_path / "out"}
    for today in (8, 6, 7):
        known = LOG.with_columns(
            y=pl.col("id").is_in(POSITIVES.filter(pl.col("arrived") <= day(today))["id"].implode())
        )
        plain = evaluate(known.filter(pl.col("day") < day(today - 1)), **KEYS)
        assert_same_results(of_labels(evaluate(tmp_path / "log", as_of=day(today), **keys)), of_labels(plain))
    (tmp_path / "labels" / "rest.csv").unlink()
    write_days(POSITIVES, tmp_path / "labels", "arrived")
    for spoiled in ("log/day=2026-01-01", "labels/arrived=2026-01-01", "labels/arrived=2026-01-11"):
        (tmp_path / spoiled / "0.parquet").write_bytes(b"PAR1")
    assert evaluate(tmp_path / "log", as_of=day(8), lookback=5, **keys).run["rows_used"] == 600


def test_labels_of_pruned_predictions_are_no_sign_of_wrong_keys_but_wrong_keys_still_are(tmp_path):
    write_days(LOG.drop("y"), tmp_path / "log")
    keys = KEYS | {"lookback": 2, "as_of": day(8), "output": tmp_path / "out"}
    for _ in range(2):
        assert evaluate(tmp_path / "log", labels=table(POSITIVES, maturity="0d"), **keys).run["rows_used"] == 200
    wrong = POSITIVES.with_columns(id=pl.when(pl.col("id") % 4 > 0).then(-pl.col("id")).otherwise("id"))
    with pytest.raises(EvalcoreError, match="match no prediction"):
        evaluate(tmp_path / "log", labels=table(wrong, maturity="0d"), **keys)


REVIEWS = pl.DataFrame(
    {"id": [1, 1, 1, 2, 2, 3, 3], "y": [0, 1, 0, 1, 0, 0, 1], "t": [9, 10, 11, 9, 100, 5, None], "same": 1}
)


@pytest.mark.parametrize(
    ("keep", "labels"),
    [({"first": "t"}, [0, 1, 0]), ({"last": "t"}, [0, 0, 0]), ("any", [1, 1, 1]), ({"last": "same"}, [1, 1, 1])],
)
@pytest.mark.parametrize("as_time", [False, True])
def test_keep_chooses_one_label_whatever_the_files(tmp_path, keep, labels, as_time):
    reviews = REVIEWS.with_columns(t=datetime(2026, 1, 1) + pl.duration(hours="t")) if as_time else REVIEWS
    log = pl.DataFrame({"id": [1, 2, 3], "guess": [0, 1, 1], "w": [1, 10, 100]})
    keys = {"label": "y", "models": {"m": {"prediction": "guess"}}, "count": "w", "output": tmp_path / "out"}
    log.write_parquet(tmp_path / "log.parquet")
    keys["labels"] = {"source": tmp_path / "labels", "on": "id", "keep": keep}
    reviews[::2].write_parquet(tmp_path / "labels" / "1.parquet", mkdir=True)
    evaluate(tmp_path / "log.parquet", **keys)
    reviews[1::2].write_csv(tmp_path / "labels" / "2.csv")
    result = evaluate(tmp_path / "log.parquet", **keys)
    assert cells(result) == cells(
        evaluate(log.with_columns(y=pl.Series(labels)), **keys | {"labels": None, "output": None})
    )
    assert result.run["labels_matched"] == 7


@pytest.mark.parametrize("suffix", ["parquet", "csv", "ndjson"])
def test_the_spec_sees_the_label_tables_columns(tmp_path, suffix):
    positives = POSITIVES.drop("y").with_columns(kind=pl.when(pl.col("id") % 3 == 0).then(pl.lit("theft")))
    positives = positives.with_columns(country=pl.lit("not the predictions'"))
    keys = KEYS | {
        "derive": {"y": "arrived - day < 2", "cost": "coalesce(2 * loss, w)"},
        "where": "kind is distinct from 'theft' or country = 'JP'",
        "by": "kind",
        "weight": "cost",
    }
    write_days(LOG.drop("y"), tmp_path / "log")
    (tmp_path / "labels").mkdir()
    for number, part in enumerate(positives.filter(pl.col("id") >= 200).iter_slices(250)):  # day 1 has none
        getattr(part, f"write_{suffix}")(tmp_path / "labels" / f"{number}.{suffix}")
        result = evaluate(tmp_path / "log", labels=table(tmp_path / "labels"), output=tmp_path / "out", **keys)
    joined = LOG.drop("y").join(positives.filter(pl.col("id") >= 200).drop("country"), "id", "left")
    keys["derive"]["y"] = "coalesce(arrived - day < 2, false)"
    assert_same_results(of_labels(result), of_labels(evaluate(joined, **keys)))


def test_a_changed_column_of_a_label_restates_its_period(tmp_path):
    write_days(LOG.drop("y"), tmp_path / "log")
    keys = KEYS | {"derive": {"cost": "if(y, loss, 1)"}, "weight": "cost"}
    for change in (0, 5):
        labels = POSITIVES.with_columns(pl.col("loss") + change * (pl.col("id") == pl.min("id")))
        labels.write_parquet(tmp_path / "labels.parquet")
        result = evaluate(tmp_path / "log", labels=table(tmp_path / "labels.parquet"), output=tmp_path / "out", **keys)
    assert result.run["files_read"] == 1
    assert_same_results(of_labels(result), of_labels(evaluate(LOG.join(labels.drop("y"), "id", "left"), **keys)))


def test_trials_can_get_their_positives_late():
    log = pl.DataFrame({"id": [1, 2], "shown": [10, 5], "s": [0.1, 0.7]})
    labels = {"source": pl.DataFrame({"id": [2], "clicks": [3]}), "on": "id", "missing": 0}
    result = evaluate(log, label="clicks", trials="shown", models={"m": "s"}, labels=labels)
    assert cells(result) == {("0", "0"): 10, ("0", "1"): 2, ("1", "1"): 3}


def test_maturity_is_on_the_wall_clock():
    log = pl.DataFrame({"id": range(6), "a": 0.5, "day": [date(2026, 3, 25) + timedelta(n) for n in range(6)]})
    labels = table(log.select("id", y=True))
    result = evaluate(log, labels=labels, as_of=date(2026, 3, 31), timezone="Europe/Berlin", **KEYS)
    assert result.run["rows_used"] == 3


@pytest.mark.parametrize("where", [None, "shop is distinct from 'test'"])
def test_any_takes_a_label_row_whose_derived_label_is_positive(where):
    log = pl.DataFrame({"id": [1, 2, 3, 4], "served": day(11), "a": 0.9, "n": [1, 10, 100, 1000]})
    orders = [
        (1, 2, "a"),
        (1, 13, "a"),
        (1, 13, "a"),
        (1, 30, "a"),
        (2, 2, "a"),
        (2, 30, "a"),
        (4, 12, "test"),
        (4, 30, "a"),
    ]
    orders = pl.DataFrame(
        [(key, day(bought), shop) for key, bought, shop in orders], ["id", "bought", "shop"], orient="row"
    )
    keys = {"derive": {"y": "bought - served between 0 and 7"}, "where": where, "count": "n"}
    result = evaluate(log, label="y", models={"a": "a"}, labels=table(orders, keep="any", maturity=None), **keys)
    assert cells(result) == {("true", "true"): (positives := 1 if where else 1001), ("false", "true"): 1111 - positives}


@pytest.mark.parametrize("keys", [{"weight": "cost"}, {"where": "loss is null"}], ids=str)
def test_psi_depends_neither_on_late_weights_nor_on_the_lookback(tmp_path, keys):
    write_days(POSITIVES, tmp_path, "arrived")
    labels = table(tmp_path, time="arrived", maturity=timedelta(3))
    keys = KEYS | keys | {"labels": labels, "derive": {"cost": "coalesce(100 * loss, 1)"}, "psi_reference": day(1)}
    short = evaluate(LOG.drop("y"), lookback=2, **keys, as_of=day(8))
    other = evaluate(LOG, **KEYS) if "weight" in keys else evaluate(LOG.drop("y"), **keys, as_of=day(8))
    assert value(short, "psi", period=datetime(2026, 1, 8)) == pytest.approx(
        value(other, "psi", period=datetime(2026, 1, 8))
    )


def test_a_label_feed_that_stopped_before_the_lookback_is_refused(tmp_path):
    write_days(POSITIVES.filter(pl.col("arrived") < day(3)), tmp_path, "arrived")
    with pytest.raises(EvalcoreError, match=r"No label .* has arrived since 2026-01-04"):
        evaluate(LOG, labels=table(tmp_path, time="arrived", maturity="1d"), lookback=4, as_of=day(8), **KEYS)
