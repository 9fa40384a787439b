"""What may be added to the curve of one class: a band, operating points and counts."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from evalcore.aggregate.arrays import Array
from evalcore.errors import EvalcoreError
from evalcore.metrics import z_score
from evalcore.results.overview import Overview
from evalcore.results.plots.charts import BOX_PRECISION_RECALL, CALIBRATION, PRECISION_RECALL, ROC, Chart
from evalcore.results.plots.style import shortened


def draw_band(chart: Chart, axes: Axes, overview: Overview, curve: pl.DataFrame, style: dict[str, Any]) -> None:
    """It covers the Wilson intervals of both rates at each threshold."""
    if chart is not ROC or overview.spec.keys() & {"unit", "weight"}:
        raise EvalcoreError("A `band` is for the ROC curve of independent rows without weights. Try `intervals`.")
    z = z_score(overview.run["level"])
    fpr_low, fpr_high = _wilson(curve["fp"].to_numpy(), curve["tn"].to_numpy(), z)
    tpr_low, tpr_high = _wilson(curve["tp"].to_numpy(), curve["fn"].to_numpy(), z)
    outline = np.concat([fpr_low, [1], fpr_high[::-1], [0]]), np.concat([tpr_high, [1], tpr_low[::-1], [0]])
    axes.fill(*outline, color=style["color"], alpha=0.15, linewidth=0)


def _wilson(hits: Array, misses: Array, z: float) -> tuple[Array, Array]:
    total = hits + misses
    reach = z * np.sqrt(hits * misses / total + z * z / 4)
    return (hits + z * z / 2 - reach) / (total + z * z), (hits + z * z / 2 + reach) / (total + z * z)


def draw_points(
    chart: Chart, axes: Axes, overview: Overview, model: str, name: str, style: dict[str, Any]
) -> list[tuple[Artist, str]]:
    """The model's own decision and its operating points. A model without a curve gets a legend entry here."""
    if chart not in (ROC, PRECISION_RECALL, BOX_PRECISION_RECALL):
        raise EvalcoreError("`points` are marked on the plots 'roc' and 'precision_recall'.")
    x, is_own = "fpr" if chart is ROC else "tpr", (pl.col("model") == model) & (pl.col("class") == name)
    y = "tpr" if chart is ROC else "precision"
    for row in overview.overall("operating_points").filter(is_own).drop_nulls([x, y]).iter_rows(named=True):
        axes.plot(row[x], row[y], "o", color=style["color"], markerfacecolor="none", zorder=4, clip_on=False)
        _note(axes, f"≥ {row['threshold']:.3g}", row[x], row[y], style)
    rates = dict(overview.overall("metrics").filter(is_own).drop_nulls("value")["metric", "value"].rows())
    if not {"recall", "specificity", "precision"} <= rates.keys():
        return []
    decision = {"tpr": rates["recall"], "fpr": 1 - rates["specificity"], "precision": rates["precision"]}
    [dot] = axes.plot(decision[x], decision[y], "o", color=style["color"], zorder=4, clip_on=False)
    return [] if chart.metric in rates else [(dot, shortened(model))]


def write_counts(chart: Chart, axes: Axes, deciles: pl.DataFrame, style: dict[str, Any]) -> None:
    """Each decile's positives. The axis says how many rows it has."""
    if chart is not CALIBRATION:
        raise EvalcoreError("`counts` are written on the plot 'calibration'.")
    if (deciles["weight"] != deciles["count"]).any():
        raise EvalcoreError("With weights, the deciles do not hold `counts` of positives.")
    for x, y, rows in deciles["mean_score", "positive_rate", "count"].rows():
        _note(axes, f"{y * rows:,.0f}", x, y, style)


def describe_sizes(counts: pl.Series) -> str:
    fewest, most = counts.sort()[0], counts.sort()[-1]
    return f"about {most:,} rows each" if most <= 1.05 * fewest + 1 else f"{fewest:,} to {most:,} rows each"


def _note(axes: Axes, text: str, x: float, y: float, style: dict[str, Any]) -> None:
    axes.annotate(text, (x, y), (5, -3), textcoords="offset points", va="top", size="x-small", color=style["color"])
