"""What the plots, the report and the table by class take from a run, read once."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.errors import EvalcoreError, listing
from evalcore.results.weak_spots import worst_slices
from evalcore.tables import Tables, headline_rows

MAIN_METRICS = ("ap", "group_auc", "roc_auc", "accuracy")


class Overview:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.run = tables, tables.run
        self.task: str = self.run["task"]
        self.spec: dict[str, Any] = json.loads(self.run["spec"])
        self._overall: dict[str, pl.DataFrame] = {}

    def overall(self, table: str) -> pl.DataFrame:
        if table not in self._overall:
            self._overall[table] = self.tables.overall(table)
        return self._overall[table]

    def over_time(self, table: str, *metrics: str) -> pl.DataFrame:
        """The rows that stand for each model in each period and window, from the earliest."""
        rows = self.tables.by_period(table).filter(pl.col("metric").is_in(metrics), slice_by="all").collect()
        return headline_rows(rows, self.task).sort("periods", "period", maintain_order=True)

    def models(self, chosen: str | None = None) -> list[str]:
        """The one that the user chose, or else all."""
        if chosen is not None and chosen not in self.run["models"]:
            raise EvalcoreError(f"There is no model {chosen!r}. The models are {listing(self.run['models'])}.")
        return self.run["models"] if chosen is None else [chosen]

    @cached_property
    def main_metric(self) -> str | None:
        """What models are ranked by: the first of `MAIN_METRICS` that two of them have, or else that one has."""
        rows = headline_rows(self.overall("metrics"), self.task).drop_nulls("value")
        models = dict(rows.group_by("metric").len().iter_rows())
        return next((name for least in (2, 1) for name in MAIN_METRICS if models.get(name, 0) >= least), None)

    @cached_property
    def worst_slices(self) -> pl.DataFrame:
        return worst_slices(self.tables)


def as_matrix(confusion: pl.DataFrame, classes: list[str], column: str) -> Array:
    """With a row for each true class. The cells of other classes are left out."""
    place = {name: number for number, name in enumerate(classes)}
    matrix = np.zeros((len(classes), len(classes)))
    shown = confusion.filter(pl.col("actual").is_in(classes), pl.col("predicted").is_in(classes))
    for actual, predicted, value in shown.select("actual", "predicted", column).iter_rows():
        matrix[place[actual], place[predicted]] = value
    return matrix
