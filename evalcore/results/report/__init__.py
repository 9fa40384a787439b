"""One self-contained HTML page for a run. Its tables are cut short, so its size does not grow with slices."""

import base64
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from evalcore.aggregate.slices import describe_slice
from evalcore.layout import file_name
from evalcore.metrics import METRICS, metric_named
from evalcore.results.overview import Overview
from evalcore.results.summary import (
    ASKED_FOR,
    HEADLINES,
    describe_period,
    headline_metrics,
    metric_columns,
    summarise,
    unused_input,
)
from evalcore.results.weak_spots import confused_pairs
from evalcore.tables import LEFT_OUT_REASONS, Tables, headline_rows

MAX_ROWS = 40
MAX_MODELS_PICTURED = 6
OVERVIEW_PLOTS_ELSEWHERE = ("over_time", "worst_slices")


def write_report(overview: Overview, folder: Path, failures: list[str]) -> None:
    """Write `report.html` into a run's folder, with the plots that are already there."""
    page = _environment().get_template("report.html").render(_contents(overview, folder / "plots"), failures=failures)
    (folder / "report.html").write_text(page, encoding="utf-8")


def summary_html(tables: Tables) -> str:
    return _environment().get_template("summary.html").render(summary=summarise(tables))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("evalcore.results.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": _formatter(".4f"),
        "signed": _formatter("+.4f"),
        "whole": _formatter(",.0f"),
        "short": _formatter(".6g"),
    }
    environment.filters["chance"] = lambda p: "–" if p is None else "< 0.0001" if p < 1e-4 else f"{p:.4f}"
    environment.globals |= {"describe_slice": describe_slice, "metric_named": metric_named}
    return environment


def _formatter(style: str) -> Callable[[float | None], str]:
    return lambda value: "–" if value is None else format(value, style)


def _contents(overview: Overview, plots: Path) -> dict[str, Any]:
    run, tables = overview.run, overview.tables
    task, main = run["task"], pl.col("metric").is_in(HEADLINES[run["task"]]) | pl.col("metric").str.contains(ASKED_FOR)
    summary = summarise(tables)
    models = [row[0] for row in summary.rows]
    overall = overview.overall("metrics")
    gates = tables.scan("gates").drop_nulls("passed").collect().sort("passed", maintain_order=True)
    comparisons = headline_rows(overview.overall("comparisons").filter(main), task).drop_nulls("difference")
    by_class = overall.filter(main).drop_nulls("class") if task != "binary" else overall.clear()
    left_out = tables.scan("left_out").group_by("reason").agg(pl.col("rows").sum()).sort("reason").collect()
    return {
        "run": run,
        "spec": json.dumps(json.loads(run["spec"]), indent=2, ensure_ascii=False),
        "summary": summary,
        "gates": _cut(gates),
        "failed_gates": gates.height - gates["passed"].sum(),
        "intervals": {(row["model"], row["metric"]): row for row in headline_metrics(tables).to_dicts()},
        "comparisons": _cut(comparisons),
        "has_arms": "model_column" in json.loads(run["spec"]),
        "operating_points": _cut(overview.overall("operating_points")),
        "class_metrics": (
            class_metrics := [name for name in summary.header[1:] if name in METRICS and METRICS[name].averages]
        ),
        "classes": _classes(_wide(by_class, ["class"], class_metrics), class_metrics),
        "slices": _slices(overview, summary.header[1:]),
        "confused_pairs": _confused_pairs(tables) if by_class.height else None,
        "left_out": [(rows, LEFT_OUT_REASONS[reason]) for reason, rows in left_out.iter_rows()],
        "unused_input": unused_input(run),
        "references": _psi_references(run),
        "overview": _pictures(plots),
        "pictures": {model: _pictures(plots / file_name(model)) for model in models[:MAX_MODELS_PICTURED]},
        "elsewhere": OVERVIEW_PLOTS_ELSEWHERE,
    }


def _psi_references(run: dict[str, Any]) -> list[tuple[tuple[str, str], list[str]]]:
    """The first and the last period of each, with the models that have it."""
    models: dict[tuple[str, str], list[str]] = {}
    for own in run["psi_references"] or ():
        models.setdefault((describe_period(own["first"]), describe_period(own["last"])), []).append(own["model"])
    return list(models.items())[:MAX_ROWS]


def _wide(metrics: pl.DataFrame, keys: list[str], names: list[str]) -> pl.DataFrame:
    """A row for each model and key, with a column for each metric."""
    wide = metrics.group_by(*keys, "model", maintain_order=True).agg(pl.col("support").max(), *metric_columns(names))
    return wide.with_row_index().sort(pl.min("index").over(keys), maintain_order=True)


def _classes(rows: pl.DataFrame, metrics: list[str]) -> dict[str, Any]:
    if rows.height <= MAX_ROWS or not metrics:
        return _cut(rows)
    metric = metrics[0]
    worst_first = rows.sort(pl.min(metric).over("class"), nulls_last=True, maintain_order=True)
    return _cut(worst_first, shown=f"the classes with the lowest {metric}")


def _confused_pairs(tables: Tables) -> dict[str, Any]:
    return _cut(confused_pairs(tables).sort("weight", descending=True, maintain_order=True), 10)


def _slices(overview: Overview, metrics: list[str]) -> dict[str, Any]:
    """The slices are chosen first, since there may be too many to fetch the metrics of all."""
    keys = ["slice_by", "slice"]
    rows = overview.tables.all_time("metrics").filter(pl.col("metric").is_in(metrics), pl.col("slice_by") != "all")
    sizes = rows.filter(metric=metrics[0]).group_by(*keys, "model", maintain_order=True).agg(pl.max("support"))
    chosen, shown = sizes.with_row_index().sort(pl.min("index").over(keys), maintain_order=True).collect(), ""
    if (count := chosen.height) > MAX_ROWS:
        weak = overview.worst_slices.select(keys).unique(maintain_order=True).with_row_index("rank")
        ranked = chosen.join(weak, keys, "left", nulls_equal=True, maintain_order="left")
        chosen = ranked.sort("rank", -pl.col("support"), nulls_last=True, maintain_order=True).head(MAX_ROWS)
        shown = "any slices that are clearly worse, and then the largest"
    candidates = rows.filter(pl.col("slice").is_in(chosen["slice"].implode(), nulls_equal=True)).collect()
    wide = _wide(headline_rows(candidates, overview.run["task"]), keys, metrics)
    listed = chosen.select(*keys, "model").join(wide, [*keys, "model"], nulls_equal=True, maintain_order="left")
    return _cut(listed, shown=shown) | {"more": count - chosen.height}


def _cut(rows: pl.DataFrame, most: int = MAX_ROWS, shown: str = "") -> dict[str, Any]:
    return {"rows": rows.head(most).to_dicts(), "more": max(rows.height - most, 0), "shown": shown}


def _pictures(folder: Path) -> dict[str, str]:
    files = sorted(
        folder.glob("*.png"),
        key=lambda file: (
            not file.stem.startswith("confusion"),
            file.stem != "roc",
            file.stem == "calibration",
            file.stem,
        ),
    )
    return {file.stem: base64.b64encode(file.read_bytes()).decode() for file in files}
