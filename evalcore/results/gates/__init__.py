"""Judging a run by the conditions in its spec. `docs/gates.md` states the rule."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from evalcore.errors import listing
from evalcore.labels import label_texts
from evalcore.periods import on_wall_clock, period_at, period_number
from evalcore.results.gates.evidence import Measured, evidence, gate_key, is_in_span, needed_support, span_of
from evalcore.results.references import HISTORY, earlier_table, latest_checks, moment_of_run, starting_run
from evalcore.spec import ClassificationSpec, Spec
from evalcore.spec.gates import Gate

ROUNDING = 1e-12
SLICE = ["model", "slice"]


def judge_gates(spec: Spec, measured: Measured, models: list[str], runs: Sequence[Path]) -> list[pl.DataFrame]:
    """For each gate, a row for each model and slice that it checked. `runs` are the earlier ones, oldest first."""
    judged = [_models(gate, spec, measured, models) for gate in spec.gates]
    wanted = {(gate_key(gate, spec), model) for gate, own in zip(spec.gates, judged, strict=True) for model in own}
    known = latest_checks(runs, wanted)
    start = starting_run(runs) if len(known) < len(wanted) else None
    checks = []
    for gate, own in zip(spec.gates, judged, strict=True):
        key = gate_key(gate, spec)
        history = [HISTORY.to_frame(), *(known[key, model] for model in own if (key, model) in known)]
        if start and (new := [model for model in own if (key, model) not in known]):
            history.append(_first_history(gate, spec, measured, start).filter(pl.col("model").is_in(new)))
        rows = _with_history(gate, spec, evidence(gate, spec, measured), pl.concat(history))
        rows = _on_shared_rows(gate, spec, measured, rows)
        rows = rows.filter(pl.col("model") != spec.baseline) if gate.against == "baseline" else rows
        no_data = _why_no_data(gate, spec, models)
        verdicts = _verdicts(gate, _checks(gate, rows, own), _staleness(gate, spec, measured.now), no_data)
        checks.append(verdicts.with_columns(gate_key=pl.lit(key), periods=pl.lit(span_of(gate, spec), pl.Int32)))
    return checks


def _models(gate: Gate, spec: Spec, measured: Measured, models: list[str]) -> list[str]:
    """Of a log's arms, those that are in service: they have rows in the judged period."""
    if gate.model:
        return [gate.model]
    everyone = [name for name in models if gate.against != "baseline" or name != spec.baseline]
    if not spec.has_models_in_rows:
        return everyone
    rows = evidence(gate.model_copy(update={"by": None}), spec, measured)
    has_enough = pl.col("support") >= needed_support(gate, pl.col("peak_support"))
    present = set(rows.filter(has_enough | (pl.col("skipped") > gate.max_skipped))["model"])
    return [name for name in everyone if name in present] or everyone or models


def _first_history(gate: Gate, spec: Spec, measured: Measured, run: Path) -> pl.DataFrame:
    """What the gate would have seen in a run that did not have it."""
    then = on_wall_clock(pl.Series([moment_of_run(run)]), spec.timezone).item()
    with earlier_table(run, "metrics") as metrics:
        rows = evidence(gate, spec, measured._replace(metrics=metrics, now=then))
    is_sound = (pl.col("support") >= gate.min_support) & (pl.col("skipped").fill_null(0) <= gate.max_skipped)
    return _references(rows.filter(is_sound)).select(HISTORY.names())


def _references(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(reference="value", reference_bound="error_bound")


def _with_history(gate: Gate, spec: Spec, rows: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Add the slices that only earlier runs had, each slice's reference, and the support that it needs."""
    rows = rows.join(history, SLICE, "full", nulls_equal=True, coalesce=True, maintain_order="left_right")
    rows = rows.with_columns(
        pl.col("period").max(),
        slice_values=pl.coalesce("slice_values", "slice_values_right"),
        peak_support=pl.max_horizontal("peak_support", "peak_support_right"),
    ).with_columns(needed=needed_support(gate, pl.col("peak_support")))
    rows = rows.with_columns(is_enough=(pl.col("support") >= pl.col("needed")).fill_null(False))
    if gate.against == "last_passed":
        return rows
    baseline = _references(rows.filter("is_enough", model=spec.baseline) if gate.against else rows.clear())
    columns = ["reference", "reference_bound"]
    references = baseline.select("slice", *columns)
    return rows.drop(columns).join(references, "slice", "left", nulls_equal=True, maintain_order="left")


def _on_shared_rows(gate: Gate, spec: Spec, measured: Measured, rows: pl.DataFrame) -> pl.DataFrame:
    """Where models are optional, the difference is that on the rows which both scored, and the reference follows."""
    is_wide = isinstance(spec, ClassificationSpec) and not spec.model_column
    has_optional = isinstance(spec, ClassificationSpec) and any(model.optional for model in spec.models.values())
    if gate.against != "baseline" or not (is_wide and has_optional) or gate.metric in ("coverage", "psi"):
        return rows
    keys = ["model", "slice", "period", "class", "average"]
    shared = measured.comparisons.filter(
        is_in_span(gate, spec, measured.now), metric=gate.metric, slice_by=gate.slice_by
    )
    shared = shared.filter(pl.col("period").is_in(rows["period"].unique().implode(), nulls_equal=True))
    found = shared.select(*keys, "difference", shared_bound="error_bound", shared_support="support").collect()
    joined = rows.join(found, keys, "left", nulls_equal=True, maintain_order="left")
    is_ample = pl.col("shared_support") >= needed_support(gate, pl.col("peak_support"))
    return joined.with_columns(
        reference=pl.when(is_ample).then(pl.col("value") - pl.col("difference")),
        reference_bound=(pl.col("shared_bound") - pl.col("error_bound")).clip(0),
    )


def _checks(gate: Gate, rows: pl.DataFrame, models: list[str]) -> pl.DataFrame:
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


def _staleness(gate: Gate, spec: Spec, now: datetime) -> pl.Expr:
    if not gate.max_age or not isinstance(spec, ClassificationSpec):
        return pl.lit(False)
    waiting = spec.labels.time_to_mature if spec.labels and gate.metric != "psi" else None
    current = pl.lit(period_at(now - (waiting or timedelta()), spec.period))
    return period_number(current, spec.period) - period_number(pl.col("period"), spec.period) > gate.max_age


def _why_no_data(gate: Gate, spec: Spec, models: list[str]) -> str:
    if gate.model and gate.model not in models:
        return f"the log has no such model, only {listing(models)}"
    if gate.against == "baseline" and models == [spec.baseline]:
        return "the log has no model but the baseline"
    mature = " and mature" if isinstance(spec, ClassificationSpec) and spec.labels and spec.labels.maturity else ""
    return f"no such class or average, no complete{mature} period, or too little support"


def _verdicts(gate: Gate, rows: pl.DataFrame, is_stale: pl.Expr, why_no_data: str) -> pl.DataFrame:
    checked = pl.col("value") - pl.col("reference") if gate.against else pl.col("value")
    bound = pl.col("error_bound") + pl.col("reference_bound").fill_null(0)
    low = -math.inf if gate.min is None else gate.min - ROUNDING
    high = math.inf if gate.max is None else gate.max + ROUNDING
    shown = checked.round_sig_figs(5).cast(pl.String)
    has_no_reference = pl.col("reference").is_null() & bool(gate.against)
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
