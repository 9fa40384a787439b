"""The share of the labelled rows that each model scored validly."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.views import Views
from evalcore.tasks.classification.cohorts import IS_LABELLED, Cohort
from evalcore.tasks.classification.reading.plan import Plan


def coverage_of(plan: Plan, cohorts: Sequence[Cohort], views: Views) -> Iterator[pl.DataFrame]:
    """Rows of `metrics`. Their `support` is all the labelled rows, with those that `on_invalid` skipped."""
    cells = views.cells.frame.with_row_index("place").filter(IS_LABELLED)
    is_skipped = pl.col("population") == plan.skipped_population
    valid = pl.DataFrame(schema={"place": pl.UInt32, "model": pl.Int32, "count": pl.Int64, "arm": pl.String})
    if (skipped := cells.filter(is_skipped)).height:
        found = views.cells.where(is_skipped & IS_LABELLED).counts("valid", place=skipped["place"].to_numpy())
        valid = found.join(skipped.select("place", "arm"), "place")

    def summed(rows: pl.DataFrame, column: str = "rows") -> Array:
        return views.sums(rows["place"].to_numpy(), rows[column].to_numpy())[:, 0]

    for cohort in cohorts:
        is_in_arm = pl.col("arm").eq_missing(cohort.arm)
        labelled = summed(cells.filter(is_in_arm, is_skipped | (pl.col("population") == 0)))
        used = summed(cells.filter(cohort.has))
        # A window has results only if its last period has.
        shown = np.flatnonzero((labelled > 0) & np.isin(views.end, views.end[(labelled > 0) & (views.length == 1)]))
        for number in cohort.measured:
            model = plan.populations[cohort.population].models[number]
            scored = used + summed(valid.filter(is_in_arm, model=model), "count") if valid.height else used
            rows = pl.DataFrame({"view": shown, "value": scored[shown] / labelled[shown], "support": labelled[shown]})
            yield rows.with_columns(model=pl.lit(cohort.names[number]), metric=pl.lit("coverage"), error_bound=0.0)
