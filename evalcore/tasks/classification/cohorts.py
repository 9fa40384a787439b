"""The rows that results are computed from: one population, and in a log with `model_column`, one arm of it."""

from dataclasses import dataclass

import polars as pl

from evalcore.aggregate.cells import MAX_ARMS
from evalcore.aggregate.slices import refuse_too_many
from evalcore.aggregate.state import Cells
from evalcore.aggregate.task import Workspace
from evalcore.errors import EvalcoreError, listing
from evalcore.labels import in_natural_order
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.availability import ScoreRange
from evalcore.tasks.classification.reading.plan import Plan

IS_LABELLED = pl.col("label").is_not_null()
COUNTS_ONCE = pl.col("slicing") <= 1
"""Each entry of `by` has cells of its own for the same rows."""


@dataclass(frozen=True)
class Cohort:
    """Its models count from 0, as in `plan`."""

    population: int
    arm: str | None
    plan: Plan
    names: list[str]
    ranges: list[ScoreRange]
    measured: list[int]
    compared: list[int]
    baseline: int | None
    is_small: bool
    """Whether it has so few scores that its results must be exact."""
    is_resampled: bool
    """Whether the numbers that have no closed form get intervals too."""
    period_count: int
    slice_count: int

    @property
    def has(self) -> pl.Expr:
        """Whether a cell, or a row of the note "periods", is its own."""
        return (pl.col("population") == self.population) & pl.col("arm").eq_missing(self.arm)


def arms_of(spec: ClassificationSpec, cells: Cells) -> list[str]:
    """The values of `model_column`, or none without it."""
    if not spec.model_column:
        return []
    refuse_too_many(found := cells.frame["arm"].drop_nulls().unique(), spec.model_column, "models", MAX_ARMS)
    arms = in_natural_order(found)
    if spec.baseline and spec.baseline not in arms:
        raise EvalcoreError(
            f"The baseline {spec.baseline!r} has no rows. The column {spec.model_column!r} holds {listing(arms)}. "
            "Set `baseline` to one of these."
        )
    return arms


def find_cohorts(
    spec: ClassificationSpec, plan: Plan, cells: Cells, arms: list[str], workspace: Workspace
) -> list[Cohort]:
    is_mature = (pl.col("period") < workspace.timeframe.first_immature).fill_null(True)
    found = cells.notes("ranges").filter(is_mature).group_by("arm", "model")
    extremes = found.agg(pl.min("low"), pl.max("high"), pl.sum("outside"))
    ranges = {(arm, model): ScoreRange(*figures) for arm, model, *figures in extremes.iter_rows()}
    keys = ["population", "arm"]
    slice_count = pl.struct("slicing", "slice").n_unique() if spec.time else pl.lit(0)
    sizes = cells.frame.filter(IS_LABELLED).group_by(keys).agg(pl.col("rows").filter(COUNTS_ONCE).sum(), slice_count)
    size_of = {(population, arm): own for population, arm, *own in sizes.iter_rows()}
    periods = cells.notes("periods").filter(is_mature, pl.col("labelled") > 0).group_by(keys).agg(pl.n_unique("period"))
    period_counts = {(population, arm): count for population, arm, count in periods.iter_rows()}

    all_rows = sum(rows for (population, _), (rows, _) in size_of.items() if not population)
    all_scores = all_rows * max(1, *(len(model.scores) for model in plan.models))
    cohorts = []
    for arm in list[str | None](arms) or [None]:
        for number, (_, models, measured, compared) in enumerate(plan.populations):
            own, (rows, slices) = plan.of(number), size_of.get((number, arm), (0, 0))
            names = [arm or spec.model_names[model] for model in models]
            scores = rows * max((len(model.scores) for model in own.models), default=0)
            cohort = Cohort(
                number,
                arm,
                own,
                names,
                [ranges.get((arm, model), ScoreRange()) for model in models],
                list(map(models.index, measured)),
                list(map(models.index, compared)),
                names.index(spec.baseline) if compared and spec.baseline else None,
                is_small=0 < scores <= workspace.sizes.exact_scores,
                is_resampled=spec.is_always_resampled or all_scores <= workspace.sizes.exact_scores,
                period_count=max(1, period_counts.get((number, arm), 0)),
                slice_count=max(1, slices),
            )
            cohorts += [cohort] if models else []
    return cohorts
