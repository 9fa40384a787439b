"""What reading reduces rows to. It is all counted by *cell*: the rows that share a slice, a period and a true label."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from evalcore.tasks.classification.raw_scores import RawScores

MOST_CLASSES = 50_000
CELL_KEYS = ["slicing", "slice", "period", "label"]


class Tally(NamedTuple):
    cells: pl.DataFrame
    """`piece` and the `CELL_KEYS`. The other frames refer to a cell by its position here."""
    outcomes: pl.DataFrame
    """Rows by `model`, `cell` and `predicted` label."""
    left_out: pl.DataFrame
    """Rows by `piece`, `reason` and `period`."""
    scores: Iterable[tuple[int, pl.DataFrame | RawScores]]
    """A model's number, and its scores: raw, or as rows by `column`, `cell` and score range. Ranges may repeat."""
