"""Which of a gate's checks are due, whether each passes, and why not."""

import math
from datetime import datetime, timedelta

import polars as pl

from evalcore.errors import listing
from evalcore.labels import label_texts
from evalcore.periods import period_at, period_number
from evalcore.spec import ClassificationSpec, Spec
from evalcore.spec.gates import Gate

ROUNDING = 1e-12


def due_checks(gate: Gate, rows: pl.DataFrame, models: list[str]) -> pl.DataFrame:
    """The rows that get a verdict, which are `is_due`, and those that only hand a reference on."""
    may_vanish = (
        pl.col("slice").fill_null("(null)").is_in(label_texts(gate.may_vanish))
        if isinstance(gate.may_vanish, list)
        else pl.lit(gate.may_vanish)
    )
    had_support = pl.col("peak_support") >= max(gate.min_support, 1)
    # A slice whose size hovers around `min_support` has not vanished.
    has_shrunk = pl.col("support").fill_null(0) < pl.col("peak_support") / 2
    was_skipped = pl.col("skipped") > gate.max_skipped
    would_be_enough = (pl.col("support") / (1 - pl.col("skipped"))).fill_null(math.inf) >= pl.col("needed").fill_null(0)
    is_due = pl.col("is_enough") | (had_support & has_shrunk & ~may_vanish) | (was_skipped & would_be_enough)
    is_due = is_due.fill_null(False)
    has_reference = pl.col("reference").is_not_null() & (gate.against == "last_passed")
    rows = rows.with_columns(is_due=is_due).filter(pl.col("is_due") | has_reference)
    # A model with nothing to judge gets a row of nulls, which fails.
    judged = set(rows.filter("is_due")["model"])
    empty = pl.DataFrame({"model": [name for name in models if name not in judged]}, {"model": pl.String})
    rows = pl.concat([rows, empty.with_columns(is_due=True)], how="diagonal")
    return pl.DataFrame({"model": models}).join(rows, "model", maintain_order="left_right")


def staleness(gate: Gate, spec: Spec, now: datetime) -> pl.Expr:
    if not gate.max_age or not isinstance(spec, ClassificationSpec):
        return pl.lit(False)
    waiting = spec.labels.time_to_mature if spec.labels and gate.metric != "psi" else None
    current = pl.lit(period_at(now - (waiting or timedelta()), spec.period))
    return period_number(current, spec.period) - period_number(pl.col("period"), spec.period) > gate.max_age


def explain_no_data(gate: Gate, spec: Spec, models: list[str]) -> str:
    if gate.model and gate.model not in models:
        return f"the log has no such model, only {listing(models)}"
    if gate.against == "baseline" and models == [spec.baseline]:
        return "the log has no model but the baseline"
    mature = " and mature" if isinstance(spec, ClassificationSpec) and spec.labels and spec.labels.maturity else ""
    return f"no such class or average, no complete{mature} period, or too little support"


def with_verdicts(
    gate: Gate, rows: pl.DataFrame, is_stale: pl.Expr, why_no_data: str, is_backfill: bool
) -> pl.DataFrame:
    checked = pl.col("value") - pl.col("reference") if gate.against else pl.col("value")
    bound = pl.col("error_bound") + pl.col("reference_bound").fill_null(0)
    low = -math.inf if gate.min is None else gate.min - ROUNDING
    high = math.inf if gate.max is None else gate.max + ROUNDING
    shown = checked.round_sig_figs(5).cast(pl.String)
    has_no_reference = pl.col("reference").is_null() & bool(gate.against)
    has_interval = pl.col("ci_low").is_not_null() & gate.significant
    remedy = "list the slice in `may_vanish`" if gate.by else "set `min_support` to what is enough"
    too_thin = pl.format(
        f"the support fell from {{}} to {{}}, and a verdict needs {{}}; if that is expected, {remedy}",
        "peak_support",
        pl.col("support").fill_null(0),
        "needed",
    )
    too_many_skipped = pl.format(
        "{}% of the rows are invalid and were skipped; mend them, make a model that sees only some rows "
        f"`optional`, or raise `max_skipped` from {gate.max_skipped:g}",
        (100 * pl.col("skipped")).round(1),
    )
    failure = (
        pl.when(~pl.col("is_due"))
        .then(None)
        .when(pl.col("skipped") > gate.max_skipped)
        .then(too_many_skipped)
        .when(pl.col("is_enough").is_null())
        .then(pl.lit(f"there is no data to judge: {why_no_data}"))
        .when(~pl.col("is_enough"))
        .then(too_thin)
        .when(is_stale)
        .then(pl.lit(f"the latest complete period with enough data is older than max_age = {gate.max_age}"))
        .when(pl.col("value").is_null())
        .then("the metric is undefined: " + pl.col("reason").fill_null("no class has it"))
        .when(has_no_reference & (gate.against == "baseline"))
        .then(pl.lit("the baseline's metric is undefined, or has too little support"))
        .when(has_no_reference & is_backfill)
        .then(pl.lit("no value from before `as_of` is stored to compare with; it may have been pruned"))
        .when(has_interval & ((pl.col("ci_high") < low) | (pl.col("ci_low") > high)))
        .then(shown + " is outside the limit, with all of its interval")
        .when(has_interval)
        .then(None)
        .when(~checked.is_between(low, high))
        .then(shown + " is outside the limit")
        .when((checked - bound < low) | (checked + bound > high))
        .then(shown + " is within its error bound of the limit; a smaller `tolerance` would settle it")
    )
    note = (
        pl.when(~pl.col("is_due"))
        .then(pl.lit("too little support to judge; the reference is kept"))
        # Were a first value to fail for want of an earlier one, none could ever pass.
        .when(has_no_reference)
        .then(pl.lit("there is no earlier value to compare with, so this one becomes the reference"))
        .when(~checked.is_between(low, high))
        .then(shown + " is outside the limit, but its interval is not")
    )
    # The worst failures come first, since summaries show only a few.
    beyond = pl.when("is_enough").then(pl.max_horizontal(low - checked, checked - high))
    excess = pl.when(failure.is_not_null()).then(beyond.fill_null(math.inf))
    return rows.sort(excess, descending=True, nulls_last=True, maintain_order=True).with_columns(
        gate=pl.lit(str(gate)),
        metric=pl.lit(gate.metric),
        slice_by=pl.lit(gate.slice_by),
        measured="value",
        value=checked,
        error_bound=bound,
        passed=pl.when("is_due").then(failure.is_null()),
        reason=pl.coalesce(failure, note, "reason"),
    )
