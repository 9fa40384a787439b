"""A model's main metric over time."""

import json

import polars as pl
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from evalcore.periods import LENGTHS
from evalcore.results.plots.style import DASHES, FAINT, line_style, shortened
from evalcore.tables import Tables, headline_rows


def draw_over_time(tables: Tables) -> Figure | None:
    rows = tables.scan("metrics").filter(pl.col("period").is_not_null(), slice_by="all").collect()
    if rows.is_empty():
        return None
    rows = headline_rows(rows, tables.run["task"]).sort("periods", "period", maintain_order=True)
    metric = "roc_auc" if rows.filter(metric="roc_auc")["value"].count() else "accuracy"
    rows = rows.filter(metric=metric).filter(pl.col("value").count().over("model") > 0)
    if rows.is_empty():
        return None
    unit = json.loads(tables.run["spec"])["period"]
    # A period without data is a gap in the lines.
    every = rows.select(period=pl.datetime_range(pl.min("period"), pl.max("period"), LENGTHS[unit], time_unit="us"))
    figure = Figure(figsize=(9, 4.8))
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
    name = {"roc_auc": "ROC AUC", "accuracy": "Accuracy"}[metric]
    axes.set_ylabel(name)
    axes.set_title(f"{name} over time", loc="left")
    axes.grid()
    figure.legend(handles, labels, loc="outside right center")
    return figure
