"""The result tables: the same for every task, in memory and on disk."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import polars as pl

FORMAT_VERSION = 1
BACKGROUND = "(background)"

_TIME: Any = pl.Datetime("us")
_RUN: dict[str, Any] = {"evaluation": pl.String, "run_id": pl.String}
_KEYS: dict[str, Any] = {
    **_RUN,
    "model": pl.String,
    "period": _TIME,
    "periods": pl.Int32,
    "slice_by": pl.String,
    "slice": pl.String,
}
_CLASS: dict[str, Any] = {"class": pl.String, "average": pl.String}


def _keyed(**columns: Any) -> pl.Schema:
    return pl.Schema({**_KEYS, **columns, "slice_values": pl.Map(pl.String, pl.String)})


def _floats(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.Float64)


def _counts(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.Int64)


LEFT_OUT_REASONS = {
    "filtered": "did not pass `where`",
    "no_label": "had no label",
    "ignored": "had a label in `ignore`",
    "invalid": "had an invalid value",
    "zero_weight": "had a weight of 0",
}

SCHEMAS = {
    "metrics": _keyed(
        **_CLASS,
        metric=pl.String,
        **_floats("value", "error_bound", "ci_low", "ci_high"),
        reason=pl.String,
        support=pl.Int64,
    ),
    "confusion": _keyed(actual=pl.String, predicted=pl.String, count=pl.Int64, weight=pl.Float64),
    "curves": _keyed(**_CLASS, **_floats("threshold", "tp", "fp", "fn", "tn", "tpr", "fpr", "precision")),
    "calibration": _keyed(
        **_CLASS,
        **_floats("score_low", "score_high"),
        count=pl.Int64,
        **_floats("weight", "mean_score", "positive_rate"),
    ),
    "tallies": _keyed(
        **{"class": pl.String},
        **_counts("bin", "sub_bin"),
        **_floats("score_min", "score_max"),
        **_counts("positives", "negatives"),
        **_floats("positive_weight", "negative_weight", "positive_weight_squares", "negative_weight_squares"),
        **_floats("positive_margin", "negative_margin"),
    ),
    "operating_points": _keyed(
        **{"class": pl.String},
        point=pl.String,
        **_floats("target", "value", "error_bound", "threshold", "tp", "fp", "fn", "tn", "tpr", "fpr", "precision"),
        reason=pl.String,
    ),
    "comparisons": _keyed(
        baseline=pl.String,
        **_CLASS,
        metric=pl.String,
        **_floats("difference", "error_bound", "ci_low", "ci_high", "p_value"),
    ),
    "gates": _keyed(
        gate=pl.String,
        **_CLASS,
        metric=pl.String,
        **_floats("value", "error_bound", "reference"),
        passed=pl.Boolean,
        reason=pl.String,
        support=pl.Int64,
        **_floats("measured", "reference_bound"),
        peak_support=pl.Int64,
        gate_key=pl.String,
    ),
    "matches": _keyed(
        image=pl.String,
        outcome=pl.String,
        actual=pl.String,
        predicted=pl.String,
        **_floats("score", "iou", "x1", "y1", "x2", "y2", "truth_x1", "truth_y1", "truth_x2", "truth_y2"),
    ),
    "left_out": pl.Schema({**_RUN, "period": _TIME, "reason": pl.String, "rows": pl.Int64}),
    "runs": pl.Schema(
        {
            **_RUN,
            "task": pl.String,
            "started_at": pl.Datetime("us", "UTC"),
            "finished_at": pl.Datetime("us", "UTC"),
            "classes": pl.List(pl.String),
            "positive": pl.String,
            **_counts("rows_read", "rows_used", *(f"rows_{reason}" for reason in LEFT_OUT_REASONS)),
            **_counts("files_read", "files_reused", "files_skipped", "passes"),
            **_counts("labels_read", "labels_matched", "labels_unmatched", "labels_filtered"),
            "passed": pl.Boolean,
            "level": pl.Float64,
            "spec": pl.String,
            "versions": pl.String,
            "format_version": pl.Int32,
        }
    ),
}


def conformed(table: str, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Exactly the table's columns, with null for those that `rows` has no use for."""
    present = rows.collect_schema()
    return rows.select(
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in SCHEMAS[table].items()
    )


def headline_rows(rows: pl.DataFrame, task: str) -> pl.DataFrame:
    """Of each metric's rows, the one that stands for a model: the whole matrix's, or else the macro average."""
    if task == "binary":
        return rows
    is_whole = pl.col("average").is_null()
    candidates = rows.filter(pl.col("class").is_null(), is_whole | (pl.col("average") == "macro"))
    return candidates.filter(is_whole | ~is_whole.any().over("metric"))


class Tables:
    """The tables of one run, each as a list of parts that can be read one at a time."""

    def __init__(self, parts: Mapping[str, Sequence[pl.LazyFrame]]) -> None:
        self.parts = parts

    def scan(self, table: str) -> pl.LazyFrame:
        """Any result table, by its name."""
        return pl.concat(self.parts[table], parallel=False)

    def overall(self, table: str) -> pl.DataFrame:
        """A table's rows for the whole input over all time."""
        return self.scan(table).filter(pl.col("period").is_null(), slice_by="all").collect()

    @cached_property
    def run(self) -> dict[str, Any]:
        """The one row of `runs`."""
        return self.scan("runs").collect().row(0, named=True)
