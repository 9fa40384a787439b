"""The slices that do worse than the whole."""

import polars as pl
from matplotlib.figure import Figure

from evalcore.aggregate.slices import describe_slice
from evalcore.results.plots.margins import FitMargins
from evalcore.results.plots.style import fonts_for, line_style, shortened

MAX_SLICES = 20


def draw_worst_slices(worst: pl.DataFrame, models: list[str]) -> Figure | None:
    if worst.is_empty():
        return None
    shown = worst.head(MAX_SLICES)
    figure = Figure(figsize=(8.5, 1.5 + 0.3 * shown.height), layout=FitMargins())
    axes = figure.subplots()
    legend = {}
    for place, row in enumerate(shown.iter_rows(named=True)):
        colour = line_style(models.index(row["model"]))["color"]
        if row["ci_low"] is not None:
            axes.plot([row["ci_low"] - row["overall"], row["ci_high"] - row["overall"]], [place] * 2, color=colour)
        [dot] = axes.plot(-row["shortfall"], place, "o", color=colour)
        legend[f"{shortened(row['model'])} ({row['metric']} {row['overall']:.3f})"] = dot
    names = [shortened(describe_slice(*keys), 40) for keys in shown.select("slice_by", "slice").iter_rows()]
    axes.set_yticks(range(shown.height), names, family=fonts_for(names))
    axes.axvline(0, color="black", linewidth=0.9)
    axes.set(xlabel="Difference from the model's overall result", ylim=(shown.height - 0.4, -0.6))
    axes.set_title(
        "Worst slices" + (f": {shown.height} of {worst.height:,}" if worst.height > shown.height else ""), loc="left"
    )
    axes.grid(axis="x")
    figure.legend(list(legend.values()), list(legend), loc="outside right center")
    return figure
