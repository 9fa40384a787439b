"""The result tables: the same for every task, in memory and on disk."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import polars as pl

FORMAT_VERSION = 2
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
    "immature": "were of periods whose labels may still arrive",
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
        **_counts("support", "skipped"),
        ci_reason=pl.String,
    ),
    "confusion": _keyed(actual=pl.String, predicted=pl.String, count=pl.Int64, weight=pl.Float64),
    "curves": _keyed(**_CLASS, **_floats("threshold", "tp", "fp", "fn", "tn", "tpr", "fpr", "precision")),
    "calibration": _keyed(
        **_CLASS,
        **_floats("score_low", "score_high"),
        count=pl.Int64,
        **_floats("weight", "mean_score", "positive_rate"),
    ),
    "deciles": _keyed(
        **_CLASS,
        decile=pl.Int32,
        **_floats("score_low", "score_high"),
        count=pl.Int64,
        **_floats("weight", "mean_score", "positive_rate", "lift", "cumulative_gain"),
    ),
    "tallies": _keyed(
        **{"class": pl.String},
        **_floats("score_min", "score_max"),
        **_counts("positives", "negatives"),
        **_floats("positive_weight", "negative_weight", "positive_weight_squares", "negative_weight_squares"),
    ),
    "operating_points": _keyed(
        **{"class": pl.String},
        point=pl.String,
        **_floats("target", "value", "error_bound", "threshold", "tp", "fp", "fn", "tn", "tpr", "fpr", "precision"),
        reason=pl.String,
        **_floats("ci_low", "ci_high"),
        ci_reason=pl.String,
    ),
    "comparisons": _keyed(
        baseline=pl.String,
        **_CLASS,
        metric=pl.String,
        **_floats("difference", "error_bound", "ci_low", "ci_high", "p_value"),
        support=pl.Int64,
        ci_reason=pl.String,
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
        cause=pl.String,
        best_iou=pl.Float64,
        picture=pl.String,
    ),
    "error_causes": _keyed(**_CLASS, cause=pl.String, count=pl.Int64, ap_50_lost=pl.Float64),
    "left_out": pl.Schema({**_RUN, "period": _TIME, "reason": pl.String, "rows": pl.Int64}),
    "runs": pl.Schema(
        {
            **_RUN,
            "task": pl.String,
            "started_at": pl.Datetime("us", "UTC"),
            "finished_at": pl.Datetime("us", "UTC"),
            "as_of": pl.Datetime("us", "UTC"),
            "is_backfill": pl.Boolean,
            "models": pl.List(pl.String),
            "classes": pl.List(pl.String),
            "positive": pl.String,
            **_counts("rows_read", "rows_used", *(f"rows_{reason}" for reason in LEFT_OUT_REASONS)),
            **_counts("files_read", "files_reused", "files_pruned", "files_skipped", "passes"),
            **_counts("labels_read", "labels_matched", "labels_unmatched", "labels_filtered"),
            **_counts("images_used", "images_matched", "images_unlabelled", "max_detections"),
            "notes": pl.List(pl.String),
            "fetched": pl.String,
            "fetched_because": pl.String,
            "snapshots": pl.List(pl.Struct({"table": pl.String, "snapshot": pl.String})),
            "psi_references": pl.List(pl.Struct({"model": pl.String, "first": _TIME, "last": _TIME})),
            "passed": pl.Boolean,
            "unit": pl.String,
            "level": pl.Float64,
            "spec": pl.String,
            "versions": pl.String,
            "format_version": pl.Int32,
        }
    ),
}


BY_PERIOD = {
    "periods": (
        "metrics",
        "confusion",
        "curves",
        "calibration",
        "deciles",
        "tallies",
        "operating_points",
        "comparisons",
    ),
    "drift": ("metrics",),
}
"""The tables that have rows for each period too, by the folder that those are stored in.

`psi` is apart from the rest, since a new reference changes it in every period, and a new label in none.
"""

BIN_COLUMNS = [name for name in SCHEMAS["tallies"] if name.startswith(("score_", "positive", "negative"))]
STORED_SCHEMAS = SCHEMAS | {
    # A row for each series is far smaller and quicker to write than one for each bin.
    "tallies": pl.Schema(SCHEMAS["tallies"] | {name: pl.List(SCHEMAS["tallies"][name]) for name in BIN_COLUMNS})
}


def conformed(table: str, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Exactly the columns that the table is stored with, with null for those that `rows` has no use for."""
    present = rows.collect_schema()
    return rows.select(
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in STORED_SCHEMAS[table].items()
    )


def headline_rows(rows: pl.DataFrame, task: str) -> pl.DataFrame:
    """Of each metric's rows, the one that stands for a model: the whole matrix's, or else the macro average."""
    if task == "binary":
        return rows
    is_whole = pl.col("average").is_null()
    candidates = rows.filter(pl.col("class").is_null(), is_whole | (pl.col("average") == "macro"))
    return candidates.filter(is_whole | ~is_whole.any().over("metric"))


Parts = Mapping[str, Sequence[pl.LazyFrame]]


class Tables:
    """The tables of one run, each in parts that can be read one at a time."""

    def __init__(self, all_time: Parts, new_periods: Mapping[str, Parts], earlier_periods: Parts, run_id: str) -> None:
        """`all_time` also has the tables that are not by period. `new_periods` are by the folders of `BY_PERIOD`."""
        self._all_time, self._new_periods, self._earlier_periods = all_time, new_periods, earlier_periods
        self._run_id = run_id

    def scan(self, table: str) -> pl.LazyFrame:
        """Any result table, by its name."""
        rows = _joined(table, [self.all_time(table), self.by_period(table)])
        return _one_row_a_bin(rows) if table == "tallies" else rows

    def all_time(self, table: str) -> pl.LazyFrame:
        """A table without its rows by period, as it is stored."""
        return _joined(table, self._all_time.get(table, ()))

    def by_period(self, table: str) -> pl.LazyFrame:
        """A table's rows for periods and windows, as they are stored."""
        earlier = (part.with_columns(run_id=pl.lit(self._run_id)) for part in self._earlier_periods.get(table, ()))
        return _joined(table, [*earlier, *(part for own in self._new_periods.values() for part in own.get(table, ()))])

    def new_periods(self, folder: str, table: str) -> pl.LazyFrame:
        """The rows of the periods that this run computed, as they are stored."""
        return _joined(table, self._new_periods[folder].get(table, ()))

    def overall(self, table: str) -> pl.DataFrame:
        """A table's rows for the whole input over all time, in the order of the models."""
        rows = self.all_time(table).filter(slice_by="all").collect()
        return rows.sort(pl.col("model").cast(pl.Enum(self.run["models"])), maintain_order=True)

    @cached_property
    def run(self) -> dict[str, Any]:
        """The one row of `runs`."""
        return self.scan("runs").collect().row(0, named=True)


def _joined(table: str, parts: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    return pl.concat(parts, parallel=False) if parts else pl.LazyFrame(schema=STORED_SCHEMAS[table])


def _one_row_a_bin(tallies: pl.LazyFrame) -> pl.LazyFrame:
    """Without weights, their lists are null, and each row weighs 1."""
    weights = (
        pl.coalesce(name, pl.col(f"{name.partition('_')[0]}s").cast(pl.List(pl.Float64)))
        for name in BIN_COLUMNS
        if "weight" in name
    )
    return tallies.with_columns(weights).explode(BIN_COLUMNS)
