"""A detector's F1 against its confidence cut-off, and what each cause of error costs."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from evalcore.aggregate.arrays import Array
from evalcore.results.overview import Overview
from evalcore.results.plots.drawing import Drawing, NothingToDraw
from evalcore.results.plots.lines import Line, average_style, class_lines
from evalcore.results.plots.style import next_styles, shortened

F1 = (2 * pl.col("tp") / (2 * pl.col("tp") + pl.col("fp") + pl.col("fn"))).alias("f1")


def draw_f1(axes: Axes, overview: Overview, *, model: str | None = None) -> Drawing:
    is_shown = pl.col("model").is_in(overview.models(model))
    curves = overview.overall("curves").filter(is_shown).drop_nulls("class")
    best = overview.overall("operating_points").filter(is_shown)
    means = best.filter(pl.col("class").is_null()).to_dicts()
    if not means:
        raise NothingToDraw("This plot needs true boxes.")
    if model:
        classes = best.drop_nulls("class")
        classes = classes.with_columns(label=pl.Series([_label(row["class"], row) for row in classes.to_dicts()]))
        lines = [Line(*_mean_f1(curves), _label("macro average", means[0]), average_style())]
        lines += class_lines(axes, curves.with_columns(F1), classes, _f1)
    else:
        styles = next_styles(axes, overview.models())
        lines = [
            Line(*_mean_f1(curves.filter(model=row["model"])), _label(row["model"], row), styles[row["model"]])
            for row in means
        ]
    peaks = {_label(row["class"] or ("macro average" if model else row["model"]), row): row for row in best.to_dicts()}
    for line in lines:
        if (peak := peaks.get(line.label)) and peak["threshold"] is not None:
            axes.plot(peak["threshold"], peak["value"], "o", color=line.style["color"], markersize=4.5, zorder=4)
    axes.set(xlabel="Confidence", ylabel="F1", ylim=(-0.01, 1.01), xmargin=0.01)
    title = "F1 at IoU 0.5" + (f" by class: {shortened(model, 40)}" if model else ", macro average")
    return Drawing(title, [line.draw(axes) for line in lines], "best", "Best F1 and its cut-off")


def _label(name: str, best: dict[str, Any]) -> str:
    peak = "never right" if best["threshold"] is None else f"{best['value']:.3f} at {best['threshold']:.3g}"
    return f"{shortened(name)} ({peak})"


def _f1(points: pl.DataFrame) -> tuple[Array, Array]:
    return points["threshold"].to_numpy(), points["f1"].to_numpy()


def _mean_f1(curves: pl.DataFrame) -> tuple[Array, Array]:
    """At the thresholds where every class has a point."""
    means = curves.group_by("threshold").agg(F1.mean(), pl.len())
    return _f1(means.filter(pl.col("len") == curves["class"].n_unique()).sort("threshold"))


def describe_cause(cause: str) -> str:
    return "class and location" if cause == "both" else cause.replace("_", " ")


def draw_error_causes(axes: Axes, overview: Overview, *, model: str | None = None) -> Drawing:
    models = overview.models(model)
    costs = overview.tables.scan("error_causes").filter(pl.col("period").is_null(), slice_by="all", average="macro")
    rows = costs.filter(pl.col("model").is_in(models)).drop_nulls("ap_50_lost").collect()
    if rows.is_empty():
        raise NothingToDraw("This plot needs true boxes.")
    causes = rows.sort("ap_50_lost", descending=True)["cause"].unique(maintain_order=True).to_list()
    drawing, height = Drawing("What each cause of error costs", free_corner="lower right", grid="x"), 0.8 / len(models)
    for number, (own, style) in enumerate(next_styles(axes, models).items()):
        lost = dict(rows.filter(model=own)["cause", "ap_50_lost"].rows())
        places = np.arange(len(causes)) - 0.4 + height * (number + 0.5)
        bars = axes.barh(places, [lost.get(cause, 0) for cause in causes], height, color=style["color"])
        axes.bar_label(bars, fmt="%.3f", padding=2, size="small")
        drawing.legend.append((bars[0], shortened(own)))
    axes.set_yticks(range(len(causes)), [describe_cause(cause).capitalize() for cause in causes])
    axes.set(xlabel="mAP50 gained if it were mended", ylim=(len(causes) - 0.5, -0.5), xmargin=0.15)
    return drawing
