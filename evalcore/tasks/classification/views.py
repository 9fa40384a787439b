"""The views that results are reported for. A view is a slice over all time, one period or a rolling window."""

from collections.abc import Iterator
from functools import cached_property

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.periods import period_number
from evalcore.slices import SLICE_ORDER, name_slices
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.classes import Classes
from evalcore.tasks.classification.merge import Merged
from evalcore.tasks.classification.outcomes import OUTCOME_SUMS
from evalcore.tasks.classification.series import SeriesGroup

MOST_CLASS_VIEWS = 5_000_000
HEAVIEST_CLASS = 1e100
"""Formulas multiply sums of weights, and the products must stay within float64."""
VIEW_KEYS = ["periods", "slicing", "slice", "period"]


class Views:
    def __init__(self, spec: ClassificationSpec, merged: Merged, classes: Classes) -> None:
        self.classes, self._spec = classes, spec
        cells = merged.cells.with_row_index("cell").with_columns(actual=classes.number(pl.col("label")))
        members = pl.concat(_spans(pl.concat([cells, _in_whole_input(cells)]), spec))
        views = members.select(*VIEW_KEYS, "slice_parts").unique(VIEW_KEYS)
        if views.height * len(classes.names) > MOST_CLASS_VIEWS:
            raise EvalcoreError(
                f"{len(classes.names):,} classes in each of {views.height:,} slices and periods are more than the "
                f"limit of {MOST_CLASS_VIEWS:,} combinations. Use fewer entries in `by`, or a longer `period`."
            )
        views = views.sort("periods", *SLICE_ORDER, "period").with_row_index("view")
        self.keys = name_slices(views.drop("view"), spec.by)
        """The public keys of each view, at the view's position."""

        all_time = views.filter(pl.col("periods").is_null()).select("view", "slicing", "slice")
        self.over_all_time = {(slicing, name): view for view, slicing, name in all_time.iter_rows()}
        """These views come first, and the whole input is the very first."""

        sizes = merged.outcomes.filter(model=0).group_by("cell").agg(pl.sum("weight"), rows=pl.sum("count"))
        self.members = (
            members.join(views.select("view", *VIEW_KEYS), VIEW_KEYS, nulls_equal=True)
            .join(sizes, "cell")
            .select(
                "cell",
                "view",
                "actual",
                "periods",
                "rows",
                is_sliced=pl.col("slicing") > 0,
                balance=1 / pl.col("weight").sum().over("view", "actual"),
            )
        )
        """The views that each cell is part of. `balance` gives every class of a view the same weight."""
        if not self.members["balance"].is_between(1 / HEAVIEST_CLASS, HEAVIEST_CLASS).all():
            raise EvalcoreError(
                f"For a class in some slice or period, the weights in {spec.weight!r} add up to more than "
                f"{HEAVIEST_CLASS} or less than {1 / HEAVIEST_CLASS}. Rescale them with `derive`, or leave such rows "
                "out with `where`."
            )

    @cached_property
    def groups(self) -> list[SeriesGroup]:
        return list(SeriesGroup.all_of(self.members, self.classes))

    def are_as_read(self, group: SeriesGroup) -> bool:
        """Whether each of the group's series is one score column's cells within one slice and period."""
        span = 1 if self._spec.time else None
        return (group.is_sliced, group.periods, group.is_pool) == (bool(self._spec.by), span, False)

    def confusion(self, outcomes: pl.DataFrame) -> pl.DataFrame:
        return (
            outcomes.lazy()
            .join(self.members.lazy(), "cell")
            .group_by("view", "actual", self.classes.number(pl.col("predicted")))
            .agg(pl.col(OUTCOME_SUMS).sum())
            .sort("view", "actual", "predicted")
            .collect()
        )

    def named(self, rows: pl.LazyFrame, model: str) -> pl.LazyFrame:
        """Replace the numbers of views and classes by the keys that users see."""
        numbered = [name for name in ("class", "actual", "predicted") if name in rows.collect_schema()]
        return rows.with_columns(
            *(pl.lit(column).gather(pl.col("view")) for column in self.keys),
            *(self.classes.name(pl.col(name)).alias(name) for name in numbered),
            model=pl.lit(model),
        )


def _in_whole_input(cells: pl.DataFrame) -> pl.DataFrame:
    """The whole input is the sum of the first slicing's slices."""
    return cells.filter(slicing=1).with_columns(
        slicing=pl.lit(0, pl.UInt32), slice=pl.lit(None, pl.String), slice_parts=pl.lit([], pl.List(pl.String))
    )


def _spans(cells: pl.DataFrame, spec: ClassificationSpec) -> Iterator[pl.DataFrame]:
    """Each cell once for every view that it is part of, with `period` set to that view's."""
    yield cells.with_columns(period=pl.lit(None, pl.Datetime("us")), periods=pl.lit(None, pl.Int32))
    number = period_number(pl.col("period"), spec.period)
    periods = cells.select(pl.col("period").unique()).with_columns(number=number)
    for length in spec.period_lengths:
        covered = periods.with_columns(number=pl.int_ranges(pl.col("number") - length + 1, pl.col("number") + 1))
        joined = cells.with_columns(number=number).drop("period").join(covered.explode("number"), "number")
        yield joined.select(cells.columns).with_columns(periods=pl.lit(length, pl.Int32))
