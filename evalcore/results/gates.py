"""Judging a run by the conditions in its spec."""

import math
from datetime import datetime

import polars as pl

from evalcore.labels import label_texts
from evalcore.layout import Layout
from evalcore.periods import period_at, period_number
from evalcore.results.references import earlier_table, runs_with_references
from evalcore.spec import ClassificationSpec, Spec
from evalcore.spec.gates import Gate
from evalcore.tables import headline_rows

ROUNDING = 1e-12


def judge_gates(
    spec: Spec, metrics: pl.LazyFrame, task: str, now: datetime, layout: Layout | None
) -> list[pl.DataFrame]:
    """For each gate, a row for each model and slice that it checked."""
    checks = []
    for gate in spec.gates:
        rows = _judged_rows(gate, spec, metrics, task, now)
        everyone = [name for name in spec.model_names if gate.against != "baseline" or name != spec.baseline]
        # A model with nothing to judge gets a row of nulls, which fails.
        own = pl.DataFrame({"model": [gate.model] if gate.model else everyone}).join(
            rows.filter(pl.col("support") >= gate.min_support), "model", "left", maintain_order="left_right"
        )
        if gate.against == "baseline":
            own = _with_reference(own, rows.filter(model=spec.baseline), ["slice"])
        elif gate.against and layout and (last := max(runs_with_references(layout.run_folders()), default=None)):
            earlier = earlier_table(last, "metrics")
            started = earlier_table(last, "runs").collect()["started_at"].item()
            own = _with_reference(own, _judged_rows(gate, spec, earlier, task, started), ["model", "slice"])
        else:
            own = _with_reference(own, rows.clear(), ["slice"])
        checks.append(_verdicts(gate, own, _staleness(gate, spec, now)))
    return checks


def _judged_rows(gate: Gate, spec: Spec, metrics: pl.LazyFrame, task: str, now: datetime) -> pl.DataFrame:
    rows = metrics.filter(metric=gate.metric)
    if isinstance(spec, ClassificationSpec) and spec.time and gate.periods != "all":
        # The period under way would be judged on a part of its rows.
        complete = rows.filter(pl.col("period") < period_at(now, spec.period, spec.timezone), periods=gate.periods or 1)
        rows = complete.filter(pl.col("period") == pl.col("period").max())
    else:
        rows = rows.filter(pl.col("period").is_null())
    found = rows.filter(slice_by=gate.slice_by).collect()
    if gate.class_:
        return found.filter(pl.col("class") == label_texts([gate.class_])[0])
    return found.filter(average=gate.average) if gate.average else headline_rows(found, task)


def _with_reference(rows: pl.DataFrame, references: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    references = references.select(*keys, reference="value", reference_bound="error_bound")
    return rows.join(references, keys, "left", nulls_equal=True, maintain_order="left")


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
    failure = (
        pl.when(pl.col("support").is_null())
        .then(pl.lit("there is no data to judge: no such class or average, no complete period, or too little support"))
        .when(is_stale)
        .then(pl.lit(f"the latest complete period with data is older than max_age = {gate.max_age}"))
        .when(pl.col("value").is_null())
        .then("the metric is undefined: " + pl.col("reason").fill_null("no class has it"))
        .when(has_no_reference & (gate.against == "baseline"))
        .then(pl.lit("the baseline's metric is undefined"))
        .when(~checked.is_between(low, high))
        .then(shown + " is outside the limit")
        .when((checked - bound < low) | (checked + bound > high))
        .then(shown + " is within its error bound of the limit; a smaller `tolerance` would settle it")
    )
    # Were a first run to fail for want of an earlier one, none could ever pass.
    note = pl.when(has_no_reference).then(pl.lit("no earlier run that passed has this value to compare with"))
    # The worst failures come first, since summaries show only a few.
    excess = pl.when(failure.is_not_null()).then(pl.max_horizontal(low - checked, checked - high).fill_null(math.inf))
    return rows.sort(excess, descending=True, nulls_last=True, maintain_order=True).with_columns(
        gate=pl.lit(str(gate)),
        metric=pl.lit(gate.metric),
        slice_by=pl.lit(gate.slice_by),
        value=checked,
        error_bound=bound,
        passed=failure.is_null(),
        reason=pl.coalesce(failure, note, "reason"),
    )
