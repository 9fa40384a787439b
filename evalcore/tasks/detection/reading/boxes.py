"""What every reader hands over, and the checks that all boxes pass whatever their source."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns
from evalcore.errors import EvalcoreError
from evalcore.sources import DataFile
from evalcore.spec.detection import BoxFormat

COORDINATES = ("first", "second", "third", "fourth")
ONLY_BOXES = "Masks, oriented boxes and keypoints are not evaluated. Export upright boxes alone."
SURELY_PIXELS = 4
"""Normalised boxes may stick out of the image, but one that reaches this far is in pixels.

Conversely, a source whose boxes all end short of it is not taken for pixels unless it says so.
"""


@dataclass(frozen=True)
class BoxBatch:
    rows: pl.DataFrame
    """`image`, `class` and the coordinates; and `score`, `crowd`, `difficult`, `area` and `file` if any."""
    box_format: BoxFormat
    place: str
    filtered: int = 0

    def refuse(self, is_bad: Array, problem: str, column: str | None = None) -> None:
        """`problem` continues "the box ... on image ...". Its first {} stands for the value in `column`."""
        if not is_bad.any():
            return
        row = self.rows.row(int(is_bad.argmax()), named=True)
        box = ", ".join("null" if row[name] is None else f"{row[name]:g}" for name in COORDINATES)
        problem = problem.replace("{}", repr(row[column]), 1) if column else problem
        place = row.get("file", self.place)
        raise EvalcoreError(f"In {place}, the box [{box}] on image {row['image']!r} {problem}.")


NO_BOXES = BoxBatch(
    pl.DataFrame(schema={"image": pl.String, "class": pl.String} | dict.fromkeys([*COORDINATES, "score"], pl.Float64)),
    "xywh",
    "nothing",
)


class BoxPart(Protocol):
    """A file, a part of a large one, or many of YOLO's small ones."""

    @property
    def file(self) -> DataFile: ...

    @property
    def size(self) -> int:
        """In bytes, or 0 if that is unknown."""

    def batches(self) -> Iterator[BoxBatch]: ...


def checked_boxes(batch: BoxBatch) -> Columns:
    """The boxes as `x`, `y`, `w` and `h`, which is how COCO computes with them."""
    a, b, c, d = (batch.rows[name].to_numpy() for name in COORDINATES)
    batch.refuse(
        ~(np.isfinite(a) & np.isfinite(b) & np.isfinite(c) & np.isfinite(d)),
        "has a missing, NaN or infinite coordinate. Mend or remove it",
    )
    if batch.box_format == "xyxy":
        c, d = np.subtract(c, a, dtype=np.float64), np.subtract(d, b, dtype=np.float64)
    elif batch.box_format == "cxcywh":
        a, b = np.subtract(a, c / 2, dtype=np.float64), np.subtract(b, d / 2, dtype=np.float64)
    batch.refuse(
        (c < 0) | (d < 0),
        f"is inverted: read as {batch.box_format}, its width or height is negative. Mend it, or check `box_format`",
    )
    return {"x": a, "y": b, "w": c, "h": d}


def reach(boxes: Columns) -> float:
    """How far from the origin the boxes extend."""
    return float(max((boxes["x"] + boxes["w"]).max(initial=0), (boxes["y"] + boxes["h"]).max(initial=0)))


def in_pixels(batch: BoxBatch, boxes: Columns, sizes: Array | None) -> Columns:
    """Scale normalised boxes by their images' sizes. IoU does not depend on them, so they may be unknown."""
    batch.refuse(
        (boxes["x"] + boxes["w"] >= SURELY_PIXELS) | (boxes["y"] + boxes["h"] >= SURELY_PIXELS),
        "should be in shares of the image's size, but lies far beyond 1. If it is in pixels, set `normalized = false`",
    )
    if sizes is None:
        return boxes
    return {name: boxes[name] * sizes[:, axis] for name, axis in zip("xywh", (0, 1, 0, 1), strict=True)}
