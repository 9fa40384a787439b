"""A detector's F1 against its confidence cut-off."""

from typing import Any

import polars as pl
from matplotlib.figure import Figure

from evalcore.results.plots.curves import Line, named_classes
from evalcore.results.plots.margins import FitMargins
from evalcore.results.plots.style import line_style, shortened

TITLE = "F1 against confidence at IoU 0.5"
LEGEND_TITLE = "Best F1 and its cut-off"
F1 = (2 * pl.col("tp") / (2 * pl.col("tp") + pl.col("fp") + pl.col("fn"))).alias("f1")


def draw_f1_of_models(curves: pl.DataFrame, best: pl.DataFrame) -> Figure | None:
    means = best.filter(pl.col("class").is_null())
    lines = [
        Line(_mean_f1(curves.filter(model=row["model"])), _label(row["model"], row), None, line_style(number))
        for number, row in enumerate(means.iter_rows(named=True))
    ]
    return _draw(f"{TITLE}, macro average", lines, means) if lines else None


def draw_f1_of_classes(curves: pl.DataFrame, best: pl.DataFrame) -> Figure:
    mean = best.filter(pl.col("class").is_null())
    points = curves.drop_nulls("class").select("class", "threshold", F1)
    of_class = points.partition_by("class", as_dict=True)
    by_class, others = named_classes(best.drop_nulls("class"), of_class, points.clear(1))
    label = _label("macro average", mean.row(0, named=True))
    lines = [Line(_mean_f1(curves), label, None, {"color": "black", "zorder": 3})]
    lines += [
        Line(of_class[row["class"],], _label(row["class"], row), None, line_style(number) | {"linewidth": 1.2})
        for number, row in enumerate(by_class.iter_rows(named=True))
    ]
    return _draw(f"{TITLE}: {shortened(best['model'][0], 40)}", lines + others, pl.concat([mean, by_class]))


def _label(name: str, best: dict[str, Any]) -> str:
    peak = "never right" if best["threshold"] is None else f"{best['value']:.3f} at {best['threshold']:.3g}"
    return f"{shortened(name)} ({peak})"


def _draw(title: str, lines: list[Line], peaks: pl.DataFrame) -> Figure:
    """`peaks` has the best point of each of the first lines."""
    labels = [line.name for line in lines]
    # With width to spare, the height sets the square's size and the y label keeps its margin.
    width = 5.7 + 0.08 * max(map(len, [*labels, LEGEND_TITLE]))
    figure = Figure(figsize=(width, max(4.7, 0.22 * len(labels))), layout=FitMargins())
    axes = figure.subplots()
    handles = []
    for line in lines:
        handles += axes.plot(line.points["threshold"].to_numpy(), line.points["f1"].to_numpy(), **line.style)
    for handle, peak in zip(handles, peaks.iter_slices(1), strict=False):
        axes.plot(peak["threshold"], peak["value"], "o", color=handle.get_color(), markersize=4.5, zorder=4)
    axes.set(xlabel="Confidence", ylabel="F1", ylim=(-0.01, 1.01), box_aspect=1)
    axes.margins(x=0.01)
    axes.set_title(title, loc="left")
    axes.set_axisbelow(True)
    axes.grid()
    figure.legend(handles, labels, loc="outside right center", title=LEGEND_TITLE, alignment="left")
    return figure


def _mean_f1(curves: pl.DataFrame) -> pl.DataFrame:
    """At the thresholds where every class has a point."""
    points = curves.drop_nulls("class")
    means = points.group_by("threshold").agg(F1.mean(), pl.len())
    return means.filter(pl.col("len") == points["class"].n_unique()).sort("threshold")
