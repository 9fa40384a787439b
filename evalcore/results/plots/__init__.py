"""Figures, drawn from the result tables alone."""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import polars as pl
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from evalcore.layout import file_name
from evalcore.results.overview import Overview
from evalcore.results.plots import curves
from evalcore.results.plots.detection import draw_f1_of_classes, draw_f1_of_models
from evalcore.results.plots.matrix import draw_matrix
from evalcore.results.plots.slices import draw_worst_slices
from evalcore.results.plots.style import DPI, house_style
from evalcore.results.plots.trends import draw_over_time
from evalcore.tables import Tables

MAX_UNFREED_PIXELS = 30_000_000


def draw_all(tables: Tables) -> Iterator[tuple[str, Figure]]:
    """Each figure that the run has the numbers for, with its name."""
    overview = Overview(tables)
    for name, draw in _figures(overview):
        with house_style(_names(overview)):
            figure = draw()
        if figure:
            yield name, figure


def save_all(overview: Overview, folder: Path, attempt: Callable[[str], AbstractContextManager[None]]) -> None:
    """`attempt` decides what becomes of one figure's failure."""
    saving, unfreed = {}, 0
    # One picture is compressed while the next is drawn.
    with house_style(_names(overview)), ThreadPoolExecutor(1) as helper:
        if overview.has_slices:
            helper.submit(lambda: overview.worst_slices)  # ready for the last figure, which reports any failure
        for name, draw in _figures(overview):
            with attempt(f"the plot {name}"):
                if figure := draw():
                    picture = _rendered(figure)
                    saving[name] = helper.submit(_save, picture, folder / f"{name}.png")
                    unfreed += picture.width * picture.height
            if unfreed > MAX_UNFREED_PIXELS:  # a figure refers to itself, so only the collector frees it
                gc.collect()
                unfreed = 0
    for name, saved in saving.items():
        with attempt(f"the plot {name}"):
            saved.result()


def _rendered(figure: Figure) -> Image.Image:
    """`savefig` would draw the figure twice."""
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = canvas.buffer_rgba()  # type: ignore[no-untyped-call]
    return Image.frombuffer("RGBA", (pixels.shape[1], pixels.shape[0]), pixels)


def _save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.convert("RGB").save(path, compress_level=3, dpi=(DPI, DPI))


def _names(overview: Overview) -> list[str]:
    """The user's words that any figure may show."""
    return [*overview.run["classes"], *overview.run["models"]]


def _figures(overview: Overview) -> Iterator[tuple[str, Callable[[], Figure | None]]]:
    task, classes = overview.run["task"], overview.run["classes"]
    metrics, confusion = overview.overall("metrics"), overview.overall("confusion")
    points = overview.overall
    models = overview.run["models"]
    charts = curves.CHARTS[task]
    for chart in charts:
        yield chart.name, partial(curves.draw_models, chart, points(chart.table), metrics, task)
    yield "over_time", partial(draw_over_time, overview.tables)
    if task == "detection":
        best = overview.overall("operating_points")
        yield "f1_confidence", partial(draw_f1_of_models, points("curves"), best)
        for (model,), of_model in best.group_by("model", maintain_order=True):
            of_classes = partial(draw_f1_of_classes, points("curves").filter(model=model), of_model)
            yield f"{file_name(str(model))}/f1_confidence", of_classes
    for model in models:
        folder, is_model = file_name(model), pl.col("model") == model
        for suffix, normalized in (("", False), ("_normalized", True)) if task != "multilabel" else ():
            matrix = partial(draw_matrix, confusion.filter(is_model), classes, task, normalized=normalized)
            yield f"{folder}/confusion_matrix{suffix}", matrix
        for chart in charts if task != "binary" else ():
            own = points(chart.table).filter(is_model), metrics.filter(is_model)
            yield f"{folder}/{chart.name}", partial(curves.draw_classes, chart, *own)
    if overview.has_slices:
        yield "worst_slices", lambda: draw_worst_slices(overview.worst_slices, models)
