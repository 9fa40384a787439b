"""The table of metrics by class, with their intervals."""

from collections.abc import Sequence

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.results.formatting import ABSENT, as_latex, as_markdown, as_text, in_one_line, title_of
from evalcore.results.overview import Overview

FORMATS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}
OF_CLASSIFIERS = ("precision", "recall", "specificity", "f1", "roc_auc", "average_precision")
OF_DETECTORS = ("ap", "ap_50", "ap_75", "ar", "precision", "recall")


def metrics_by_class(overview: Overview, metrics: Sequence[str] = ()) -> tuple[list[str], pl.DataFrame]:
    """The metrics to show, and a row for each class or average and model, with a struct for each metric."""
    rows = overview.overall("metrics").filter(pl.col("class").is_not_null() | (pl.col("average") == "macro"))
    measured = rows.drop_nulls("value")["metric"].unique(maintain_order=True).to_list()
    if unknown := [name for name in metrics if name not in measured]:
        raise EvalcoreError(f"This result has no {listing(unknown)} by class. It has {listing(measured, 30)}.")
    usual = OF_DETECTORS if overview.task == "detection" else OF_CLASSIFIERS
    names = list(dict.fromkeys(metrics)) or [name for name in usual if name in measured]
    cells = (
        pl.struct("value", "ci_low", "ci_high").filter(pl.col("metric") == name).first().alias(name) for name in names
    )
    wide = rows.filter(pl.col("metric").is_in(names)).group_by("class", "model", maintain_order=True)
    in_order = pl.col("class").cast(pl.Enum(overview.run["classes"]))
    return names, wide.agg(pl.max("support"), *cells).sort(in_order, nulls_last=True, maintain_order=True)


def class_table(overview: Overview, style: str, model: str | None, metrics: Sequence[str]) -> str:
    if style not in FORMATS:
        raise EvalcoreError(f"There is no format {style!r}. Choose one of {listing(FORMATS)}.")
    names, rows = metrics_by_class(overview, [metrics] if isinstance(metrics, str) else metrics)
    models = overview.models(model)
    keys = ["class", "model"] if len(models) > 1 else ["class"]
    body = [
        [
            *(row[key] or "Macro average" for key in keys),
            f"{row['support']:,}",
            *(in_one_line(row[name]) if row[name] else ABSENT for name in names),
        ]
        for row in rows.filter(pl.col("model").is_in(models)).iter_rows(named=True)
    ]
    return FORMATS[style]([[*map(str.title, keys), "Support", *map(title_of, names)], *body], len(keys))
