"""What became of the rows that were due to each model: it used them, did not see them, or lost them as invalid."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.views import Views
from evalcore.tasks.classification.cohorts import IS_LABELLED, Cohort
from evalcore.tasks.classification.reading.plan import Plan


class RowCounts(NamedTuple):
    """Of one model, in each view."""

    due: Array
    valid: Array
    skipped: Array
    """Those that it saw, but is not measured on, since one of their values is invalid."""


def coverage_of(plan: Plan, cohorts: Sequence[Cohort], views: Views) -> Iterator[pl.DataFrame]:
    """Rows of `metrics`. Their `support` is all the labelled rows, the skipped ones included."""
    for cohort in cohorts:
        for number in cohort.measured:
            due, valid, skipped = count_rows(plan, cohort, number, views, IS_LABELLED)
            shown = views_with_results(views, due > 0)
            rows = pl.DataFrame({"view": shown, "value": valid[shown] / due[shown], "support": due[shown]})
            yield rows.with_columns(
                model=pl.lit(cohort.names[number]), metric=pl.lit("coverage"), error_bound=0.0, skipped=skipped[shown]
            )


def views_with_results(views: Views, has_rows: Array) -> Array:
    """A window has results only if some view of its last period has."""
    return np.flatnonzero(has_rows & np.isin(views.end, views.end[has_rows & (views.length == 1)]))


def count_rows(plan: Plan, cohort: Cohort, number: int, views: Views, condition: pl.Expr) -> RowCounts:
    """For one of the cohort's models, in the cells that meet the condition."""
    model = plan.populations[cohort.population].models[number]
    cells = views.cells.frame.select("population", "arm", "label", "rows").with_row_index("place").filter(condition)
    is_first, is_skipped = pl.col("population") == 0, pl.col("population") == plan.skipped_population
    is_in_arm = pl.col("arm").eq_missing(cohort.arm)

    def rows_of(which: pl.Expr, table: str | None = None) -> Array:
        """All of them, or those that a table of counts has for the model."""
        if (chosen := cells.filter(which)).is_empty():
            return np.zeros(len(views))
        if table:
            counts = views.cells.where(condition & which).counts(table, place=chosen["place"].to_numpy())
            chosen = counts.filter(model=model).rename({"count": "rows"})
        return views.sums(chosen["place"].to_numpy(), chosen["rows"].to_numpy())[:, 0]

    used, skipped = rows_of(cohort.has), rows_of(is_skipped & is_in_arm)
    due = (rows_of(is_first & is_in_arm) if cohort.population else used) + skipped
    valid_but_skipped = rows_of(is_skipped & is_in_arm, "valid")
    if cohort.population:
        skipped = valid_but_skipped + rows_of(is_first & is_in_arm, "faulty")
    if cohort.arm and (unnamed := rows_of(pl.col("arm").is_null())).any():  # each arm may have lost its share of these
        named = rows_of((is_first | is_skipped) & pl.col("arm").is_not_null())
        lost = np.where(named > 0, unnamed * due / named.clip(1), unnamed).round()
        due, skipped = due + lost, skipped + lost
    return RowCounts(due, used + valid_but_skipped, skipped)
