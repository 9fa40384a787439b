"""Judging a run by the conditions in its spec. `docs/gates.md` states the rule."""

from collections.abc import Sequence

import polars as pl

from evalcore.paths import AnyPath
from evalcore.periods import on_wall_clock
from evalcore.results.gates.evidence import Measured, evidence, gate_key, is_in_span, needed_support, span_of
from evalcore.results.gates.verdicts import due_checks, explain_no_data, staleness, with_verdicts
from evalcore.results.references import HISTORY, earlier_table, latest_checks, moment_of_run, starting_run
from evalcore.spec import ClassificationSpec, Spec
from evalcore.spec.gates import Gate

SLICE = ["model", "slice"]


def judge_gates(spec: Spec, measured: Measured, models: list[str], runs: Sequence[AnyPath]) -> list[pl.DataFrame]:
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
        rows = _with_interval(gate, spec, measured, _on_shared_rows(gate, spec, measured, rows))
        rows = rows.filter(pl.col("model") != spec.baseline) if gate.against == "baseline" else rows
        no_data = explain_no_data(gate, spec, models)
        verdicts = with_verdicts(
            gate, due_checks(gate, rows, own), staleness(gate, spec, measured.now), no_data, measured.is_backfill
        )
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


def _first_history(gate: Gate, spec: Spec, measured: Measured, run: AnyPath) -> pl.DataFrame:
    """What the gate would have seen in a run that did not have it."""
    then = on_wall_clock(pl.Series([moment_of_run(run)]), spec.timezone).item()
    with earlier_table(run, "metrics") as metrics, earlier_table(run, "operating_points") as points:
        rows = evidence(gate, spec, measured._replace(metrics=metrics, operating_points=points, now=then))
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
    joined = _with_comparison(
        gate, spec, measured, rows, "difference", shared_bound="error_bound", shared_support="support"
    )
    is_ample = pl.col("shared_support") >= needed_support(gate, pl.col("peak_support"))
    return joined.with_columns(
        reference=pl.when(is_ample).then(pl.col("value") - pl.col("difference")),
        reference_bound=(pl.col("shared_bound") - pl.col("error_bound")).clip(0),
    )


def _with_interval(gate: Gate, spec: Spec, measured: Measured, rows: pl.DataFrame) -> pl.DataFrame:
    """`ci_low` and `ci_high` become those of what is checked. An earlier run's value is taken as it was measured."""
    ends = ("ci_low", "ci_high")
    if gate.significant and gate.against == "baseline":
        return _with_comparison(gate, spec, measured, rows.drop(ends), *ends)
    return rows.with_columns(pl.col(ends) - pl.col("reference")) if gate.against else rows


def _with_comparison(
    gate: Gate, spec: Spec, measured: Measured, rows: pl.DataFrame, *columns: str, **renamed: str
) -> pl.DataFrame:
    keys = ["model", "slice", "period", "class", "average"]
    found = measured.comparisons.filter(
        is_in_span(gate, spec, measured.now),
        pl.col("period").is_in(rows["period"].unique().implode(), nulls_equal=True),
        metric=gate.compared_as or "",
        slice_by=gate.slice_by,
    )
    return rows.join(
        found.select(*keys, *columns, **renamed).collect(), keys, "left", nulls_equal=True, maintain_order="left"
    )
