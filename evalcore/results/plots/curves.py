"""ROC, precision-recall, calibration and F1 curves, across models or across one model's classes."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import polars as pl
from matplotlib.figure import Figure

from evalcore.results.plots.margins import FitMargins
from evalcore.results.plots.style import FAINT, line_style, shortened

MAX_NAMED_CLASSES = 12
WORST_CLASSES_NAMED = 6


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    table: str
    x: pl.Expr
    y: pl.Expr
    x_label: str
    y_label: str
    metric: str
    metric_label: str
    averages: tuple[str, ...]
    """The averaged curves to draw. The first stands for a whole model."""
    diagonal: str | None = None
    style: dict[str, Any] = field(default_factory=dict)


ROC = Chart(
    name="roc",
    title="ROC",
    table="curves",
    x=pl.col("fpr"),
    y=pl.col("tpr"),
    x_label="False positive rate",
    y_label="True positive rate",
    metric="roc_auc",
    metric_label="AUC",
    averages=("macro", "micro"),
    diagonal="Chance",
)
PRECISION_RECALL = Chart(
    name="precision_recall",
    title="Precision and recall",
    table="curves",
    x=pl.col("tpr"),
    y=pl.col("precision"),
    x_label="Recall",
    y_label="Precision",
    metric="average_precision",
    metric_label="AP",
    averages=("micro",),
    style={"drawstyle": "steps-pre"},
)
CALIBRATION = Chart(
    name="calibration",
    title="Calibration",
    table="deciles",
    x=pl.col("mean_score"),
    y=pl.col("positive_rate"),
    x_label="Mean score of a decile",
    y_label="Share of positives",
    metric="adaptive_ece",
    metric_label="ECE",
    averages=("micro",),
    diagonal="Perfect",
    style={"marker": "o", "markersize": 3.5},
)
BOX_PRECISION_RECALL = replace(
    PRECISION_RECALL,
    title="Precision and recall at IoU 0.5",
    # COCO's AP is the area under the best precision at each recall or beyond.
    y=pl.col("precision").fill_null(0).cum_max(reverse=True).over("class"),
    y_label="Interpolated precision",
    metric="ap_50",
    metric_label="AP50",
    averages=("macro",),
)
CHARTS = {
    "binary": [ROC, PRECISION_RECALL, CALIBRATION],
    "multiclass": [ROC, PRECISION_RECALL, CALIBRATION],
    "multilabel": [ROC, PRECISION_RECALL, CALIBRATION],
    "detection": [BOX_PRECISION_RECALL],
}


class Line(NamedTuple):
    points: pl.DataFrame
    name: str
    value: float | None
    style: dict[str, Any]


def draw_models(chart: Chart, points: pl.DataFrame, metrics: pl.DataFrame, task: str) -> Figure | None:
    title, metrics = chart.title, metrics.filter(metric=chart.metric)
    models = metrics["model"].unique(maintain_order=True)
    if task != "binary":
        average = chart.averages[0]
        points, metrics = points.filter(average=average), metrics.filter(average=average)
        title += f", {average} average"
    values = dict(metrics.select("model", "value").iter_rows())
    lines = [
        Line(points.filter(model=model), model, values.get(model), line_style(number))
        for number, model in enumerate(models)
    ]
    return _draw(chart, title, lines)


def draw_classes(chart: Chart, points: pl.DataFrame, metrics: pl.DataFrame) -> Figure | None:
    metrics = metrics.filter(metric=chart.metric).drop_nulls("value")
    if metrics.is_empty():
        return None
    title = f"{chart.title} by class: {shortened(metrics['model'][0], 40)}"
    by_class = metrics.drop_nulls("class")
    curves = points.drop_nulls("class").partition_by("class", as_dict=True)
    by_class, others = named_classes(by_class, curves, points.clear(1), higher_is_worse=chart is CALIBRATION)
    named = [
        Line(curves.get((name,), points.clear()), name, value, line_style(number) | {"linewidth": 1.2})
        for number, (name, value) in enumerate(by_class.select("class", "value").iter_rows())
    ]
    averages = [
        Line(points.filter(average=average), f"{average} average", value, {"color": "black", "linestyle": dash})
        for average, dash in zip(chart.averages, ("-", ":"), strict=False)
        for value in metrics.filter(average=average)["value"]
    ]
    return _draw(chart, title, [*averages, *named, *others])


def named_classes(
    by_class: pl.DataFrame, curves: dict[Any, pl.DataFrame], gap: pl.DataFrame, *, higher_is_worse: bool = False
) -> tuple[pl.DataFrame, list[Line]]:
    """The classes that the legend has room for and, if they are only the worst, one faint line for the rest."""
    if by_class.height <= MAX_NAMED_CLASSES:
        return by_class, []
    by_class = by_class.sort("value", descending=higher_is_worse, maintain_order=True)
    others = by_class["class"][WORST_CLASSES_NAMED:]
    # One line with gaps draws far faster than a thousand lines.
    joined = pl.concat(part for name in others for part in (curves.get((name,), gap), gap))
    faint = {"color": FAINT, "linewidth": 0.5, "marker": "", "zorder": 1}
    return by_class.head(WORST_CLASSES_NAMED), [Line(joined, f"{len(others):,} better classes", None, faint)]


def _draw(chart: Chart, title: str, lines: list[Line]) -> Figure | None:
    lines = [line for line in lines if line.points.select(x=chart.x, y=chart.y).drop_nulls().height]
    if not lines:
        return None
    labels = [
        shortened(line.name) + ("" if line.value is None else f" ({chart.metric_label} {line.value:.3f})")
        for line in lines
    ]
    figure = Figure(figsize=(5.6 + 0.08 * max(map(len, labels)), max(4.7, 0.22 * len(lines))), layout=FitMargins())
    axes = figure.subplots()
    handles = []
    for line in lines:
        points = line.points.select(x=chart.x, y=chart.y)
        if points["y"][0] is None:  # precision starts level with its first point
            points = points.with_columns(pl.col("y").backward_fill(1))
        handles += axes.plot(points["x"].to_numpy(), points["y"].to_numpy(), **(chart.style | line.style))
    if chart.diagonal:
        handles += axes.plot([0, 1], [0, 1], color="#777777", linestyle="--", linewidth=0.9, zorder=1)
        labels.append(chart.diagonal)
    # Rates of a rare event would all lie in one corner.
    highest = max(line.points.select(pl.max_horizontal(chart.x, chart.y).max()).item() for line in lines)
    top = 1.1 * highest if chart is CALIBRATION and 0 < highest < 0.5 else 1
    limits = -0.01 * top, 1.01 * top
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, xlim=limits, ylim=limits, box_aspect=1)
    axes.set_title(title, loc="left")
    axes.set_axisbelow(True)
    axes.grid()
    figure.legend(handles, labels, loc="outside right center")
    return figure
