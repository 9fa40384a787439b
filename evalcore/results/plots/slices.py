"""The slices that do worse than the whole."""

from matplotlib import rcParams
from matplotlib.axes import Axes

from evalcore.aggregate.slices import describe_slice
from evalcore.results.formatting import title_of
from evalcore.results.overview import Overview
from evalcore.results.plots.drawing import Drawing, NothingToDraw
from evalcore.results.plots.style import LITERAL, fonts_for, next_styles, shortened

MAX_SLICES = 20


def draw_worst_slices(axes: Axes, overview: Overview) -> Drawing:
    if not (overview.spec["by"] and overview.main_metric):
        raise NothingToDraw("This plot needs labels, and slices from `by`.")
    if (worst := overview.worst_slices).is_empty():
        raise NothingToDraw("No slice is further below the overall result than chance explains.")
    shown, styles, legend = worst.head(MAX_SLICES), next_styles(axes, overview.models()), {}
    for place, row in enumerate(shown.iter_rows(named=True)):
        colour = styles[row["model"]]["color"]
        if row["ci_low"] is not None:
            ends = [row["ci_low"] - row["overall"], row["ci_high"] - row["overall"]]
            axes.plot(ends, [place] * 2, "-", color=colour)
        [dot] = axes.plot(-row["shortfall"], place, "o", color=colour)
        legend[f"{shortened(row['model'])} ({title_of(row['metric'], is_mean=True)} {row['overall']:.3f})"] = dot
    names = [shortened(describe_slice(*keys), 40) for keys in shown.select("slice_by", "slice").iter_rows()]
    axes.set_yticks(range(shown.height), names, family=[*rcParams["font.family"], *fonts_for(names)], **LITERAL)
    axes.axvline(0, color=rcParams["text.color"], linewidth=0.9)
    axes.set(xlabel="Difference from the model's overall result", ylim=(shown.height - 0.4, -0.6))
    axes.locator_params("x", nbins=5)
    title = "Worst slices" + (f": {shown.height} of {worst.height:,}" if worst.height > shown.height else "")
    entries = [(dot, label) for label, dot in legend.items()]
    return Drawing(title, [*entries], inches=(6.5, 1.5 + 0.3 * shown.height), grid="x")
