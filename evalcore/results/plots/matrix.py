"""The confusion matrix."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from evalcore.errors import EvalcoreError, listing
from evalcore.results.overview import Overview, as_matrix
from evalcore.results.plots.drawing import Drawing, NothingToDraw
from evalcore.results.plots.style import LITERAL, shortened
from evalcore.tables import BACKGROUND

MAX_CLASSES = 101
CLASSES_WHEN_TOO_MANY = 50
MAX_ANNOTATED = 24
POINTS_PER_INCH = 72
POINTS_BETWEEN_LABELS = 4


def draw_matrix(axes: Axes, overview: Overview, *, model: str | None = None, normalized: bool = False) -> Drawing:
    model, *others = overview.models(model)
    if others:
        raise EvalcoreError(f"A matrix is of one model. Choose one of {listing([model, *others])} with `model`.")
    confusion, classes, task = overview.overall("confusion").filter(model=model), overview.run["classes"], overview.task
    if confusion.is_empty():
        raise NothingToDraw("This plot needs labelled rows.")
    title = shortened(model, 50)
    cells = confusion.with_columns(
        value=pl.col("weight") / (pl.col("weight").sum().over("actual") if normalized else 1)
    )
    if len(classes) > MAX_CLASSES:
        title += f": the {CLASSES_WHEN_TOO_MANY} most confused of {len(classes):,} classes"
        classes = _most_confused(confusion, classes)
    classes = [*classes, BACKGROUND] if task == "detection" else classes
    matrix = as_matrix(cells, classes, "value")
    rows, columns = "True class", "Predicted class"
    if task == "detection":  # as YOLO's users expect
        matrix, rows, columns = matrix.T, columns, rows

    names = [shortened(name) for name in classes]
    longest = max(map(len, names))
    is_annotated = len(classes) <= MAX_ANNOTATED
    grid_side = max(3.2, len(classes) * (0.5 if is_annotated else 0.135))
    side = grid_side + 0.07 * longest
    drawing = Drawing(title, inches=(side + 1.7, side + 0.7), grid=None)
    # A square root keeps the few errors visible beside a heavy diagonal.
    norm = PowerNorm(0.5, 0, 1 if normalized else matrix.max() or 1)
    image = axes.imshow(matrix, cmap="Blues", norm=norm, interpolation="nearest", interpolation_stage="rgba")
    is_weighted = (confusion["weight"] != confusion["count"]).any()
    unit = "Share of the true class" if normalized else "Weight" if is_weighted else "Count"
    axes.figure.colorbar(image, axes.inset_axes((1.05, 0.15, 0.028, 0.7)), label=unit).outline.set_visible(False)
    size = rcParams["font.size"] * (1 if is_annotated else 0.7)
    slant: dict[str, Any] = {
        "rotation": 45 if is_annotated else 90,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    is_level = is_annotated and _fit_side_by_side(names, size, grid_side / len(names))
    axes.set_xticks(range(len(names)), names, size=size, **LITERAL, **({} if is_level else slant))
    axes.set_yticks(range(len(names)), names, size=size, **LITERAL)
    axes.set(xlabel=columns, ylabel=rows)
    axes.grid(False)
    axes.spines[:].set(visible=True, color="#CCCCCC")
    if not is_annotated:
        for edge in np.arange(4.5, len(names) - 1, 5):
            axes.axhline(edge, color="#DDDDDD", linewidth=0.5)
            axes.axvline(edge, color="#DDDDDD", linewidth=0.5)
        return drawing
    for (row, column), value in np.ndenumerate(matrix):
        is_true_negative = task == "detection" and row == column == len(classes) - 1  # there is no such thing
        if (value or len(classes) <= 5) and not is_true_negative:
            colour = "white" if norm(value) > 0.6 else "black"
            text = _cell_text(value, normalized)
            axes.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                color=colour,
                size=size * (1 if len(names) <= 4 else 0.8),
                in_layout=False,
            )
    return drawing


def _fit_side_by_side(names: list[str], size: float, inches_apart: float) -> bool:
    font = FontProperties(size=size)
    widths = [text_to_path.get_text_width_height_descent(name, font, ismath=False)[0] for name in names]
    room = inches_apart * POINTS_PER_INCH - POINTS_BETWEEN_LABELS
    return all((left + right) / 2 <= room for left, right in pairwise(widths))


def _most_confused(confusion: pl.DataFrame, classes: list[str]) -> list[str]:
    errors = confusion.filter(pl.col("actual") != pl.col("predicted")).sort(
        "weight", descending=True, maintain_order=True
    )
    involved = [name for pair in errors.head(5000).select("actual", "predicted").iter_rows() for name in pair]
    chosen = set([name for name in dict.fromkeys(involved + classes) if name != BACKGROUND][:CLASSES_WHEN_TOO_MANY])
    return [name for name in classes if name in chosen]


def _cell_text(value: float, normalized: bool) -> str:
    if normalized:
        return "<.01" if 0 < value < 0.005 else f"{value:.2f}"
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= max(size * 0.9995, 1e5):
            return f"{value / size:.3g}{suffix}"
    return f"{value:,.0f}" if value >= 100 or value.is_integer() else f"{value:.3g}"
