"""A detector's worst failures, on their pictures."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from evalcore.results.overview import Overview
from evalcore.results.plots.detection import describe_cause
from evalcore.results.plots.drawing import Drawing, NothingToDraw
from evalcore.results.plots.style import LITERAL, shortened

ACROSS = 4
TILE, GAP, CAPTION = 360, 16, 104
"""In pixels."""
BOXES = {"truth_": ("#00E5A0", "-", "True box"), "": ("#FF6A00", "--", "Detection")}
CORNERS = ("x1", "y1", "x2", "y2")


def draw_failures(axes: Axes, overview: Overview, *, model: str | None = None) -> Drawing:
    """The most confident confusions and false positives, and the largest missed boxes."""
    model = overview.models(model)[0]
    tiles = []
    for failure in _worst(overview, model).iter_rows(named=True):
        with suppress(OSError, Image.DecompressionBombError):  # a picture that cannot be read costs only its own tile
            tiles.append((failure, *_cut_out(failure)))
    if not tiles:
        raise NothingToDraw("This plot needs failures, and their pictures. Give the folder of those as `pictures`.")
    size = ACROSS * (TILE + GAP), -(-len(tiles) // ACROSS) * (TILE + CAPTION)
    sheet, legend = Image.new("RGB", size, "white"), {}
    for number, (failure, tile, boxes) in enumerate(tiles):
        left, top = number % ACROSS * (TILE + GAP), number // ACROSS * (TILE + CAPTION)
        sheet.paste(tile, (left, top))
        for side, (x1, y1, x2, y2) in boxes.items():
            colour, dash, label = BOXES[side]
            box = Rectangle(
                (left + x1, top + y1), x2 - x1, y2 - y1, fill=False, color=colour, linestyle=dash, linewidth=1.5
            )
            legend[label] = axes.add_patch(box)
        axes.text(left, top + TILE + 8, _caption(failure), va="top", size="x-small", color="black", **LITERAL)
    axes.imshow(sheet)
    axes.set_axis_off()
    entries = [(artist, label) for label, artist in legend.items()]
    return Drawing(
        f"Worst failures: {shortened(model, 40)}", [*entries], inches=(7.5, 0.4 + 7.4 * size[1] / size[0]), grid=None
    )


def _worst(overview: Overview, model: str) -> pl.DataFrame:
    """A few of each outcome, from different images."""
    area = (pl.col("truth_x2") - pl.col("truth_x1")) * (pl.col("truth_y2") - pl.col("truth_y1"))
    matches = overview.tables.scan("matches").filter(model=model).drop_nulls("picture")
    parts = [
        matches.filter(outcome=outcome)
        .top_k(50 * ACROSS, by=[badness, "image"])
        .sort(badness, "image", descending=True)
        for outcome, badness in (("confused", "score"), ("false_positive", "score"), ("missed", area))
    ]
    return pl.concat(part.unique("image", keep="first", maintain_order=True).head(ACROSS) for part in parts).collect()


def _cut_out(failure: dict[str, Any]) -> tuple[Image.Image, dict[str, Any]]:
    """A square around the boxes, and where they lie in it."""
    with Image.open(failure["picture"]) as stored:
        picture = ImageOps.exif_transpose(stored).convert("RGB")
    sides = [side for side in BOXES if failure[f"{side}x1"] is not None]
    boxes = np.array([[failure[side + corner] for corner in CORNERS] for side in sides])
    if boxes.max() <= 1.5:  # shares of the image
        boxes *= picture.size * 2
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    length = min(max(2 * (high - low).max(), 0.2 * min(picture.size)), max(picture.size))
    origin = ((low + high - length) / 2).clip(0, np.maximum(np.array(picture.size) - length, 0))
    tile = picture.transform(
        (TILE, TILE),
        Image.Transform.EXTENT,
        (*origin, *(origin + length)),
        Image.Resampling.BILINEAR,
        fillcolor="white",
    )
    return tile, dict(zip(sides, ((boxes - np.tile(origin, 2)) * TILE / length).clip(0, TILE), strict=True))


def _caption(failure: dict[str, Any]) -> str:
    actual, predicted = (shortened(failure[key], 12) for key in ("actual", "predicted"))
    match failure["outcome"]:
        case "missed":
            what = f"missed {actual}"
        case "confused":
            what = f"{actual} as {predicted} {failure['score']:.2f}"
        case _:
            what = f"{predicted} {failure['score']:.2f}\n{describe_cause(failure['cause'])}"
    return f"{what}\n{shortened(failure['image'], 26)}"
