"""The figures that every run gets, in evalcore's own style."""

import gc
import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from evalcore.layout import file_name
from evalcore.results.overview import Overview
from evalcore.results.plots import MATRICES, Draw, plots_of
from evalcore.results.plots.drawing import NothingToDraw
from evalcore.results.plots.margins import FitMargins
from evalcore.results.plots.style import DPI, LITERAL, house_style
from evalcore.results.plots.trends import draw_with_drift_and_volume

MAX_UNFREED_PIXELS = 30_000_000
MAX_ENTRIES_INSIDE = 6


def draw_all(overview: Overview) -> dict[str, Figure]:
    """Each figure that the run has the numbers for."""
    with house_style(_names(overview)):
        return {name: figure for name, draw in _usual_plots(overview) if (figure := _figure(draw, overview))}


def save_all(
    overview: Overview, folder: Path, attempt: Callable[[str], AbstractContextManager[None]]
) -> dict[str, bytes]:
    """Write each of the spec's formats, and return the PNGs. `attempt` decides what becomes of one figure's failure."""
    formats, compressing, pngs, unfreed = overview.spec["plot_formats"], {}, {}, 0

    def path_of(name: str, suffix: str) -> Path:
        (path := folder / f"{name}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        return path

    # One picture is compressed while the next is drawn.
    with house_style(_names(overview)), ThreadPoolExecutor(1) as helper:
        if overview.spec["by"]:
            helper.submit(lambda: overview.worst_slices)  # ready for the last figure, which reports any failure
        for name, draw in _usual_plots(overview):
            with attempt(f"the plot {name}"):
                if figure := _figure(draw, overview):
                    picture = _rendered(figure)
                    compressing[name] = helper.submit(_as_png, picture)
                    unfreed += picture.width * picture.height
                    for suffix in set(formats) - {"png"}:
                        figure.savefig(path_of(name, suffix))
            if unfreed > MAX_UNFREED_PIXELS:  # a figure refers to itself, so only the collector frees it
                gc.collect()
                unfreed = 0
    for name, compressed in compressing.items():
        with attempt(f"the plot {name}"):
            pngs[name] = compressed.result()
            if "png" in formats:
                path_of(name, "png").write_bytes(pngs[name])
    return pngs


def _usual_plots(overview: Overview) -> Iterator[tuple[str, Draw]]:
    task, plots = overview.task, plots_of(overview.task)
    curves = (
        ["precision_recall", "f1_confidence"] if task == "detection" else ["roc", "precision_recall", "calibration"]
    )
    of_all = [*curves, *{"binary": ["gains", "scores"], "detection": ["error_causes"]}.get(task, [])]
    of_each = [name for name in MATRICES if name in plots] + ([] if task == "binary" else curves)
    of_each += ["failures"] if task == "detection" and overview.spec.keys() & {"pictures", "images"} else []
    options: dict[str, dict[str, Any]] = {"roc": {"intervals": True, "points": task == "binary"}}
    for name in of_all:
        yield name, partial(plots[name], **options.get(name, {}))
    if "time" in overview.spec:
        yield "over_time", draw_with_drift_and_volume
    for model in overview.models():
        for name in of_each:
            yield f"{file_name(model)}/{name}", partial(plots[name], model=model)
    yield "worst_slices", plots["worst_slices"]


def _figure(draw: Draw, overview: Overview) -> Figure | None:
    figure = Figure(layout=FitMargins())
    # A colour bar's distance grows with the axes, so the margins are measured with them at their largest.
    axes = figure.add_axes((0, 0, 1, 1))
    try:
        drawing = draw(axes, overview)
    except NothingToDraw:
        return None
    width, height = drawing.inches
    if is_beside := bool(drawing.legend) and (len(drawing.legend) > MAX_ENTRIES_INSIDE or not drawing.free_corner):
        width += 0.6 + 0.075 * max(len(label) for _, label in drawing.legend)
        height = max(height, 0.22 * len(drawing.legend))
    figure.set_size_inches(width, height)
    drawing.add_legend(axes, beside=is_beside)
    axes.set_title(drawing.title, loc="left", **LITERAL)
    if drawing.grid:
        axes.set_axisbelow(True)
        axes.grid(axis=drawing.grid)
    return figure


def _rendered(figure: Figure) -> Image.Image:
    """`savefig` would draw the figure twice."""
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = canvas.buffer_rgba()  # type: ignore[no-untyped-call]
    return Image.frombuffer("RGBA", (pixels.shape[1], pixels.shape[0]), pixels)


def _as_png(picture: Image.Image) -> bytes:
    picture.convert("RGB").save(png := io.BytesIO(), "png", compress_level=3, dpi=(DPI, DPI))
    return png.getvalue()


def _names(overview: Overview) -> list[str]:
    """The user's words that any figure may show."""
    return [*overview.run["classes"], *overview.run["models"]]
