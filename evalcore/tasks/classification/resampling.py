"""Resampling a classifier's counts. Where rows are independent, DeLong's, Wilson's and McNemar's forms come first."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.views import WHOLE_INPUT, Views
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.aggregating.confusion import by_bucket
from evalcore.tasks.classification.cohorts import Cohort
from evalcore.tasks.intervals import MIN_BUCKETS_A_CLASS, Resampling


class ClassifierResampling(Resampling):
    def __init__(self, spec: ClassificationSpec, cohort: Cohort, scored: int, views: Views, actual: Array) -> None:
        """`scored` is the number of series in a view, and `actual` the true class of each cell."""
        super().__init__(spec, views, scored, len(cohort.names), is_wanted=cohort.is_resampled)
        self._is_multilabel, self._actual = spec.is_multilabel, actual
        self._has_slices = bool((views.slice[self.views] != WHOLE_INPUT).any())
        self._by_bucket: dict[str, pl.DataFrame] = {}
        if len(self.views):
            self.require_filled_buckets(self._counts_by_bucket("confusion"), "rows")

    def replicate_counts(self, name: str, totals: pl.DataFrame, numbered: Sequence[pl.Expr] = ()) -> pl.DataFrame:
        """A table of counts for each replicate. `numbered` makes its keys what they are in the `totals`."""
        if not len(self.views):
            return totals.clear()
        return self.replicate_sums(totals, self._counts_by_bucket(name).with_columns(numbered))

    @cached_property
    def thin_classes(self) -> pl.DataFrame:
        """Whether each class, or all the other rows, lie in too few buckets."""
        if not len(self.views):
            return pl.DataFrame()
        counts = self._counts_by_bucket("confusion")
        sides = ["view", "class"] if self._is_multilabel else ["view"]
        filled = counts.group_by(*sides, "actual").agg(own=pl.n_unique("bucket"))
        filled = filled.with_columns(others=pl.sum("own").over(sides) - pl.col("own"))
        if self._is_multilabel:
            filled = filled.filter(actual=1).with_columns(actual="class")
        is_thin = (pl.col("own") < MIN_BUCKETS_A_CLASS) | pl.col("others").is_between(1, MIN_BUCKETS_A_CLASS - 1)
        return filled.select("view", pl.col("actual").alias("class"), is_thin=is_thin)

    def _counts_by_bucket(self, name: str) -> pl.DataFrame:
        if name not in self._by_bucket:
            self._by_bucket[name] = self._views.counts(
                by_bucket(name), has_slices=self._has_slices, actual=self._actual
            )
        return self._by_bucket[name]
