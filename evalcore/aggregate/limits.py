"""Refusing an input with too many slices, periods and classes, before all of it is read."""

from collections.abc import Sequence

import polars as pl

from evalcore.aggregate.jobs import Entry
from evalcore.aggregate.slices import MAX_SLICES, refuse_too_many
from evalcore.errors import EvalcoreError
from evalcore.labels import MAX_CLASSES
from evalcore.spec import Spec

MAX_CLASS_VIEWS = 5_000_000


def refuse_too_many_views(classes: int, views: int) -> None:
    if classes * views > MAX_CLASS_VIEWS:
        raise EvalcoreError(
            f"{classes:,} classes in each of at least {views:,} slices, periods and windows are more than the limit "
            f"of {MAX_CLASS_VIEWS:,} combinations. Use fewer entries in `by`, or a longer `period`."
        )


class CellLimit:
    """Follows the distinct cells as states arrive."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._unchecked: list[Entry] = []
        self._unchecked_cells = 0
        self._seen: dict[str, pl.DataFrame] = {}

    def check(self, entries: Sequence[Entry]) -> None:
        self._unchecked += entries
        self._unchecked_cells += sum(entry.cells for entry in entries)
        if self._unchecked_cells < 2 * MAX_SLICES:  # looking is then not worth its time
            return
        cells = pl.concat(entry.state.cells.read() for entry in self._unchecked if entry.state)
        self._unchecked, self._unchecked_cells = [], 0
        labels = self._distinct("labels", cells.select("label"))
        refuse_too_many(labels["label"], "the label", "classes", MAX_CLASSES)
        slices = self._distinct("slices", cells.select("slicing", "slice"))
        for slicing, columns in enumerate(self._spec.by, 1):
            refuse_too_many(slices.filter(slicing=slicing)["slice"], ",".join(columns), "slices", MAX_SLICES)
        if spans := len(self._spec.period_lengths):
            views = self._distinct("views", cells.select("slicing", "slice", "period").hash_rows().to_frame())
            refuse_too_many_views(labels.height, views.height * spans)

    def _distinct(self, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        self._seen[name] = pl.concat([self._seen.get(name, rows.clear()), rows]).unique()
        return self._seen[name]
