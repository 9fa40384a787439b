"""The manual's queries and the examples run."""

import re
import runpy
import shutil
import subprocess
import sys
from datetime import date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score
from support import ROOT, assert_same_results, click_log, row, value, write_days

import evalcore
from evalcore.demo import write_demo
from evalcore.pipeline import run_evaluation
from evalcore.spec import ClassificationSpec, load_spec
from evalcore.tables import SCHEMAS

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")


def example(name, tmp_path):
    return shutil.copytree(
        ROOT / "examples" / name, tmp_path / "examples" / name, ignore=shutil.ignore_patterns("results", "data")
    )


def test_the_cookbook_and_the_nightly_example(tmp_path):
    assert run_evaluation(load_spec(write_demo(tmp_path / "results"))).passed
    connection = evalcore.connect(tmp_path / "results")
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "sql.md").read_text(), re.DOTALL)
    assert len(queries) > 5
    for query in queries:
        assert connection.sql(query).pl().height, query
    assert run_evaluation(load_spec(example("nightly", tmp_path) / "nightly.toml")).gates.height == 7


@pytest.mark.long
def test_digits(tmp_path):
    folder = example("digits", tmp_path)
    subprocess.run([sys.executable, folder / "train.py"], check=True)
    result = run_evaluation(load_spec(folder / "digits.toml"))
    predictions = pl.read_parquet(folder / "data" / "predictions.parquet")
    for model in ("bayes", "logistic", "forest"):
        expected = roc_auc_score(predictions["digit"], predictions[model].to_numpy(), multi_class="ovo")
        assert value(result, "roc_auc_ovo", model=model, average="macro") == approx(expected)


def nights(folder, spec, days):
    return [run_evaluation(load_spec(folder / spec, day)) for day in days]


@pytest.mark.long
def test_the_click_job_night_after_night(tmp_path):
    runpy.run_path(str((folder := example("clicks", tmp_path)) / "make_data.py"))
    log = pl.read_parquet(
        folder / "data", missing_columns="insert", schema=pl.read_parquet_schema(max(folder.glob("data/*/*")))
    )

    def auc(rows, score):
        return roc_auc_score(rows["clicked"], rows[score], sample_weight=rows["weight"])

    before, early, last = nights(folder, "shadow.toml", ["2026-03-06", "2026-03-13", "2026-03-14"])
    assert set(before.gates.filter(~pl.col("passed"))["model"]) == {"challenger"} and early.passed and last.passed
    assert (last.run["files_read"], last.run["files_reused"], last.run["files_pruned"]) == (1, 9, 4)
    shadowed = log.drop_nulls("p_shadow")
    assert value(last, "roc_auc", model="served") == approx(auc(log.filter(pl.col("day").dt.day() > 4), "p_served"))
    assert row(last, "roc_auc", "comparisons")["difference"] == approx(
        auc(shadowed, "p_shadow") - auc(shadowed, "p_served")
    )

    _, last = nights(folder, "arms.toml", ["2026-03-13", "2026-03-14"])
    assert last.passed and last.run["files_read"] == 1 and row(last, "roc_auc", "comparisons")["p_value"] < 0.01
    assert value(last, "roc_auc", model="treatment") == approx(auc(log.filter(arm="treatment"), "p_served"))


@pytest.mark.long
def test_the_fraud_job_night_after_night(tmp_path):
    runpy.run_path(str((folder := example("fraud", tmp_path)) / "make_data.py"))
    *_, sound, drifted, backfill = nights(
        folder, "fraud.toml", ["2026-04-04", "2026-04-05", "2026-04-06", "2026-03-30"]
    )
    assert sound.passed and backfill.passed and backfill.run["is_backfill"]
    assert drifted.gates.select("metric", "period", "passed").rows() == [
        ("recall", datetime(2026, 3, 20), True),
        ("psi", datetime(2026, 4, 5), False),
    ]
    disputes = pl.read_parquet(folder / "data" / "disputes").filter(pl.col("updated") <= date(2026, 4, 6))
    week = pl.read_parquet(folder / "data" / "payments").filter(
        pl.col("day").is_between(date(2026, 3, 14), date(2026, 3, 20))
    )
    rows = week.join(disputes.sort("updated").unique("payment_id", keep="last"), "payment_id")
    fraud = rows.filter(pl.col("opened") - pl.col("day") <= timedelta(14), status="open")
    caught = np.average(fraud["risk"] >= 0.1, weights=fraud["amount"] + fraud["fee"])
    assert drifted.gates["value"][0] == approx(caught)


def test_the_spreadsheet_command_in_the_manual(tmp_path, cli):
    folder = example("spreadsheet", tmp_path)
    [command] = re.findall(r"```sh\nevalcore (.*?)```", (ROOT / "docs" / "text-files.md").read_text(), re.DOTALL)
    printed = cli(*command.replace("\\", "").split(), cwd=tmp_path).stdout
    sheet = pl.read_csv(folder / "scores.csv", skip_rows=2, has_header=False).to_numpy()
    from_csv = run_evaluation(load_spec(folder / "spreadsheet.toml"))
    for number in range(3):
        scores = sheet[:, 1 + 3 * number : 4 + 3 * number]
        expected = sum(roc_auc_score(sheet[:, 0] == c, scores[:, c]) for c in range(3)) / 3
        assert re.search(rf"M{number + 1} +{expected:.4f} +0\.\d{{4}}", printed)
        assert value(from_csv, "roc_auc", model=f"M{number + 1}", average="macro") == approx(expected)
    assert list(tmp_path.glob("results/*/runs/*/plots/roc.png"))


def test_every_key_and_table_is_documented():
    spec, tables = ((ROOT / "docs" / name).read_text() for name in ("spec.md", "tables.md"))
    assert [key for key in ClassificationSpec.model_fields if f"`{key}`" not in spec] == []
    assert not [table for table in SCHEMAS if f"| `{table}` |" not in tables]


def test_another_engine_reads_the_tables_as_the_manual_says(tmp_path):
    for days in (3, 4):
        write_days(click_log(rows=400)[: 100 * days], tmp_path / "log")
        result = evalcore.evaluate(tmp_path / "log", label="y", models={"m": "a"}, time="day", output=tmp_path / "out")
    page = (ROOT / "docs" / "bi-tools.md").read_text()
    files = re.findall(r"\| `(\w+)` \| `(.*)` \|", page)
    polars = pl.SQLContext({name: pl.scan_parquet(tmp_path / "out" / pattern) for name, pattern in files})
    found = polars.execute(re.findall(r"```sql\n(.*?)```", page, re.DOTALL)[0]).collect()
    expected = result.metrics.filter(pl.col("metric") != "psi").select(found.columns)
    assert_same_results(SimpleNamespace(metrics=found), SimpleNamespace(metrics=expected), ["metrics"])
