"""Each model's main metric over time, and the drift of its scores."""

import json
from typing import Any

import polars as pl
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from evalcore.metrics import METRICS
from evalcore.periods import LENGTHS
from evalcore.results.plots.style import DASHES, FAINT, line_style, shortened
from evalcore.tables import Tables, headline_rows

FIRST_YEAR, LAST_YEAR = 1700, 2200
"""Dates such as 9999-12-31 stand for "unknown", and would squeeze the real ones into a point."""
NOTABLE_PSI = 0.1
"""By custom, less is no shift. The axis reaches at least this far, so that noise looks like noise."""


def draw_over_time(tables: Tables) -> Figure | None:
    is_shown = pl.col("metric").is_in(["roc_auc", "accuracy", "psi", "coverage"])
    rows = tables.by_period("metrics").filter(is_shown, slice_by="all").collect()
    is_on_axis = pl.col("period").dt.year().is_between(FIRST_YEAR, LAST_YEAR)
    left_out = rows.filter(~is_on_axis, periods=1)["period"].n_unique()
    rows = headline_rows(rows.filter(is_on_axis), tables.run["task"]).sort("periods", "period", maintain_order=True)
    measured = set(rows.drop_nulls("value")["metric"])
    main = [name for name in ("roc_auc", "accuracy") if name in measured][:1]
    if not (metrics := main + ["psi"] * ("psi" in measured)):
        return None
    spec = json.loads(tables.run["spec"])
    every = _with_gaps(rows["period"].unique(), LENGTHS[spec["period"]]).to_frame()
    heights = [4, 1.5][: len(metrics)]
    figure = Figure(figsize=(9, 0.9 + 0.78 * (sum(heights) + 1)), layout="constrained")
    *panels, volume = figure.subplots(len(metrics) + 1, sharex=True, height_ratios=[*heights, 1])
    legend: dict[tuple[str, int], Artist] = {}
    for axes, metric in zip(panels, metrics, strict=True):
        lines = rows.filter(metric=metric).filter(pl.col("value").count().over("model") > 0)
        legend |= _draw_lines(axes, lines, every, tables.run["models"])
        axes.set_ylabel("PSI" if metric == "psi" else METRICS[metric].title)
        axes.set_ylim((0, max(NOTABLE_PSI, axes.get_ylim()[1])) if metric == "psi" else axes.get_ylim())
        axes.grid()
    # Models share their rows, unless each is an arm. `psi` also counts those that have no label.
    by_model = rows.filter(periods=1).group_by("period", "model").agg(pl.max("support"))
    total = pl.sum("support") if "model_column" in spec else pl.max("support")
    support = every.join(by_model.group_by("period").agg(total), "period", "left", maintain_order="left")
    volume.fill_between(support["period"].to_numpy(), support["support"].fill_null(0), step="mid", color=FAINT)
    volume.set(ylabel="Rows", ylim=(0, None))
    volume.yaxis.set_major_formatter(EngFormatter(sep=""))
    volume.xaxis.set_major_formatter(dates.ConciseDateFormatter(volume.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    note = f" (periods outside {FIRST_YEAR} to {LAST_YEAR} not shown: {left_out:,})" if left_out else ""
    panels[0].set_title(f"{METRICS[metrics[0]].title} over time{note}", loc="left")
    unit = spec["period"]
    labels = [
        f"{shortened(model)}, {f'each {unit}' if length == 1 else f'{length} {unit}s'}" for model, length in legend
    ]
    figure.legend(list(legend.values()), labels, loc="outside right center")
    return figure


def _draw_lines(
    axes: Axes, rows: pl.DataFrame, every: pl.DataFrame, models: list[str]
) -> dict[tuple[str, int], Artist]:
    """One for each model and length of window."""
    lines: dict[tuple[str, int], Artist] = {}
    for number, model in enumerate(models):
        colour = line_style(number)["color"]
        for dash, ((length,), line) in enumerate(rows.filter(model=model).group_by("periods", maintain_order=True)):
            line = every.join(line, "period", "left", maintain_order="left")
            times, values = line["period"].to_numpy(), line["value"].to_numpy()
            style: dict[str, Any] = {"linewidth": 2, "linestyle": DASHES[(dash - 1) % 4]}
            if length == 1:
                style = {"linewidth": 0.8, "marker": "o", "markersize": 2.5}
            [lines[model, length]] = axes.plot(times, values, color=colour, **style)
            if length == 1 and line["ci_low"].count():
                axes.fill_between(times, line["ci_low"], line["ci_high"], color=colour, alpha=0.12, linewidth=0)
    return lines


def _with_gaps(periods: pl.Series, length: str) -> pl.Series:
    """Add the empty periods next to those with data, at which the lines break."""
    around = pl.concat([periods.dt.offset_by(f"-{length}"), periods, periods.dt.offset_by(length)])
    return around.unique().sort()[1:-1]
