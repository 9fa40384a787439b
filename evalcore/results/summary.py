"""A run in a few lines, for the terminal, a notebook or a Prefect artifact."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from evalcore.aggregate.slices import describe_slice
from evalcore.paths import AnyPath
from evalcore.results.formatting import as_markdown, as_text, describe_period, markdown_text, printable
from evalcore.tables import LEFT_OUT_REASONS, Tables, headline_rows

HEADLINES = {
    "binary": ["roc_auc", "average_precision", "log_loss", "adaptive_ece", "accuracy", "precision", "recall", "f1"],
    "multiclass": ["roc_auc", "roc_auc_ovo", "average_precision", "log_loss", "accuracy", "f1"],
    "multilabel": ["roc_auc", "average_precision", "log_loss", "accuracy", "precision", "recall", "f1"],
    "detection": ["ap", "ap_50", "ap_75", "ar", "precision", "recall", "f1"],
}
ASKED_FOR = r"^(group_auc|kappa_quadratic|(ndcg|accuracy)_at_.*|ap_\d+)$"
"""Metrics that a spec has only if it asks for them."""
MAX_ROWS_SHOWN = 12
ERRORS_FILE = "errors.txt"
"""In a run's folder, if a plot or the report failed."""


class Summary(NamedTuple):
    name: str
    extent: str
    """How many rows and classes."""
    header: list[str]
    rows: list[list[str]]
    about_metrics: list[str]
    about_run: list[str]

    @property
    def title(self) -> str:
        return f"{self.name}: {self.extent}"

    @property
    def notes(self) -> list[str]:
        return self.about_metrics + self.about_run


def summarise(tables: Tables, describe_metric: Callable[[str], str] = str) -> Summary:
    run = tables.run
    metrics = headline_metrics(tables)
    is_measured = pl.col("value").is_not_null() & ((pl.col("metric") != "coverage") | (pl.col("value") < 1))
    measured = set(metrics.filter(is_measured)["metric"])
    asked = metrics.filter(pl.col("metric").str.contains(ASKED_FOR))["metric"].unique(maintain_order=True)
    names = [
        name for name in dict.fromkeys([*HEADLINES[run["task"]], *asked, "coverage", "psi"]) if name in measured
    ] or HEADLINES[run["task"]]
    metrics = metrics.filter(pl.col("metric").is_in([*names, *HEADLINES[run["task"]]]))
    values = {(model, name): value for model, name, value in metrics.select("model", "metric", "value").iter_rows()}
    rows = [[model, *(_number(values.get((model, name))) for name in names)] for model in run["models"]]
    classes = f"positive class {run['positive']!r}" if run["positive"] else f"{len(run['classes']):,} classes"
    classes = "no labels" if "psi" in names else classes
    unit = "detections" if run["task"] == "detection" else "rows"
    extent = f"{run['rows_used']:,} {unit}, {classes}"
    about_intervals = [independence(run)] if metrics["ci_low"].count() or run["unit"] else []
    notes = _about_metrics(run["task"], metrics, describe_metric) + about_intervals, _about_run(tables)
    return Summary(run["evaluation"], extent, ["model", *names], rows, *notes)


def independence(run: dict[str, Any]) -> str:
    if run["unit"]:
        return f"Intervals and tests take the values of {run['unit']!r} to be independent, and not the rows."
    if run["task"] == "detection":
        return (
            "Intervals and tests take images to be independent. If one video or site has many, name it as the `unit`."
        )
    return "Intervals and tests take rows to be independent. If one user or device has many, name it as the `unit`."


def headline_metrics(tables: Tables) -> pl.DataFrame:
    """A row for each model and metric, over all time. Without labels, there is only the latest period's `psi`."""
    rows = tables.overall("metrics")
    if rows.is_empty():
        rows = tables.by_period("metrics").filter(slice_by="all", periods=1).collect()
        rows = rows.filter(pl.col("period") == pl.max("period").over("model"))
    return headline_rows(rows, tables.run["task"])


def metric_columns(names: list[str]) -> list[pl.Expr]:
    """Aggregations that turn a group's rows into a column for each metric."""
    return [pl.col("value").filter(pl.col("metric") == name).first().alias(name) for name in names]


def _about_metrics(task: str, metrics: pl.DataFrame, describe_metric: Callable[[str], str]) -> list[str]:
    notes = []
    if latest := metrics["period"].max():
        notes.append(f"PSI is that of each model's latest period, up to {describe_period(latest)}.")
    elif task == "multiclass":
        notes.append("Log loss and accuracy are of all classes together. The others are macro averages.")
    elif task == "multilabel":
        notes.append("Accuracy is the share of rows with every class right. The others are macro averages.")
    elif task == "detection":
        notes.append("Metrics that each class has are macro averages.")
    if bound := metrics.filter(metric="roc_auc").select(pl.col("error_bound").max()).item():
        notes.append(f"ROC AUC is within {bound:.1e} of the exact value.")
    explained = metrics.drop_nulls("reason").group_by("model", "reason", maintain_order=True).agg("metric")
    for model, reason, names in explained.iter_rows():
        notes.append(f"{model}, {', '.join(map(describe_metric, names))}: {reason}.")
    return notes


def unused_input(run: dict[str, Any]) -> list[str]:
    notes = [f"Files skipped, as they hold no data: {run['files_skipped']:,}."] if run["files_skipped"] else []
    if run["files_pruned"]:
        notes.append(f"Files passed over by `where`, `lookback` or `as_of`: {run['files_pruned']:,}.")
    if run["images_unlabelled"]:
        notes.append(f"Images that await their labels: {run['images_unlabelled']:,}.")
    if run["labels_unmatched"]:
        where = " in the other files" if run["files_pruned"] else ""
        notes.append(
            f"Labels that matched no prediction{where}: {run['labels_unmatched']:,} of {run['labels_read']:,}."
        )
    return notes


def _about_run(tables: Tables) -> list[str]:
    run, notes = tables.run, []
    if run["is_backfill"]:
        notes.append(f"This is a backfill as of {run['as_of']:%Y-%m-%d %H:%M} UTC. The latest result stays as it is.")
    left_out = [f"{run[f'rows_{key}']:,} {why}" for key, why in LEFT_OUT_REASONS.items() if run[f"rows_{key}"]]
    if left_out:
        notes.append(f"Rows left out: {', '.join(left_out)}.")
    if run["files_reused"]:
        notes.append(f"Files: {run['files_read']:,} read, {run['files_reused']:,} reused.")
    notes += [*unused_input(run), *(run["notes"] or ())]
    gates = tables.scan("gates").drop_nulls("passed").collect()
    failed = gates.filter(~pl.col("passed"))
    if gates.height:
        notes.append(f"Gates: {gates.height - failed.height:,} of {gates.height:,} checks passed.")
    notes += [
        f"FAILED {gate['gate']} ({gate['model']}, {describe_view(gate)}): {gate['reason']}."
        for gate in failed.head(MAX_ROWS_SHOWN).iter_rows(named=True)
    ]
    if failed.height > MAX_ROWS_SHOWN:
        notes.append(f"{failed.height - MAX_ROWS_SHOWN:,} more failures are in the `gates` table.")
    return notes


def describe_view(row: Mapping[str, Any]) -> str:
    slice_ = describe_slice(row["slice_by"], row["slice"])
    if not row["period"]:
        return slice_
    period = describe_period(row["period"])
    return period if row["slice_by"] == "all" else f"{slice_}, {period}"


def _details(tables: Tables, names: list[str]) -> Iterator[list[list[str]]]:
    """The first rows of what else was asked for, each as a table with its header."""
    by_period = list(dict.fromkeys([*names, "psi"])) if tables.run["psi_references"] else names
    task, is_shown = tables.run["task"], pl.col("metric").is_in(by_period)
    views = tables.scan("metrics").filter(is_shown, (pl.col("slice_by") == "all") != pl.col("period").is_null())
    metrics = headline_rows(views.filter(pl.col("periods").fill_null(1) == 1).collect(), task)
    wide = metrics.group_by("slice_by", "slice", "period", "model", maintain_order=True).agg(metric_columns(by_period))
    for title, shown, rows in (
        ("slice", names, wide.filter(pl.col("period").is_null())),
        ("period", by_period, wide.drop_nulls("period").sort("period", descending=True, maintain_order=True)),
    ):
        yield _first_rows([title, "model", *shown], rows, partial(_cells_of_view, shown))
    differences = headline_rows(tables.overall("comparisons").filter(is_shown), task).drop_nulls("difference")
    yield _first_rows(
        ["comparison", "metric", "difference", "p_value"],
        differences.sort(pl.col("p_value").is_null(), maintain_order=True),
        lambda row: [
            f"{row['model']} - {row['baseline']}",
            row["metric"],
            _number(row["difference"], "+.4f"),
            _number(row["p_value"], ".2g"),
        ],
    )
    yield _first_rows(
        ["operating point", "model", "class", "value", "threshold"],
        tables.overall("operating_points"),
        lambda row: [
            row["point"] if row["target"] is None else f"{row['point']} {row['target']}",
            row["model"],
            row["class"] or "(all)",
            _number(row["value"]),
            _number(row["threshold"], ""),
        ],
    )


def _cells_of_view(metrics: list[str], row: dict[str, Any]) -> list[str]:
    return [describe_view(row), row["model"], *(_number(row[name]) for name in metrics)]


def _first_rows(header: list[str], rows: pl.DataFrame, cells: Callable[[dict[str, Any]], list[str]]) -> list[list[str]]:
    shown = [cells(row) for row in rows.head(MAX_ROWS_SHOWN).iter_rows(named=True)]
    more = [[f"({rows.height - len(shown):,} more)", *[""] * (len(header) - 1)]] if rows.height > len(shown) else []
    return [header, *shown, *more] if shown else []


def _number(value: float | None, style: str = ".4f") -> str:
    return "-" if value is None else format(value, style)


def _notes(summary: Summary, path: AnyPath | None) -> list[str]:
    if not path:
        return summary.notes
    failed = [f"A plot or the report could not be made; see {ERRORS_FILE}."] if (path / ERRORS_FILE).exists() else []
    return [*summary.notes, *failed, f"Results: {path}"]


def summary_text(tables: Tables, path: AnyPath | None) -> str:
    summary = summarise(tables)
    # A published run has its report for the details.
    details = [] if path else filter(None, _details(tables, summary.header[1:]))
    notes = "\n".join(_notes(summary, path))
    batches = map(as_text, [[summary.header, *summary.rows], *details])
    return printable("\n\n".join([summary.title, *batches, notes]).rstrip())


def summary_markdown(tables: Tables, path: AnyPath | None) -> str:
    summary = summarise(tables)
    table = as_markdown([summary.header, *summary.rows])
    return "\n\n".join([f"## {markdown_text(summary.title)}", table, *map(markdown_text, _notes(summary, path))])
