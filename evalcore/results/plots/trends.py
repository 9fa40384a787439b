"""A model's main metric over time."""

import json

import polars as pl
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from evalcore.metrics import METRICS
from evalcore.periods import LENGTHS
from evalcore.results.plots.style import DASHES, FAINT, line_style, shortened
from evalcore.tables import Tables, headline_rows

FIRST_YEAR, LAST_YEAR = 1700, 2200
"""Dates such as 9999-12-31 stand for "unknown", and would squeeze the real ones into a point."""


def draw_over_time(tables: Tables) -> Figure | None:
    is_shown = pl.col("metric").is_in(["roc_auc", "accuracy"])
    rows = tables.by_period("metrics").filter(is_shown, slice_by="all").collect()
    is_on_axis = pl.col("period").dt.year().is_between(FIRST_YEAR, LAST_YEAR)
    left_out = rows.filter(~is_on_axis, periods=1)["period"].n_unique()
    rows = rows.filter(is_on_axis)
    if rows.is_empty():
        return None
    rows = headline_rows(rows, tables.run["task"]).sort("periods", "period", maintain_order=True)
    metric = "roc_auc" if rows.filter(metric="roc_auc")["value"].count() else "accuracy"
    rows = rows.filter(metric=metric).filter(pl.col("value").count().over("model") > 0)
    if rows.is_empty():
        return None
    unit = json.loads(tables.run["spec"])["period"]
    every = _with_gaps(rows["period"].unique(), LENGTHS[unit]).to_frame()
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes, volume = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    handles, labels = [], []
    for number, ((model,), of_model) in enumerate(rows.group_by("model", maintain_order=True)):
        colour = line_style(number)["color"]
        for dash, ((length,), line) in enumerate(of_model.group_by("periods", maintain_order=True)):
            line = every.join(line, "period", "left", maintain_order="left")
            times, values = line["period"].to_numpy(), line["value"].to_numpy()
            if length == 1:
                handles += axes.plot(times, values, color=colour, linewidth=0.8, marker="o", markersize=2.5)
                axes.fill_between(times, line["ci_low"], line["ci_high"], color=colour, alpha=0.12, linewidth=0)
            else:
                handles += axes.plot(times, values, color=colour, linewidth=2, linestyle=DASHES[(dash - 1) % 4])
            labels.append(f"{shortened(model)}, {f'each {unit}' if length == 1 else f'{length} {unit}s'}")
    support = every.join(rows.filter(periods=1).unique("period"), "period", "left", maintain_order="left")
    volume.fill_between(support["period"].to_numpy(), support["support"].fill_null(0), step="mid", color=FAINT)
    volume.set(ylabel="Rows", ylim=(0, None))
    volume.yaxis.set_major_formatter(EngFormatter(sep=""))
    volume.xaxis.set_major_formatter(dates.ConciseDateFormatter(volume.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    name = METRICS[metric].title
    axes.set_ylabel(name)
    note = f" (periods outside {FIRST_YEAR} to {LAST_YEAR} not shown: {left_out:,})" if left_out else ""
    axes.set_title(f"{name} over time{note}", loc="left")
    axes.grid()
    figure.legend(handles, labels, loc="outside right center")
    return figure


def _with_gaps(periods: pl.Series, length: str) -> pl.Series:
    """Add the empty periods next to those with data, at which the lines break."""
    around = pl.concat([periods.dt.offset_by(f"-{length}"), periods, periods.dt.offset_by(length)])
    return around.unique().sort()[1:-1]
