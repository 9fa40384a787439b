"""The values that yardstick publishes for its example tables, from every kind of source."""

import json
from functools import cache

import polars as pl
import pytest
from support import cells, value

import evalcore

NAMES = {
    "auc": "roc_auc",
    "auc_ovr": "roc_auc",
    "auc_ovo_hand_till": "roc_auc_ovo_macro",
    "sensitivity": "recall",
    "ppv": "precision",
}


@pytest.fixture(params=["csv", "xlsx", "parquet", "frame"])
def load(request, shared_data, tmp_path):
    def loaded(name):
        source = shared_data / name / "data.csv"
        frame = pl.read_csv(source)
        if request.param == "frame":
            source = frame
        elif request.param != "csv":
            source = tmp_path / f"data.{request.param}"
            (frame.write_excel if request.param == "xlsx" else frame.write_parquet)(source)
        return source, json.loads((shared_data / name / "expected.json").read_text())["published"]

    return loaded


def look_up(key, evaluate):
    """Our figure for one of the published keys."""
    weight = "weight" if key.startswith("weighted_rows.") else None
    name, _, fold = key.removeprefix("weighted_rows.").partition(".")
    name = NAMES.get(name, name)
    stem, _, average = name.rpartition("_")
    name, average = (NAMES.get(stem, stem), average) if average in ("macro", "micro", "weighted") else (name, None)
    if "_to_" in fold:
        return value(evaluate(None, "Resample >= 'Fold06'"), name, average=average)
    result = evaluate(weight, None)
    if name == "npv":
        return cells(result)["norm", "norm"] / (cells(result)["norm", "norm"] + cells(result)["abnorm", "norm"])
    if name.startswith("confusion"):
        return [cells(result)[a, p] for a in ("abnorm", "norm") for p in ("abnorm", "norm")]
    if name == "pr_auc_trapezoid":
        precision = pl.col("precision").fill_null(1)
        return result.curves.select((pl.col("tpr").diff() * (precision + precision.shift()) / 2).sum()).item()
    return value(result, name, average=average, **({"slice": fold} if fold else {}))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        (
            "hpc_cv",
            {
                "label": "obs",
                "by": "Resample",
                "models": {"m": {"scores": ["VF", "F", "M", "L"], "prediction": "pred"}},
            },
        ),
        ("two_class_example", {"label": "truth", "positive": "Class1", "models": {"m": "Class1"}}),
        ("pathology", {"label": "pathology", "positive": "abnorm", "models": {"m": {"prediction": "scan"}}}),
    ],
)
def test_published_values(load, name, keys):
    source, published = load(name)
    evaluate = cache(lambda weight, where: evalcore.evaluate(source, weight=weight, where=where, **keys))
    assert published
    for key, figure in published.items():
        expected = [n for line in figure["value"] for n in line] if key.startswith("confusion") else figure["value"]
        assert look_up(key, evaluate) == pytest.approx(expected, abs=figure["abs_tol"], rel=0), key
