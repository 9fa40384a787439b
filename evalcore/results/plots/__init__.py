"""Figures, drawn from the result tables alone."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from evalcore.layout import file_name
from evalcore.results.plots import curves
from evalcore.results.plots.detection import draw_f1_of_classes, draw_f1_of_models
from evalcore.results.plots.matrix import draw_matrix
from evalcore.results.plots.slices import draw_worst_slices
from evalcore.results.plots.style import house_style
from evalcore.results.plots.trends import draw_over_time
from evalcore.results.weak_spots import worst_slices
from evalcore.tables import Tables


def draw_all(tables: Tables) -> Iterator[tuple[str, Figure]]:
    """Each figure that the run has the numbers for, with its name."""
    with house_style():
        yield from ((name, figure) for name, figure in _figures(tables) if figure)


def save_all(tables: Tables, folder: Path) -> None:
    for name, figure in draw_all(tables):
        path = folder / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, pil_kwargs={"compress_level": 3})


def _figures(tables: Tables) -> Iterator[tuple[str, Figure | None]]:
    task = tables.run["task"]
    metrics, confusion = tables.overall("metrics"), tables.overall("confusion")
    points = {name: tables.overall(name) for name in ("curves", "calibration")}
    models = metrics["model"].unique(maintain_order=True).to_list()
    charts = curves.CHARTS[task]
    for chart in charts:
        yield chart.name, curves.draw_models(chart, points[chart.table], metrics, task)
    yield "over_time", draw_over_time(tables)
    yield "worst_slices", draw_worst_slices(worst_slices(tables), models)
    if task == "detection":
        best = tables.overall("operating_points")
        yield "f1_confidence", draw_f1_of_models(points["curves"], best)
        for (model,), of_model in best.group_by("model", maintain_order=True):
            of_classes = draw_f1_of_classes(points["curves"].filter(model=model), of_model)
            yield f"{file_name(str(model))}/f1_confidence", of_classes
    for model in models:
        folder, is_model = file_name(model), pl.col("model") == model
        for suffix, normalized in (("", False), ("_normalized", True)):
            figure = draw_matrix(confusion.filter(is_model), tables.run["classes"], task, normalized=normalized)
            yield f"{folder}/confusion_matrix{suffix}", figure
        for chart in charts if task != "binary" else ():
            figure = curves.draw_classes(chart, points[chart.table].filter(is_model), metrics.filter(is_model))
            yield f"{folder}/{chart.name}", figure
