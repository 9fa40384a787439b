"""The charts that draw a curve for each model or class: what is on their axes, and which metric sums a curve up."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.results.plots.lines import Trace

RECALLS = np.linspace(0, 1, 1001)


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    trace: Trace
    metric: str
    metric_label: str
    free_corner: str
    table: str = "curves"
    averages: tuple[str, ...] = ("macro", "micro")
    """The first stands for a whole model."""
    diagonal: str | None = None
    style: dict[str, Any] = field(default_factory=dict)


def _columns(x: pl.Expr | str, y: pl.Expr | str) -> Trace:
    def trace(points: pl.DataFrame) -> tuple[Array, Array]:
        chosen = points.select(x=x, y=y)
        return chosen["x"].to_numpy(), chosen["y"].to_numpy()

    return trace


def _interpolated_precision(points: pl.DataFrame) -> tuple[Array, Array]:
    """COCO's AP is the area under the best precision at each recall or beyond, which is 0 past the highest recall."""
    recall, precision = _columns("tpr", pl.col("precision").fill_null(0).cum_max(reverse=True))(points)
    return np.concat([[0], recall, [1]]), np.concat([precision[:1] if len(precision) else [0], precision, [0]])


def macro_precision(points: pl.DataFrame) -> pl.DataFrame:
    """The classes' mean precision at each recall, so that the area under it is the macro AP."""
    precisions = [
        own["precision"].to_numpy()[np.searchsorted(own["tpr"], RECALLS.clip(1e-12)).clip(max=own.height - 1)]
        for own in points.drop_nulls(["class", "tpr", "precision"]).partition_by("class")
    ]
    return pl.DataFrame({"tpr": RECALLS, "precision": np.mean(precisions, axis=0)}) if precisions else points.clear()


ROC = Chart(
    "ROC",
    "False positive rate",
    "True positive rate",
    _columns("fpr", "tpr"),
    "roc_auc",
    "AUC",
    "lower right",
    diagonal="Chance",
)
PRECISION_RECALL = Chart(
    "Precision and recall",
    "Recall",
    "Precision",
    _columns("tpr", pl.col("precision").backward_fill(1)),  # it starts level with its first point
    "average_precision",
    "AP",
    "best",
    style={"drawstyle": "steps-pre"},
)
GAINS = Chart(
    "Cumulative gains",
    "Share of rows flagged",
    "Share of positives found",
    _columns((pl.col("tp") + pl.col("fp")) / pl.sum_horizontal("tp", "fp", "fn", "tn"), "tpr"),
    "roc_auc",
    "ROC AUC",
    "lower right",
    averages=("micro",),
    diagonal="Chance",
)
CALIBRATION = Chart(
    "Calibration",
    "Mean score of a decile",
    "Share of positives",
    _columns("mean_score", "positive_rate"),
    "adaptive_ece",
    "ECE",
    "best",
    table="deciles",
    averages=("micro",),
    diagonal="Perfect",
    style={"marker": "o", "markersize": 3.5},
)
BOX_PRECISION_RECALL = replace(
    PRECISION_RECALL,
    title="Precision and recall at IoU 0.5",
    y_label="Interpolated precision",
    trace=_interpolated_precision,
    metric="ap_50",
    metric_label="AP50",
    averages=("macro",),
)
