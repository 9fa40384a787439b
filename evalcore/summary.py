"""A run in a few lines, for the terminal, a notebook or a Prefect artifact."""

import re
from pathlib import Path
from typing import NamedTuple

import polars as pl

from evalcore.slices import describe_slice
from evalcore.tables import LEFT_OUT_REASONS, Tables, headline_rows

HEADLINES = {
    "binary": ["roc_auc", "average_precision", "log_loss", "accuracy", "precision", "recall", "f1"],
    "multiclass": ["roc_auc", "roc_auc_ovo", "average_precision", "log_loss", "accuracy", "f1"],
    "detection": ["ap", "ap_50", "ap_75", "ar_100", "precision", "recall", "f1"],
}
MOST_FAILURES_SHOWN = 10


class Summary(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    about_metrics: list[str]
    about_run: list[str]

    @property
    def notes(self) -> list[str]:
        return self.about_metrics + self.about_run


def summarise(tables: Tables) -> Summary:
    run = tables.run
    names = HEADLINES[run["task"]]
    metrics = headline_rows(tables.overall("metrics"), run["task"]).filter(pl.col("metric").is_in(names))
    names = [name for name in names if metrics.filter(metric=name)["value"].count()] or names
    values = {
        (model, name): value for model, name, value in metrics.select("model", "metric", "value").iter_rows()
    }
    rows = [
        [model, *("-" if values[model, name] is None else f"{values[model, name]:.4f}" for name in names)]
        for model in metrics["model"].unique(maintain_order=True)
    ]
    classes = f"positive class {run['positive']!r}" if run["positive"] else f"{len(run['classes']):,} classes"
    unit = "detections" if run["task"] == "detection" else "rows"
    title = f"{run['evaluation']}: {run['rows_used']:,} {unit}, {classes}"
    return Summary(title, ["model", *names], rows, _about_metrics(run["task"], metrics), _about_run(tables))


def _about_metrics(task: str, metrics: pl.DataFrame) -> list[str]:
    notes = []
    if task != "binary":
        notes.append("Metrics that each class has are macro averages.")
    if bound := metrics.filter(metric="roc_auc").select(pl.col("error_bound").max()).item():
        notes.append(f"ROC AUC is within {bound:.1e} of the exact value.")
    explained = metrics.drop_nulls("reason").group_by("model", "reason", maintain_order=True).agg("metric")
    notes += [f"{model}, {', '.join(names)}: {reason}." for model, reason, names in explained.iter_rows()]
    return notes


def _about_run(tables: Tables) -> list[str]:
    run, notes = tables.run, []
    left_out = [
        f"{run[f'rows_{key}']:,} {why}" for key, why in LEFT_OUT_REASONS.items() if run[f"rows_{key}"]
    ]
    if left_out:
        notes.append(f"Rows left out: {', '.join(left_out)}.")
    if run["files_reused"]:
        notes.append(f"Files: {run['files_read']:,} read, {run['files_reused']:,} reused.")
    gates = tables.scan("gates").collect()
    failed = gates.filter(~pl.col("passed"))
    if gates.height:
        notes.append(f"Gates: {gates.height - failed.height:,} of {gates.height:,} checks passed.")
    notes += [
        f"FAILED {gate['gate']} ({gate['model']}, {describe_slice(gate['slice_by'], gate['slice'])}): {gate['reason']}."
        for gate in failed.head(MOST_FAILURES_SHOWN).iter_rows(named=True)
    ]
    return notes


def printable(text: str) -> str:
    """Control characters in users' text must not reach a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def summary_text(tables: Tables, path: Path | None) -> str:
    from rich.cells import cell_len

    title, header, rows, about_metrics, about_run = summarise(tables)
    table = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    lines = []
    for model, *values in table:
        padded = model + " " * (widths[0] - cell_len(model))
        lines.append("  ".join([padded, *map(str.rjust, values, widths[1:])]))
    published = [f"Results: {path}"] if path else []
    return printable("\n".join([title, "", *lines, "", *about_metrics, *about_run, *published]).rstrip())


def summary_markdown(tables: Tables, path: Path | None) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text.replace("\n", " "))

    title, header, rows, about_metrics, about_run = summarise(tables)
    table = [list(map(escaped, row)) for row in (header, *rows)]
    table.insert(1, ["---"] * len(header))
    lines = [f"| {' | '.join(row)} |" for row in table]
    published = [f"Results: {path}"] if path else []
    return "\n\n".join(
        [f"## {escaped(title)}", "\n".join(lines), *map(escaped, [*about_metrics, *about_run, *published])]
    )
