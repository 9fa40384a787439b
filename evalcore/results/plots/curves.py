"""Drawing ROC, precision-recall, gains and calibration curves, across models or across one model's classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from evalcore.errors import EvalcoreError, listing
from evalcore.labels import class_position, label_texts
from evalcore.results.formatting import with_interval
from evalcore.results.overview import Overview
from evalcore.results.plots import marks
from evalcore.results.plots.charts import CALIBRATION, PRECISION_RECALL, ROC, Chart, macro_precision
from evalcore.results.plots.drawing import Drawing, NothingToDraw
from evalcore.results.plots.lines import Line, average_style, class_lines
from evalcore.results.plots.style import next_styles, shortened


def draw_curves(
    chart: Chart,
    axes: Axes,
    overview: Overview,
    *,
    model: str | None = None,
    class_: object = None,
    average: str | None = None,
    intervals: bool = False,
    band: bool = False,
    points: bool = False,
    counts: bool = False,
    log: bool = False,
) -> Drawing:
    models, name = overview.models(model), chosen_class(overview, class_)
    rows = overview.overall(chart.table).filter(pl.col("model").is_in(models))
    values = overview.overall("metrics").filter(pl.col("model").is_in(models), metric=chart.metric).drop_nulls("value")
    if average not in (None, *chart.averages) or (average and name):
        raise EvalcoreError(f"`average` is for all of several classes, and may be {listing(chart.averages)}.")
    if (band or points or counts) and not name:
        raise EvalcoreError("`band`, `points` and `counts` are for the curve of one class. Choose it with `class_`.")
    if values.is_empty():
        raise NothingToDraw(f"This plot needs {chart.metric!r}, which the result lacks. `metrics` gives the reason.")
    drawing = Drawing(chart.title, free_corner=chart.free_corner)
    if model and not (name or average):
        drawing.title += f" by class: {shortened(model, 40)}"
        lines = _of_classes(chart, axes, rows, values, intervals)
    else:
        styles = next_styles(axes, models)
        if name:
            rows, values = (own.filter(pl.col("class") == name) for own in (rows, values))
            drawing.title += "" if overview.task == "binary" else f": {shortened(name)}"
        else:
            values = values.filter(average=(average := average or chart.averages[0]))
            drawing.title += f", {average} average"
        lines = [
            Line(*chart.trace(own), _label(row["model"], chart, row, intervals), styles[row["model"]])
            for row in values.iter_rows(named=True)
            if (own := _curve(chart, rows.filter(model=row["model"]), average)).height
        ]
        for model_name, style in styles.items():
            if band:
                marks.draw_band(chart, axes, overview, rows.filter(model=model_name), style)
            if points and name:
                drawing.legend += marks.draw_points(chart, axes, overview, model_name, name, style)
            if counts:
                marks.write_counts(chart, axes, rows.filter(model=model_name), style)
    if not (lines := [line for line in lines if np.isfinite(line.x + line.y).any()]):
        raise NothingToDraw("The result has no points for this plot.")
    drawing.legend[:0] = [line.draw(axes, **chart.style) for line in lines]
    _scale(chart, axes, lines, drawing, log)
    drawing.title += ", with counts of positives" if counts else ""
    if chart is CALIBRATION and name:
        axes.set_xlabel(f"{chart.x_label} ({marks.describe_sizes(rows['count'])})")
    return drawing


def chosen_class(overview: Overview, label: object) -> str | None:
    """A binary task has curves for its positive class alone."""
    classes: list[str] = [overview.run["positive"]] if overview.task == "binary" else overview.run["classes"]
    if label is None:
        return classes[0] if overview.task == "binary" else None
    [text] = label_texts([str(label)])
    position = class_position(text, classes)
    if position is None:
        position = class_position(overview.spec.get("class_names", {}).get(text, text), classes)
    if position is None:
        raise EvalcoreError(f"There are no curves for the class {text!r}, but for {listing(classes)}.")
    return classes[position]


def _curve(chart: Chart, rows: pl.DataFrame, average: str | None) -> pl.DataFrame:
    if chart is PRECISION_RECALL and average == "macro":
        return macro_precision(rows)
    return rows.filter(average=average) if average else rows


def _of_classes(chart: Chart, axes: Axes, rows: pl.DataFrame, values: pl.DataFrame, intervals: bool) -> list[Line]:
    averages = [
        Line(*chart.trace(own), _label(f"{average} average", chart, row, intervals), average_style(number))
        for number, average in enumerate(chart.averages)
        for row in values.filter(average=average).iter_rows(named=True)
        if (own := _curve(chart, rows, average)).height
    ]
    by_class = values.drop_nulls("class")
    labels = pl.Series([_label(row["class"], chart, row, intervals) for row in by_class.iter_rows(named=True)])
    by_class = by_class.with_columns(label=labels)
    return averages + class_lines(axes, rows, by_class, chart.trace, higher_is_worse=chart is CALIBRATION)


def _label(name: str, chart: Chart, row: Mapping[str, Any], intervals: bool) -> str:
    value, interval = with_interval(row)
    metric = f"m{chart.metric_label}" if row["average"] and chart.metric == "ap_50" else chart.metric_label
    return f"{shortened(name)} ({metric} {value}{f', {interval}' if intervals and interval else ''})"


def _scale(chart: Chart, axes: Axes, lines: list[Line], drawing: Drawing, log: bool) -> None:
    x, y = np.concat([line.x for line in lines]), np.concat([line.y for line in lines])
    # The rates of a rare event would all lie in one corner.
    highest = max(np.nanmax(x), np.nanmax(y))
    top = 1.1 * highest if chart is CALIBRATION and 0 < highest < 0.5 else 1
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, xlim=(-0.01 * top, 1.01 * top), ylim=(-0.01 * top, 1.01 * top))
    lowest = x[x > 0].min(initial=0.1 * top) if log else 0
    if log:
        axes.set(xlim=(lowest, top), xscale="log")
        drawing.free_corner = "upper left" if chart is ROC else "best"
    if log and chart is CALIBRATION:
        axes.set(ylim=(lowest, top), yscale="log")
    if chart.diagonal:
        along = np.geomspace(lowest, 1, 200) if log else [0, 1]
        [diagonal] = axes.plot(along, along, color="#777777", linestyle="--", marker="", linewidth=0.9, zorder=1)
        drawing.legend.append((diagonal, chart.diagonal))
