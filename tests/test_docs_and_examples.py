"""The manual's queries and the examples run."""

import re
import shutil
import subprocess
import sys

import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score
from support import ROOT, value

import evalcore
from evalcore.demo import write_demo
from evalcore.pipeline import run_evaluation
from evalcore.spec import ClassificationSpec, load_spec
from evalcore.tables import SCHEMAS

pytestmark = pytest.mark.usefixtures("no_pictures")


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


def test_digits(tmp_path):
    folder = example("digits", tmp_path)
    subprocess.run([sys.executable, folder / "train.py"], check=True)
    result = run_evaluation(load_spec(folder / "digits.toml"))
    predictions = pl.read_parquet(folder / "data" / "predictions.parquet")
    for model in ("bayes", "logistic", "forest"):
        expected = roc_auc_score(predictions["digit"], predictions[model].to_numpy(), multi_class="ovo")
        assert value(result, "roc_auc_ovo", model=model, average="macro") == approx(expected)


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
    assert [key for key in ClassificationSpec.model_fields if f"`{key}`" not in spec] == ["task"]
    assert not [table for table in SCHEMAS if f"| `{table}` |" not in tables]
