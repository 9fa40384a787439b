"""How the scores of positives and of negatives are spread."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from evalcore.aggregate.arrays import Array
from evalcore.errors import EvalcoreError
from evalcore.results.overview import Overview
from evalcore.results.plots.curves import chosen_class
from evalcore.results.plots.drawing import Drawing, NothingToDraw
from evalcore.results.plots.style import next_styles, shortened

BINS = 30
MAX_POINTS_AS_STEPS = 300
"""A longer curve may have been thinned, and scores lie between its points too."""


def draw_scores(
    axes: Axes, overview: Overview, *, model: str | None = None, class_: object = None, log: bool | None = None
) -> Drawing:
    if not (name := chosen_class(overview, class_)):
        raise EvalcoreError("Scores are shown for one class. Choose it with `class_`.")
    models = overview.models(model)
    is_shown = pl.col("model").is_in(models) & (pl.col("class") == name) & pl.col("threshold").is_finite()
    points = overview.overall("curves").filter(is_shown).drop_nulls(["tpr", "fpr"])
    if points.is_empty():
        raise NothingToDraw("This plot needs scores, and rows of both classes.")
    # A thinned curve leaps to its lowest score, so the first bin takes in that tail.
    is_tail = (pl.len().over("model") > MAX_POINTS_AS_STEPS) & (pl.min_horizontal("tpr", "fpr") == 1)
    scores = points.filter(~is_tail)["threshold"].to_numpy()
    if log is None:  # the scores of a rare event would all lie in the first bin
        log = (
            scores.min() > 0
            and points.filter(pl.col("fpr") >= 0.25)["threshold"].to_numpy().max() < scores.max() / BINS
        )
    if log and scores.min() <= 0:
        raise EvalcoreError("`log` needs scores above 0.")
    edges = np.exp(np.histogram_bin_edges(np.log(scores), BINS)) if log else np.histogram_bin_edges(scores, BINS)
    drawing = Drawing("Scores" if overview.task == "binary" else f"Scores: {shortened(name)}", free_corner="best")
    for own, style in next_styles(axes, models).items():
        curve = points.filter(model=own)
        for rate, side, dash in (("tpr", "positives", "-"), ("fpr", "negatives", ":")) if curve.height else ():
            shares = _shares_between(edges, curve, rate)
            steps = axes.stairs(shares, edges, color=style["color"], linestyle=dash, linewidth=1.4)
            drawing.legend.append((steps, f"{shortened(own)}, {side}"))
    axes.set(xlabel="Score", ylabel="Share of the class", ymargin=0.3, xscale="log" if log else "linear")
    return drawing


def _shares_between(edges: Array, curve: pl.DataFrame, rate: str) -> Array:
    """A rate is the share of a class's scores that reach a threshold."""
    thresholds, rates = curve["threshold"].to_numpy()[::-1], curve[rate].to_numpy()[::-1]
    if curve.height > MAX_POINTS_AS_STEPS:
        reached = np.interp(edges[1:-1], thresholds, rates, right=0)
    else:
        reached = np.append(rates, 0)[np.searchsorted(thresholds, edges[1:-1])]
    return -np.diff([1, *reached, 0])
