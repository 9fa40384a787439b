"""Polygons among YOLO's labels. Each counts as the box around it, as it does when Ultralytics validates a detector."""

import numpy as np
import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.tasks.detection.reading.boxes import ONLY_BOXES


def boxes_around(fields: pl.Series, is_polygon: pl.Series, file: str) -> pl.Series:
    """`fields` has each line's numbers. A polygon's are its class, and then the x and the y of each corner."""
    if is_polygon.all() and fields.list.len().n_unique() == 1:
        _refuse_other_shapes(fields.list.to_array(len(fields[0])).to_numpy()[:, 1:], file)
    x, y = (pl.col("fields").list.gather_every(2, offset) for offset in (1, 2))
    centre = ((own.list.min() + own.list.max()) / 2 for own in (x, y))
    size = (own.list.max() - own.list.min() for own in (x, y))
    box = pl.concat_list(pl.col("fields").list.first(), *centre, *size)
    return fields.to_frame("fields").select(pl.when(is_polygon).then(box).otherwise("fields")).to_series()


def _refuse_other_shapes(numbers: np.ndarray, file: str) -> None:
    """Lines that all have one length may instead be oriented boxes, or boxes that keypoints follow."""
    points = numbers.reshape(len(numbers), -1, 2)
    centre, size, others = points[:, :1], points[:, 1:2], points[:, 2:]
    lie_in_box = (np.abs(others - centre) <= size / 2 + 0.01).all(axis=2) | (others == 0).all(axis=2)
    has_visibility = (numbers.shape[1] - 4) % 3 == 0 and np.isin(numbers[:, 6::3], (0, 1, 2)).all()
    is_slanted = (np.diff(points, axis=1) != 0).all(axis=2).any()
    if points.shape[1] == 4 and is_slanted:
        raise EvalcoreError(
            f"All the lines in {file} and beside it have four corners, as oriented boxes do. {ONLY_BOXES}"
        )
    if points.shape[1] > 4 and (has_visibility or lie_in_box.all()):
        raise EvalcoreError(f"The lines in {file} and beside it look like boxes with keypoints. {ONLY_BOXES}")
