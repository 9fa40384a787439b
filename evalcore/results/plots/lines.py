"""Choosing the lines of a chart: one for each model, or for each class of one model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from evalcore.aggregate.arrays import Array
from evalcore.results.plots.style import FAINT, next_styles

MAX_NAMED_CLASSES = 12
WORST_CLASSES_NAMED = 6

type Trace = Callable[[pl.DataFrame], tuple[Array, Array]]
"""From a curve's rows to its x and y."""


class Line(NamedTuple):
    x: Array
    y: Array
    label: str
    style: dict[str, Any]

    def draw(self, axes: Axes, **style: Any) -> tuple[Artist, str]:
        return axes.plot(self.x, self.y, **(style | self.style))[0], self.label


def class_lines(
    axes: Axes, points: pl.DataFrame, values: pl.DataFrame, trace: Trace, *, higher_is_worse: bool = False
) -> list[Line]:
    """`values` has each class's `value` and `label`. Of many classes, the worst are named and the rest are faint."""
    curves = points.drop_nulls("class").partition_by("class", as_dict=True)

    def traced(name: str) -> tuple[Array, Array]:
        return trace(curves.get((name,), points.clear()))

    named, rest = values, []
    if values.height > MAX_NAMED_CLASSES:
        ranked = values.sort("value", descending=higher_is_worse, maintain_order=True)
        named, others = ranked.head(WORST_CLASSES_NAMED), ranked["class"][WORST_CLASSES_NAMED:]
        # One line with gaps draws far faster than a thousand lines.
        x, y = np.hstack([part for name in others for part in (traced(name), np.full((2, 1), np.nan))])
        faint = {"color": FAINT, "linewidth": 0.5, "linestyle": "-", "marker": "", "zorder": 1}
        rest = [Line(x, y, f"{len(others):,} better classes", faint)]
    styles, thin = next_styles(axes, named["class"]), {"linewidth": 0.75 * rcParams["lines.linewidth"]}
    return [Line(*traced(name), label, styles[name] | thin) for name, label in named["class", "label"].rows()] + rest


def average_style(number: int = 0) -> dict[str, Any]:
    return {"color": rcParams["text.color"], "linestyle": ("-", ":")[number], "zorder": 3}
