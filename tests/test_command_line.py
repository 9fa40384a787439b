import json
import os
import re
import subprocess
import sys

import polars as pl
import pytest
from support import ROOT

from evalcore.cli import commands, options

LOG = pl.DataFrame({"y": [0, 1, 0, 1], "a": [0.1, 0.8, 0.5, 0.3], "g": ["=1+1", "-1", "\x1b[31m", "猫"]})


@pytest.fixture(scope="module")
def published(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    LOG.write_parquet(folder / "log.parquet")
    gate = 'gates = [{ metric = "accuracy", min = 0.5, by = "g" }]'
    done = cli(
        "evaluate",
        "log.parquet",
        "--label",
        "y",
        "--score",
        "a",
        "--by",
        "g",
        "--output",
        "out",
        "--set",
        gate,
        cwd=folder,
    )
    return folder, done


def test_a_failed_gate_still_publishes_and_exits_1(published):
    folder, done = published
    assert (done.returncode, done.stderr) == (1, "")
    assert re.search(r"a +0\.7500", done.stdout) and "2 of 4 checks passed" in done.stdout and "\x1b" not in done.stdout
    [run] = folder.glob("out/evaluation/runs/*")
    assert f"Results: {run}" in done.stdout and (run / "report.html").exists()


def test_output_is_utf_8_whatever_the_code_page(published, cli):
    query = "select distinct slice from metrics where slice = '猫'"
    code_page = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = cli("query", published[0] / "out", query, "--format", "csv", env=code_page, encoding="utf-8")
    assert done.stdout == "slice\n猫\n"


def test_query_formats(published, cli):
    out = published[0] / "out"
    query = "select slice, sum(count) as n from confusion where slice_by = 'g' group by all order by slice"
    assert json.loads(cli("query", out, query, "--format", "json").stdout) == [
        {"slice": name, "n": 1} for name in sorted(LOG["g"])
    ]
    assert cli("query", out, query, "--format", "csv").stdout.split("\n")[2:5] == ["-1,1", "'=1+1,1", "猫,1"]
    table = cli("query", out, query).stdout
    assert "猫" in table and "\x1b" not in table
    assert (
        json.loads(cli("query", out, "from runs, curves limit 1", "--format", "json").stdout)[0]["threshold"] == "inf"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "log.parquet", "--label", "z", "--score", "a"], "no column 'z'"),
        (["evaluate", "log.parquet", "--label", "y"], "models: this key is required"),
        (["evaluate", "log.parquet", "--lable", "y"], "--label"),
        (["query", "out", "select nothing from metrics"], "nothing"),
        (["query", "absent", "select 1"], "no results in absent"),
        (["run", "absent.toml"], "Cannot read the spec"),
        (["run", "log.parquet"], "not valid TOML"),
    ],
)
def test_bad_input_exits_2_without_a_traceback(published, cli, arguments, message):
    done = cli(*arguments, cwd=published[0])
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("text", "name", "scores"),
    [
        ("M1_C1,M1_C2", "M1", ["M1_C1", "M1_C2"]),
        ('best="a,b",c', "best", ["a,b", "c"]),
        ("m2_{class}", "m2", "m2_{class}"),
        ("cat,dog", "model", ["cat", "dog"]),
        ("probs", "probs", "probs"),
    ],
)
def test_multiclass_models_need_no_spec_file(text, name, scores):
    assert options.spec_keys({"scores": (text,)}) == {"models": {name: {"scores": scores}}}


def test_help_imports_no_engine():
    script = "import sys, evalcore.cli; assert not {'polars', 'duckdb', 'pydantic', 'prefect'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("command", commands.commands)
def test_every_command_is_documented(command):
    assert f"evalcore {command} " in (ROOT / "docs" / "commands.md").read_text()


def test_without_an_output_the_details_are_printed(published, cli):
    options = ["--prediction", "y", "--by", "g", "--baseline", "y", "--set", "operating_points.f1 = true"]
    printed = cli("evaluate", "log.parquet", "--label", "y", "--score", "a", *options, cwd=published[0]).stdout
    assert re.search(r"g = -1 +a .* 1\.0000", printed) and re.search(r"a - y +accuracy +-0\.5000 +0\.5", printed)
    assert re.search(r"f1 +a +1 +0\.8000 +0\.3", printed)


def test_a_spec_runs_without_prefect(cli, tmp_path):
    (tmp_path / "prefect.py").write_text("raise ImportError('not here')")
    (tmp_path / "log.csv").write_text("y,s\n0,0.1\n0,0.6\n1,0.4\n1,0.9\n")
    gate = 'gates = { metric = "roc_auc", min = 0.8 }'
    (tmp_path / "ci.toml").write_text(f'source = "log.csv"\nlabel = "y"\nmodels.m = "s"\n{gate}')
    done = cli("run", "ci.toml", "--local", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "") and "0.7500" in done.stdout
