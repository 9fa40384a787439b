"""Which rows of `metrics` a gate judges, and whether they rest on enough data."""

from datetime import datetime
from typing import NamedTuple

import polars as pl

from evalcore.labels import label_texts
from evalcore.periods import period_at
from evalcore.spec import Spec
from evalcore.spec.gates import Gate, label_gist
from evalcore.tables import headline_rows

THIN_SHARE = 0.1
AMPLE_SUPPORT = 1000
MEASURES = ["period", "class", "average", "value", "error_bound", "ci_low", "ci_high", "reason", "support"]


class Measured(NamedTuple):
    """What a run gives its gates to judge."""

    metrics: pl.LazyFrame
    operating_points: pl.LazyFrame
    comparisons: pl.LazyFrame
    task: str
    now: datetime
    """On the clock that periods follow."""
    is_backfill: bool


def span_of(gate: Gate, spec: Spec) -> int | None:
    """How many periods a check covers, or None for all time."""
    return (gate.periods or 1) if spec.period_lengths and gate.periods != "all" else None


def gate_key(gate: Gate, spec: Spec) -> str:
    """What a gate looks at. Its limits are no part of this, so that changing them keeps its history."""
    span = span_of(gate, spec)
    label = label_texts([gate.class_])[0] if gate.class_ else None
    parts = {
        "metric": gate.metric,
        "at": gate.point,
        "class": label and {"true": "1", "false": "0"}.get(label, label),
        "average": gate.average,
        "by": gate.by and gate.slice_by,
        "periods": f"{span} {spec.period}" if span else None,
        "against": gate.against,
    }
    return "; ".join(f"{name}={value}" for name, value in parts.items() if value)


def needed_support(gate: Gate, peak: pl.Expr) -> pl.Expr:
    """The support that counts as evidence, given the most that there has been."""
    if gate.min_support:
        return pl.lit(gate.min_support, pl.Int64)
    return (peak * THIN_SHARE).ceil().clip(upper_bound=AMPLE_SUPPORT).cast(pl.Int64)


def evidence(gate: Gate, spec: Spec, measured: Measured) -> pl.DataFrame:
    """A row for each model and slice, with its `peak_support` up to the judged period.

    A slice that has rows only in earlier periods has null `MEASURES`, but for the period. `skipped` is the share of
    the model's rows that were invalid.
    """
    in_span = measured.metrics.filter(is_in_span(gate, spec, measured.now))
    rows = in_span.filter(metric=gate.metric)
    if gate.at:
        rows = _at_point(gate, rows, measured.operating_points)
    rows = rows.select("model", "metric", "slice_by", "slice", "slice_values", *MEASURES)
    found = _of_class(gate, spec, rows.filter(slice_by="all").collect(), measured.task)
    skipped = _skipped_rows(gate, in_span)
    period = _judged_period(gate, found, skipped.filter(slice_by="all"))
    if gate.by and found.height:
        same_row = [pl.col(name).eq_missing(found[name][0]) for name in ("class", "average")]
        rows = rows.filter(*same_row, slice_by=gate.slice_by)
    else:
        rows = found.lazy()
    if period:
        rows, skipped = rows.filter(pl.col("period") <= period), skipped.filter(period=period)
    keys = ["model", "slice"]
    peaks = rows.group_by(keys, maintain_order=True).agg(pl.first("slice_values"), peak_support=pl.max("support"))
    judged = (rows.filter(period=period) if period else rows).select(*keys, *MEASURES)
    shares = skipped.lazy().filter(slice_by=gate.slice_by).select(*keys, skipped="share")
    joined = peaks.join(judged, keys, "left", nulls_equal=True, maintain_order="left")
    joined = joined.join(shares, keys, "full", nulls_equal=True, coalesce=True, maintain_order="left_right")
    return joined.with_columns(period=pl.lit(period, pl.Datetime("us"))).collect()


def is_in_span(gate: Gate, spec: Spec, now: datetime) -> pl.Expr:
    """The period under way would be judged on a part of its rows."""
    if span := span_of(gate, spec):
        return (pl.col("period") < period_at(now, spec.period)) & (pl.col("periods") == span)
    return pl.col("period").is_null()


def _at_point(gate: Gate, metrics: pl.LazyFrame, points: pl.LazyFrame) -> pl.LazyFrame:
    """These rows of `metrics`, with the figures of the gate's operating point."""
    [(point, target)] = (gate.at or {}).items()
    keys, figures = ["model", "period", "periods", "slice_by", "slice", "class"], ["error_bound", "ci_low", "ci_high"]
    points = points.filter(point=point, target=target)
    if not gate.compared_as:  # the counts at the threshold are exact
        flagged = pl.col("tp") + pl.col("fp")
        rows = flagged + pl.col("fn") + pl.col("tn")
        budget = {"flag_rate": target * rows, "top": rows.clip(upper_bound=target)}.get(point, pl.lit(0))
        too_few = pl.when(flagged == 0).then(pl.lit("no row is flagged")).when(flagged < budget / 2)
        reason = pl.coalesce("reason", too_few.then(pl.lit("equal scores leave most of the budget unused")))
        value = pl.when(reason.is_null()).then("tpr" if gate.metric == "recall" else "precision")
        points = points.with_columns(value=value, reason=reason, error_bound=0.0, ci_low=None, ci_high=None)
        points = points.cast(dict.fromkeys(figures, pl.Float64))
    figures += ["value", "reason"]
    return metrics.drop(figures).join(points.select(*keys, *figures), keys, nulls_equal=True, maintain_order="left")


def _skipped_rows(gate: Gate, metrics: pl.LazyFrame) -> pl.DataFrame:
    """By model and view, where there are any: how many `rows` were skipped, and their `share`."""
    keys = ["model", "slice_by", "slice", "period"]
    # Only these two metrics count the skipped rows. `coverage` is itself a statement about them.
    counting, measured = ("psi", "psi") if gate.metric == "psi" else ("coverage", "accuracy")
    skipped = metrics.filter(pl.col("skipped") > 0, gate.metric != "coverage", metric=counting).unique(keys)
    found = skipped.select(*keys, rows="skipped").collect()
    used = (metrics if found.height else metrics.clear()).filter(metric=measured).group_by(keys).agg(pl.max("support"))
    rows = found.lazy().join(used, keys, "left", nulls_equal=True)
    return rows.with_columns(share=pl.col("rows") / (pl.col("rows") + pl.col("support").fill_null(0))).collect()


def _of_class(gate: Gate, spec: Spec, rows: pl.DataFrame, task: str) -> pl.DataFrame:
    if not gate.class_:
        return rows.filter(average=gate.average) if gate.average else headline_rows(rows, task)
    # The data decides how a class is spelled: the gate's 1 may have become true.
    [name], classes = label_texts([gate.class_]), rows["class"].drop_nulls().unique().to_list()
    name = spec.display_name(name)
    alike = [other for other in classes if label_gist(other) == label_gist(name)]
    return rows.filter(pl.col("class") == (alike[0] if len(alike) == 1 else name))


def _judged_period(gate: Gate, whole_input: pl.DataFrame, skipped: pl.DataFrame) -> datetime | None:
    """The latest period, or the one before if only that one has the support. Skipped rows do not make it thin."""
    parts = (
        rows.group_by("period").agg(support=pl.max(size))
        for rows, size in ((whole_input, "support"), (skipped, "rows"))
    )
    sizes = pl.concat(parts).drop_nulls("period").group_by("period").sum().sort("period")
    last_two = sizes.with_columns(is_enough=pl.col("support") >= needed_support(gate, pl.max("support"))).tail(2)
    period: datetime | None = last_two.sort("is_enough", "period").select(pl.last("period")).item()
    return period
