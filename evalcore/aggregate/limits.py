"""Refusing an input with too many slices, periods and classes, before all of it is read."""

from collections.abc import Sequence

import polars as pl

from evalcore.aggregate.slices import MAX_SLICES, refuse_too_many
from evalcore.aggregate.state import State
from evalcore.errors import EvalcoreError
from evalcore.labels import MAX_CLASSES

MAX_CLASS_VIEWS = 5_000_000
CELLS_PER_CHECK = 1_000_000


def refuse_too_many_views(classes: int, views: int) -> None:
    if classes * views > MAX_CLASS_VIEWS:
        raise EvalcoreError(
            f"{classes:,} classes in each of at least {views:,} slices, periods and windows are more than the limit "
            f"of {MAX_CLASS_VIEWS:,} combinations. Use fewer entries in `by`, or a longer `period`."
        )


class CellLimit:
    """Follows the distinct cells as states arrive."""

    def __init__(self, by: Sequence[Sequence[str]], spans: int) -> None:
        self._by, self._spans = by, spans
        self._unchecked: list[State] = []
        self._seen: dict[str, pl.DataFrame] = {}

    def check(self, state: State) -> None:
        self._unchecked.append(state)
        if sum(state.cells.height for state in self._unchecked) < CELLS_PER_CHECK:
            return
        cells, self._unchecked = pl.concat(state.cells.read() for state in self._unchecked), []
        labels = self._distinct("labels", cells.select("label").drop_nulls())
        refuse_too_many(labels["label"], "the label", "classes", MAX_CLASSES)
        slices = self._distinct("slices", cells.select("slicing", "slice"))
        for slicing, columns in enumerate(self._by, 1):
            refuse_too_many(slices.filter(slicing=slicing)["slice"], ",".join(columns), "slices", MAX_SLICES)
        if self._spans:
            views = self._distinct("views", cells.select("arm", "slicing", "slice", "period").hash_rows().to_frame())
            refuse_too_many_views(max(1, labels.height), views.height * self._spans)

    def _distinct(self, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        self._seen[name] = pl.concat([self._seen.get(name, rows.clear()), rows]).unique()
        return self._seen[name]
