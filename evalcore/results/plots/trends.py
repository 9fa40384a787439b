"""A metric over time, and below it the drift of the scores and the number of rows."""

from dataclasses import replace
from typing import Any

import polars as pl
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from evalcore.periods import LENGTHS
from evalcore.results.formatting import title_of
from evalcore.results.overview import Overview
from evalcore.results.plots.drawing import Drawing, NothingToDraw
from evalcore.results.plots.style import DASHES, FAINT, next_styles, shortened

FIRST_YEAR, LAST_YEAR = 1700, 2200
"""Dates such as 9999-12-31 stand for "unknown", and would squeeze the real ones into a point."""
NOTABLE_PSI = 0.1
"""By custom, less is no shift. The axis reaches at least this far, so that noise looks like noise."""


def draw_over_time(axes: Axes, overview: Overview, *, metric: str | None = None, model: str | None = None) -> Drawing:
    metric, models = metric or overview.main_metric or "psi", overview.models(model)
    if "time" not in overview.spec:
        raise NothingToDraw("This plot needs `time`.")
    rows, left_out = _on_the_axis(overview, metric)
    rows = rows.filter(pl.col("model").is_in(models), pl.col("value").count().over("model") > 0)
    if rows.is_empty():
        raise NothingToDraw(f"The result has no {metric!r} by period. Name a metric that it has.")
    unit, title = overview.spec["period"], title_of(metric, is_mean=True)
    lines = _draw_lines(axes, rows, _with_gaps(rows["period"], LENGTHS[unit]), models)
    axes.set_ylabel("PSI" if metric == "psi" else title)
    axes.set_ylim((0, max(NOTABLE_PSI, axes.get_ylim()[1])) if metric == "psi" else axes.get_ylim())
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    note = f" (periods outside {FIRST_YEAR} to {LAST_YEAR} not shown: {left_out:,})" if left_out else ""
    legend = [
        (line, f"{shortened(own)}, {f'each {unit}' if length == 1 else f'{length} {unit}s'}")
        for (own, length), line in lines.items()
    ]
    return Drawing(f"{title} over time{note}", legend, inches=(7.2, 4.2))


def draw_with_drift_and_volume(axes: Axes, overview: Overview) -> Drawing:
    """Smaller panels go below `axes`, which must have their figure to themselves."""
    drawing = draw_over_time(axes, overview)
    rows, _ = _on_the_axis(overview, overview.main_metric or "psi", "psi", "coverage")
    has_drift = bool(overview.main_metric and rows.filter(metric="psi")["value"].count())
    heights = [4, 1.5, 1] if has_drift else [4, 1]
    figure = axes.get_figure(root=True)
    assert figure
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(len(heights), height_ratios=heights)
    axes.set_subplotspec(grid[0])
    *drift, volume = (figure.add_subplot(grid[place], sharex=axes) for place in range(1, len(heights)))
    for panel in drift:
        draw_over_time(panel, overview, metric="psi")
        panel.grid()
    for panel in (axes, *drift):
        panel.label_outer()
    # Models share their rows, unless each is an arm. `psi` also counts those that have no label.
    by_model = rows.filter(periods=1).group_by("period", "model").agg(pl.max("support"))
    total = pl.sum("support") if "model_column" in overview.spec else pl.max("support")
    every = _with_gaps(rows["period"], LENGTHS[overview.spec["period"]])
    support = every.join(by_model.group_by("period").agg(total), "period", "left", maintain_order="left")
    volume.fill_between(support["period"].to_numpy(), support["support"].fill_null(0), step="mid", color=FAINT)
    volume.set(ylabel="Boxes" if overview.task == "detection" else "Rows", ylim=(0, None))
    volume.yaxis.set_major_formatter(EngFormatter(sep=""))
    return replace(drawing, inches=(7.2, 0.9 + 0.78 * sum(heights)))


def _on_the_axis(overview: Overview, *metrics: str) -> tuple[pl.DataFrame, int]:
    """The rows of these metrics, and how many periods are left out."""
    rows = overview.over_time("metrics", *metrics)
    is_on_axis = pl.col("period").dt.year().is_between(FIRST_YEAR, LAST_YEAR)
    return rows.filter(is_on_axis), rows.filter(~is_on_axis, periods=1)["period"].n_unique()


def _draw_lines(
    axes: Axes, rows: pl.DataFrame, every: pl.DataFrame, models: list[str]
) -> dict[tuple[str, int], Artist]:
    """One for each model and length of window."""
    lines: dict[tuple[str, int], Artist] = {}
    for model, own in next_styles(axes, models).items():
        colour = own["color"]
        for dash, ((length,), line) in enumerate(rows.filter(model=model).group_by("periods", maintain_order=True)):
            line = every.join(line, "period", "left", maintain_order="left")
            times, values = line["period"].to_numpy(), line["value"].to_numpy()
            style: dict[str, Any] = {"linewidth": 2, "linestyle": DASHES[(dash - 1) % 4]}
            if length == 1:
                style = {"linewidth": 0.8, "linestyle": "-", "marker": "o", "markersize": 2.5}
            [lines[model, length]] = axes.plot(times, values, color=colour, **style)
            if length == 1 and line["ci_low"].count():
                axes.fill_between(times, line["ci_low"], line["ci_high"], color=colour, alpha=0.12, linewidth=0)
    return lines


def _with_gaps(periods: pl.Series, length: str) -> pl.DataFrame:
    """Add the empty periods next to those with data, at which the lines break."""
    around = pl.concat([periods.dt.offset_by(f"-{length}"), periods, periods.dt.offset_by(length)])
    return around.unique().sort()[1:-1].to_frame()
