"""The views of `sql/analysis/3_weak_spots.sql`, for a run that may not be on disk."""

import polars as pl

from evalcore.engine import shared_engine
from evalcore.tables import Tables


def worst_slices(tables: Tables) -> pl.DataFrame:
    return _view(tables, "worst_slices")


def confused_pairs(tables: Tables) -> pl.DataFrame:
    return _view(tables, "confused_pairs")


def _view(tables: Tables, name: str) -> pl.DataFrame:
    with shared_engine() as engine:
        engine.register(
            runs=tables.scan("runs").collect(),
            metrics=tables.all_time("metrics").filter(pl.col("metric").is_in(["roc_auc", "accuracy"])).collect(),
            curves=tables.all_time("curves").filter(pl.col("threshold").is_infinite()).collect(),
            confusion=tables.all_time("confusion").collect(),
        )
        engine.execute("analysis/3_weak_spots")
        return pl.DataFrame(engine.connection.view(name))
