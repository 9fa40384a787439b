"""Which views are resampled, and the intervals and tests that their replicates give.

Where rows are independent, the closed forms come first: DeLong's, Wilson's and McNemar's.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.views import WHOLE_INPUT, Views
from evalcore.metrics import z_score
from evalcore.metrics.comparisons import KEYS
from evalcore.metrics.resampling import BUCKETS, FEW_DECIDE, NO_VARIATION, intervals, replicated, standard_errors
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.aggregating.confusion import by_bucket
from evalcore.tasks.classification.cohorts import Cohort

MAX_SERIES = 1_000
"""Each is scored once more for each replicate."""
MAX_CLASSES_BY_PERIOD = 20
MAX_WINDOW = 31
MIN_FILLED_BUCKETS = 20
"""About 30 units fill as many."""
MIN_BUCKETS_A_CLASS = 5
"""A class within one bucket changes its weight as a whole, which shows nothing of how its rows vary."""
MAX_THIN_CLASSES = 0.1
"""The share of such classes that an average may have."""


class Resampling:
    def __init__(self, spec: ClassificationSpec, cohort: Cohort, scored: int, views: Views, actual: Array) -> None:
        """`scored` is the number of series in a view, and `actual` the true class of each cell."""
        self._spec, self._views, self._actual = spec, views, actual
        is_slice = views.slice != WHOLE_INPUT
        most = MAX_SERIES if views.is_all_time else MAX_CLASSES_BY_PERIOD
        excluded = {
            "past a million scores, it takes a `baseline` or a `unit` to have rows resampled": not cohort.is_resampled,
            f"more than {most:,} classes are not resampled": scored > most,
            "slices are resampled only over all time": is_slice & (not views.is_all_time),
            f"more than {MAX_SERIES:,} slices, counted for each class and model, are not resampled": is_slice
            & (is_slice.sum() * scored * len(cohort.names) > MAX_SERIES),
            f"windows of more than {MAX_WINDOW} periods are not resampled": views.length > MAX_WINDOW,
        }
        self._reasons = [*excluded, f"there are too few {'units' if spec.unit else 'rows'} to resample"]
        self._reason_of_view = np.select(
            [np.broadcast_to(own, len(views)) for own in excluded.values()], range(len(excluded)), -1
        )
        self._has_slices, self._by_bucket = bool(is_slice[self.views].any()), dict[str, pl.DataFrame]()
        if len(self.views):
            filled = self._counts_by_bucket("confusion").select("view", "bucket").unique()["view"].to_numpy()
            has_few = np.bincount(filled, minlength=len(views)) < MIN_FILLED_BUCKETS
            self._reason_of_view[(self._reason_of_view < 0) & has_few] = len(excluded)

    @property
    def views(self) -> Array:
        """Those that are resampled."""
        return np.flatnonzero(self._reason_of_view < 0)

    def replicate_counts(self, name: str, totals: pl.DataFrame, numbered: Sequence[pl.Expr] = ()) -> pl.DataFrame:
        """A table of counts for each replicate. `numbered` makes its keys what they are in the `totals`."""
        if not len(self.views):
            return totals.clear()
        return self.replicate_sums(totals, self._counts_by_bucket(name).with_columns(numbered))

    def replicate_sums(self, totals: pl.DataFrame, moving: pl.DataFrame) -> pl.DataFrame:
        """`moving` has the part of each `weight` of the `totals` that moves with each `bucket`."""
        totals = totals.filter(pl.col("view").is_in(self.views))
        keys = totals.drop("count", "weight", "weight_squares", strict=False).columns
        found = moving.join(totals.select(keys).with_row_index("place"), keys)
        flat = found["bucket"].to_numpy().astype(np.int64) * totals.height + found["place"].to_numpy()
        matrix = np.bincount(flat, found["weight"].to_numpy(), BUCKETS * totals.height).reshape(BUCKETS, -1)
        replicate = np.repeat(np.arange(BUCKETS, dtype=np.int32), totals.height)
        return pl.concat([totals] * BUCKETS).with_columns(
            view=pl.col("view") * BUCKETS + replicate, weight=replicated(totals["weight"].to_numpy(), matrix).ravel()
        )

    def without_thin_classes(self, replicates: pl.DataFrame) -> pl.DataFrame:
        """Numbers lose their replicates' values where a class, or all the other rows, lie in too few buckets."""
        if replicates.is_empty():
            return replicates
        counts = self._counts_by_bucket("confusion")
        sides = ["view", "class"] if self._spec.is_multilabel else ["view"]
        filled = counts.group_by(*sides, "actual").agg(own=pl.n_unique("bucket"))
        filled = filled.with_columns(others=pl.sum("own").over(sides) - pl.col("own"))
        if self._spec.is_multilabel:
            filled = filled.filter(actual=1).with_columns(actual="class")
        is_thin = (pl.col("own") < MIN_BUCKETS_A_CLASS) | pl.col("others").is_between(1, MIN_BUCKETS_A_CLASS - 1)
        by_class = filled.select("view", pl.col("actual").alias("class"), is_thin=is_thin)
        of_all = by_class.group_by("view").agg(pl.mean("is_thin") > MAX_THIN_CLASSES)
        thin = pl.concat([by_class, of_all], how="diagonal").filter("is_thin").rename({"view": "original"})
        marked = replicates.with_columns(original=pl.col("view") // BUCKETS).join(
            thin, ["original", "class"], "left", nulls_equal=True
        )
        return marked.with_columns(value=pl.when(pl.col("is_thin").is_null()).then("value")).drop("original", "is_thin")

    def with_intervals(
        self, numbers: pl.DataFrame, replicates: pl.DataFrame, limits: Mapping[str, tuple[float, float]]
    ) -> pl.DataFrame:
        """Both have a `model` and the `KEYS` of a number. Where one gets no interval, its `ci_reason` says why."""
        if self._spec.unit:
            numbers = numbers.with_columns(pl.lit(None, pl.Float64).alias(end) for end in ("ci_low", "ci_high"))
        errors = standard_errors(_split_views(replicates), ["model", *KEYS])
        if errors.height:
            numbers = numbers.join(errors, ["model", *KEYS], "left", nulls_equal=True, maintain_order="left")
            ends = [{name: float(own[side]) for name, own in limits.items()} for side in (0, 1)]
            lowest, highest = (
                pl.col("metric").cast(pl.String).replace_strict(own, return_dtype=pl.Float64) for own in ends
            )
            biases = {metric.name: metric.bias for metric in self._spec.metrics}
            bias = pl.col("metric").cast(pl.String).replace_strict(biases, default=0.0, return_dtype=pl.Float64)
            z = z_score(self._spec.level)
            found = intervals(numbers.with_columns(lowest=lowest, highest=highest, bias=bias), z)
            numbers = numbers.with_columns(pl.col(end.name).fill_null(end) for end in found)
        return self.with_reasons(numbers, "value")

    def tests(self, replicates: pl.DataFrame, baseline: int, closed_forms: pl.DataFrame | None) -> pl.DataFrame:
        """The standard error of each number's difference from the baseline's."""
        replicates = _split_views(replicates).select("model", *KEYS, "replicate", "value")
        theirs = replicates.filter(model=baseline).select(*KEYS, "replicate", theirs="value")
        paired = replicates.filter(pl.col("model") != baseline).join(theirs, [*KEYS, "replicate"], nulls_equal=True)
        found = standard_errors(paired.with_columns(pl.col("value") - pl.col("theirs")), ["model", *KEYS])
        if closed_forms is None:
            return found
        return pl.concat([closed_forms, found], how="diagonal_relaxed").unique(["model", *KEYS], keep="first")

    def with_reasons(self, rows: pl.DataFrame, figure: str) -> pl.DataFrame:
        reasons = pl.Series([*self._reasons, None]).gather(self._reason_of_view.take(rows["view"].to_numpy()))
        error, degrees = (
            pl.col(name) if name in rows else pl.lit(None) for name in ("standard_error", "degrees_of_freedom")
        )
        of_number = (
            pl.when(error.is_not_null())
            .then(pl.lit(NO_VARIATION))
            .when(degrees.is_not_null())
            .then(pl.lit(FEW_DECIDE))
            .otherwise(pl.lit("its scores lie too close together to be resampled in bins"))
        )
        lacks_interval = pl.col(figure).is_not_null() & pl.col("ci_low").is_null()
        explained = rows.with_columns(ci_reason=pl.when(lacks_interval).then(pl.coalesce(reasons, of_number)))
        return explained.drop("standard_error", "degrees_of_freedom", strict=False)

    def _counts_by_bucket(self, name: str) -> pl.DataFrame:
        if name not in self._by_bucket:
            self._by_bucket[name] = self._views.counts(
                by_bucket(name), has_slices=self._has_slices, actual=self._actual
            )
        return self._by_bucket[name]


def _split_views(replicates: pl.DataFrame) -> pl.DataFrame:
    return replicates.with_columns(view=pl.col("view") // BUCKETS, replicate=pl.col("view") % BUCKETS)
