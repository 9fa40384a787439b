"""Judging a run by the conditions in its spec. `docs/gates.md` states the rule."""

import math
from datetime import datetime
from pathlib import Path

import polars as pl

from evalcore.labels import label_texts
from evalcore.layout import Layout
from evalcore.periods import period_at, period_number
from evalcore.results.gates.evidence import evidence, gate_key, needed_support, span_of
from evalcore.results.references import HISTORY, earlier_table, latest_checks, starting_run
from evalcore.spec import ClassificationSpec, Spec
from evalcore.spec.gates import Gate

ROUNDING = 1e-12
SLICE = ["model", "slice"]


def judge_gates(
    spec: Spec, metrics: pl.LazyFrame, task: str, now: datetime, layout: Layout | None
) -> list[pl.DataFrame]:
    """For each gate, a row for each model and slice that it checked."""
    runs = layout.run_folders() if layout and spec.gates else []
    wanted = {(gate_key(gate, spec), model) for gate in spec.gates for model in _models(gate, spec)}
    known = latest_checks(runs, wanted)
    start = starting_run(runs) if len(known) < len(wanted) else None
    checks = []
    for gate in spec.gates:
        key, models = gate_key(gate, spec), _models(gate, spec)
        history = [HISTORY.to_frame(), *(known[key, model] for model in models if (key, model) in known)]
        if start and (new := [model for model in models if (key, model) not in known]):
            history.append(_first_history(gate, spec, task, start).filter(pl.col("model").is_in(new)))
        rows = _with_history(gate, spec, evidence(gate, spec, metrics, task, now), pl.concat(history))
        verdicts = _verdicts(gate, _checks(gate, rows, models), _staleness(gate, spec, now))
        checks.append(verdicts.with_columns(gate_key=pl.lit(key), periods=pl.lit(span_of(gate, spec), pl.Int32)))
    return checks


def _models(gate: Gate, spec: Spec) -> list[str]:
    everyone = [name for name in spec.model_names if gate.against != "baseline" or name != spec.baseline]
    return [gate.model] if gate.model else everyone


def _first_history(gate: Gate, spec: Spec, task: str, run: Path) -> pl.DataFrame:
    """What the gate would have seen in a run that did not have it."""
    with earlier_table(run, "runs") as runs:
        started = runs.select("started_at").collect().item()
    with earlier_table(run, "metrics") as metrics:
        rows = evidence(gate, spec, metrics, task, started)
    return _references(rows.filter(pl.col("support") >= gate.min_support)).select(HISTORY.names())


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
    is_due = (pl.col("is_enough") | (had_support & has_shrunk & ~may_vanish)).fill_null(False)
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
    current = pl.lit(period_at(now, spec.period, spec.timezone))
    return period_number(current, spec.period) - period_number(pl.col("period"), spec.period) > gate.max_age


def _verdicts(gate: Gate, rows: pl.DataFrame, is_stale: pl.Expr) -> pl.DataFrame:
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
    failure = (
        pl.when(~pl.col("is_due"))
        .then(None)
        .when(pl.col("is_enough").is_null())
        .then(pl.lit("there is no data to judge: no such class or average, no complete period, or too little support"))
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
