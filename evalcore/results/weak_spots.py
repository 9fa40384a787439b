"""Two views of `sql/analysis/`, for a run that may not be on disk."""

import polars as pl

from evalcore.engine import read_sql, shared_engine
from evalcore.tables import Tables

SLICE = ["evaluation", "model", "slice_by", "slice"]
MEASURES = ["run_id", "period", "average", "metric", "value", "error_bound", "ci_low", "ci_high", "support"]


def worst_slices(tables: Tables) -> pl.DataFrame:
    """There may be very many slices, so the query gets only the rows and columns that it uses."""
    is_binary, every_metric = tables.run["task"] == "binary", tables.all_time("metrics")
    have_auc = tables.overall("metrics").filter(is_binary, metric="roc_auc").drop_nulls("value")["model"]
    otherwise = "ap" if tables.run["task"] == "detection" else "accuracy"
    judged = pl.when(pl.col("model").is_in(have_auc.implode())).then(pl.lit("roc_auc")).otherwise(pl.lit(otherwise))
    metrics = every_metric.filter(
        pl.col("average").fill_null("macro") == "macro", pl.col("class").is_null() | is_binary, metric=judged
    )
    origins = tables.all_time("curves").filter(pl.col("threshold").is_infinite())
    weights = tables.all_time("confusion").filter(~pl.col("model").is_in(have_auc.implode()))
    worst = _view(
        "worst_slices",
        runs=tables.scan("runs"),
        metrics=metrics.select(*SLICE, *MEASURES, slice_values=0),
        curves=(origins if is_binary else origins.clear()).select(*SLICE, "period", "threshold", "fn", "tn"),
        confusion=weights.select(*SLICE, "period", "weight"),
    ).drop("slice_values")
    is_listed = pl.col("slice").is_in(worst["slice"].implode(), nulls_equal=True)
    values = (metrics.filter(is_listed) if worst.height else metrics.clear()).select(*SLICE, "slice_values")
    return worst.lazy().join(values, SLICE, "left", nulls_equal=True, maintain_order="left").collect()


def confused_pairs(tables: Tables) -> pl.DataFrame:
    return _view("confused_pairs", confusion=tables.overall("confusion").lazy())


def _view(name: str, **tables: pl.LazyFrame) -> pl.DataFrame:
    with shared_engine() as engine:
        for table, rows in tables.items():
            engine.register(**{table: rows.collect()})
        # The shared database has other threads' views too.
        engine.connection.execute(read_sql(f"analysis/3_{name}").replace("replace view", "replace temp view"))
        return pl.DataFrame(engine.connection.view(name))
