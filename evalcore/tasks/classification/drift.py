"""`psi`: how far each period's scores have moved from a reference's. Rows count with or without a label."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, concatenate, even_slices
from evalcore.aggregate.state import Cells, Members
from evalcore.aggregate.task import ByPeriod, History, TableParts, Workspace
from evalcore.aggregate.views import UNKNOWN_SLICE, WHOLE_INPUT, Views
from evalcore.engine import shared_engine
from evalcore.errors import EvalcoreError
from evalcore.periods import microseconds
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.aggregating.stored_scores import BINS_PER_CELL, StoredScores
from evalcore.tasks.classification.cohorts import COUNTS_ONCE, Cohort
from evalcore.tasks.classification.coverage import count_rows
from evalcore.tasks.classification.reading.classes import Classes
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.scoring.deciles import DECILES, DecileJob, Reference, count_by_decile, find_deciles
from evalcore.timeframe import Timeframe, stated_reference

MIN_REFERENCE_SHARE = 0.1
"""A period with less than this share of the median one's rows is no default reference."""
NO_PSI = pl.DataFrame(schema={"view": pl.Int32, "class": pl.Int32, "value": pl.Float64})


class Drift:
    def __init__(
        self,
        spec: ClassificationSpec,
        plan: Plan,
        cohorts: Sequence[Cohort],
        classes: Classes,
        cells: Cells,
        history: History,
    ) -> None:
        """`cells` are those over all time."""
        self._plan, self._classes, self._history = plan, classes, history
        self._checksums, sizes = history.period_checksums(), cells.notes("periods")
        self._cohorts: list[tuple[Cohort, Timeframe, list[int]]] = []
        """Each with its reference, and the periods from its first on in which it had rows to score."""
        for cohort in cohorts:
            rows = sizes.filter(cohort.has).group_by("period").agg(pl.sum("rows")).sort("period")
            if rows.height and any(cohort.plan.models[number].scores for number in cohort.measured):
                first: datetime = rows.filter(pl.col("rows") >= MIN_REFERENCE_SHARE * pl.median("rows"))["period"][0]
                reference = stated_reference(spec) or Timeframe(first, first)
                is_due = pl.col("population").is_in([0, plan.skipped_population]) & (
                    pl.col("period") >= rows["period"][0]
                )
                due = sizes.filter(is_due, pl.col("arm").eq_missing(cohort.arm) | pl.col("arm").is_null())
                self._cohorts.append((cohort, reference, due["period"].unique().dt.epoch("us").to_list()))
        if (stated := stated_reference(spec)) and not self._periods_of(stated):
            raise EvalcoreError(
                f"The log has no rows from {stated.first} to {stated.last}. Set `psi_reference` to periods that it has."
            )

    @property
    def references(self) -> list[dict[str, object]]:
        """The `psi_references` of the `runs` table."""
        return [
            {"model": cohort.names[number], "first": reference.first, "last": reference.last}
            for cohort, reference, _ in self._cohorts
            for number in cohort.measured
            if cohort.plan.models[number].scores
        ]

    def by_period(self, settings: object) -> ByPeriod:
        periods: dict[int, list[object]] = {}
        for cohort, reference, own_periods in self._cohorts:
            checksum = sum(self._checksums[period] for period in self._periods_of(reference))
            for period in own_periods:
                periods.setdefault(period, []).append((cohort.names, reference, checksum))
        return ByPeriod(settings, periods, self._tables)

    def _periods_of(self, reference: Timeframe) -> list[int]:
        first, last = microseconds(reference.first), microseconds(reference.last)
        return [period for period in self._checksums if first <= period <= last]

    def _tables(self, views: Views, workspace: Workspace, with_tallies: bool) -> TableParts:
        for cohort, reference, _ in self._cohorts:
            own, periods = views.where(cohort.has), self._periods_of(reference)
            earlier = self._history.in_periods(periods, reference).where(cohort.has) if own and periods else None
            for number in (number for number in cohort.measured if cohort.plan.models[number].scores):
                rows = NO_PSI
                if own:
                    rows = self._psi(cohort, number, own, earlier, workspace)
                    rows = rows.with_columns(view=views.numbers_of(own)[rows["view"]], support=own.rows[rows["view"]])
                skipped = count_rows(self._plan, cohort, number, views, pl.lit(True)).skipped
                rows = pl.concat([rows, self._without_valid_rows(views, skipped, rows)], how="diagonal_relaxed")
                named = rows.with_columns(
                    self._classes.name(pl.col("class")).alias("class"),
                    skipped=skipped[rows["view"]],
                    model=pl.lit(cohort.names[number]),
                    metric=pl.lit("psi"),
                    error_bound=pl.when(pl.col("value").is_not_null()).then(0.0),
                )
                yield "metrics", workspace.scratch.put_frame(named).lazy()

    def _without_valid_rows(self, views: Views, skipped: Array, measured: pl.DataFrame) -> pl.DataFrame:
        """A row for each view whose rows were all invalid, so that a gate does not pass over it."""
        lost = pl.DataFrame({"view": np.setdiff1d(np.flatnonzero(skipped), measured["view"])})
        key = (
            {"average": pl.lit("macro")}
            if self._classes.positive is None
            else {"class": pl.lit(self._classes.positive)}
        )
        return lost.with_columns(support=0, reason=pl.lit("every row is invalid"), **key)

    def _psi(
        self, cohort: Cohort, model: int, views: Views, earlier: Cells | None, workspace: Workspace
    ) -> pl.DataFrame:
        plan, positive = cohort.plan.models[model], self._classes.positive
        found = []
        for column in range(len(plan.scores)):
            scores_of = partial(
                StoredScores,
                number=model,
                model=plan,
                columns=range(column, column + 1),
                part_size=workspace.sizes.scores_per_step,
            )
            is_weighted = self._plan.is_weighted and not self._plan.has_late_weights
            reference = _reference(scores_of, earlier, views, is_weighted)
            with shared_engine() as engine:
                engine.register(deciles=_deciles(scores_of, reference, views, is_weighted, workspace))
                rows = engine.query("metrics/scores")
            found.append(rows.with_columns(pl.lit(column if positive is None else positive).alias("class")))
        if positive is None:
            macro = pl.concat(found).group_by("view").agg(pl.mean("value"), pl.min("reason"))
            found.append(macro.with_columns(pl.when(pl.col("value").is_null()).then("reason"), average=pl.lit("macro")))
        return pl.concat(found, how="diagonal").sort("view", maintain_order=True)


def _reference(
    scores_of: Callable[[Members], StoredScores], cells: Cells | None, views: Views, is_weighted: bool
) -> Reference | None:
    if cells is None or cells.frame.is_empty():
        return None
    slices = views.slices.numbers_of(cells.frame)
    of_whole = np.flatnonzero(cells.frame.select(COUNTS_ONCE).to_series())
    of_slices = np.flatnonzero(~np.isin(slices, [WHOLE_INPUT, UNKNOWN_SLICE]))
    roles = np.append(np.full(len(of_whole), WHOLE_INPUT), slices[of_slices]).astype(np.int32)
    return find_deciles(
        scores_of(cells.members(np.append(of_whole, of_slices), slice=roles)), len(views.slices), is_weighted
    )


def _deciles(
    scores_of: Callable[[Members], StoredScores],
    reference: Reference | None,
    views: Views,
    is_weighted: bool,
    workspace: Workspace,
) -> pl.DataFrame:
    """A row for each view and decile."""
    weights = theirs = np.zeros((len(views), DECILES))
    if reference:
        places = np.arange(views.cells.frame.height, dtype=np.int32)
        members = views.cells.members(places, place=places, slice=views.cell_slices.astype(np.int32))
        costs = views.cells.frame["rows"].to_numpy().clip(max=BINS_PER_CELL)
        jobs = [
            DecileJob(scores_of(members.subset(places[some])), reference.last_bins, is_weighted)
            for some in even_slices(costs, workspace.sizes.scores_per_task // 4)
        ]
        counts = concatenate(list(workspace.runner.map(count_by_decile, jobs)))
        whole, own = (views.sums(counts["place"], counts["weight"], counts[by], DECILES) for by in ("whole", "own"))
        weights, theirs = np.where((views.slice == WHOLE_INPUT)[:, None], whole, own), reference.weights[views.slice]

    def shares(matrix: Array) -> Array:
        return np.ravel(matrix / matrix.sum(axis=1, keepdims=True).clip(1e-300))

    view = np.repeat(np.arange(len(views), dtype=np.int32), DECILES)
    return pl.DataFrame({"view": view, "share": shares(weights), "reference_share": shares(theirs)})
