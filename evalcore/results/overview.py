"""What the plots and the report both take from a run, read once."""

import json
from functools import cached_property

import polars as pl

from evalcore.results.weak_spots import worst_slices
from evalcore.tables import Tables


class Overview:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.run = tables, tables.run
        self.has_slices = bool(json.loads(self.run["spec"])["by"])
        self._overall: dict[str, pl.DataFrame] = {}

    def overall(self, table: str) -> pl.DataFrame:
        if table not in self._overall:
            self._overall[table] = self.tables.overall(table)
        return self._overall[table]

    @cached_property
    def worst_slices(self) -> pl.DataFrame:
        return worst_slices(self.tables)
