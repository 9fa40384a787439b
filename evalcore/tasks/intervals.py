"""Which views are resampled, and the intervals and tests that their replicates give.

A replicate goes through the same queries as its view, as one more view. Replicates are numbered after the real views,
with `BUCKETS` numbers for each. A task's jobs leave out that first part, and `with_replicates` adds it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, even_slices
from evalcore.aggregate.views import WHOLE_INPUT, Views
from evalcore.metrics import z_score
from evalcore.metrics.comparisons import KEYS, compare
from evalcore.metrics.resampling import BUCKETS, FEW_DECIDE, NO_VARIATION, intervals, replicated, standard_errors
from evalcore.spec import Spec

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
    def __init__(
        self, spec: Spec, views: Views, classes: int, models: int, *, is_wanted: bool, allowance: int = 1
    ) -> None:
        """A task whose replicates cost little may multiply the limits on series by an `allowance`."""
        self._spec, self._views = spec, views
        is_slice, max_series = views.slice != WHOLE_INPUT, allowance * MAX_SERIES
        most = max_series if views.is_all_time else allowance * MAX_CLASSES_BY_PERIOD
        excluded = {
            "past a million scores, it takes a `baseline` or a `unit` to have rows resampled": not is_wanted,
            f"more than {most:,} classes are not resampled": classes > most,
            "slices are resampled only over all time": is_slice & (not views.is_all_time),
            f"more than {max_series:,} slices, counted for each class and model, are not resampled": is_slice
            & (is_slice.sum() * classes * models > max_series),
            f"windows of more than {MAX_WINDOW} periods are not resampled": views.length > MAX_WINDOW,
        }
        self._reasons = list(excluded)
        self._reason_of_view = np.select(
            [np.broadcast_to(own, len(views)) for own in excluded.values()], range(len(excluded)), -1
        )

    @property
    def views(self) -> Array:
        """Those that are resampled."""
        return np.flatnonzero(self._reason_of_view < 0)

    def require_filled_buckets(self, counts: pl.DataFrame, units: str) -> None:
        """Leave out the views that have these `counts` in too few of the buckets."""
        filled = counts.select("view", "bucket").unique()["view"].to_numpy()
        has_few = np.bincount(filled, minlength=len(self._views)) < MIN_FILLED_BUCKETS
        self._reason_of_view[(self._reason_of_view < 0) & has_few] = len(self._reasons)
        self._reasons.append(f"there are too few {'units' if self._spec.unit else units} to resample")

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

    def with_replicates(self, rows: pl.DataFrame, replicates: Sequence[pl.DataFrame]) -> pl.DataFrame:
        shifted = (own.with_columns(pl.col("view") + len(self._views)) for own in replicates)
        return pl.concat([rows, *shifted], how="diagonal_relaxed")

    def steps(self, views_per_query: int) -> list[Array]:
        """The numbers of as many views and their replicates as one query takes."""
        sizes, resampled, found = np.ones(len(self._views), np.int64), self.views, []
        sizes[resampled] += BUCKETS
        for some in even_slices(sizes, views_per_query):
            own = resampled[(resampled >= some.start) & (resampled < some.stop)]
            replicates = len(self._views) + own[:, None] * BUCKETS + np.arange(BUCKETS)
            found.append(np.append(np.arange(some.start, some.stop), replicates).astype(np.int32))
        return found

    def split(self, numbers: pl.DataFrame, classes: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The views' own numbers, and those of each `replicate`.

        `classes` says for each `view`, `class` and perhaps `metric` whether it `is_thin`: in too few buckets to be
        resampled. Its replicates then have no values.
        """
        is_replicate, place = pl.col("view") >= len(self._views), pl.col("view") - len(self._views)
        replicates = numbers.filter(is_replicate).with_columns(view=place // BUCKETS, replicate=place % BUCKETS)
        if replicates.height:
            keys = classes.drop("class", "is_thin").columns
            of_all = classes.group_by(keys).agg(pl.mean("is_thin") > MAX_THIN_CLASSES)
            thin = pl.concat([classes, of_all], how="diagonal").filter("is_thin")
            marked = replicates.join(thin, [*keys, "class"], "left", nulls_equal=True)
            replicates = marked.with_columns(value=pl.when(pl.col("is_thin").is_null()).then("value"))
        return numbers.filter(~is_replicate).sort(
            "model", "view", "metric", "class", "average", nulls_last=True
        ), replicates

    def with_intervals(
        self, numbers: pl.DataFrame, replicates: pl.DataFrame, limits: Mapping[str, tuple[float, float]]
    ) -> pl.DataFrame:
        """Both have a `model` and the `KEYS` of a number. Where one gets no interval, its `ci_reason` says why."""
        if self._spec.unit or "ci_low" not in numbers:
            numbers = numbers.with_columns(pl.lit(None, pl.Float64).alias(end) for end in ("ci_low", "ci_high"))
        errors = standard_errors(replicates, ["model", *KEYS])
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
        return self._with_reasons(numbers, "value")

    def comparisons(
        self, numbers: pl.DataFrame, replicates: pl.DataFrame, baseline: int, closed_forms: pl.DataFrame | None = None
    ) -> pl.DataFrame:
        """Each number's difference from the baseline's. A test among the `closed_forms` comes before resampling's."""
        if not self._spec.paired_tests:
            return compare(numbers, baseline)
        replicates = replicates.select("model", *KEYS, "replicate", "value")
        theirs = replicates.filter(model=baseline).select(*KEYS, "replicate", theirs="value")
        paired = replicates.filter(pl.col("model") != baseline).join(theirs, [*KEYS, "replicate"], nulls_equal=True)
        tests = standard_errors(paired.with_columns(pl.col("value") - pl.col("theirs")), ["model", *KEYS])
        if closed_forms is not None:
            tests = pl.concat([closed_forms, tests], how="diagonal_relaxed").unique(["model", *KEYS], keep="first")
        return self._with_reasons(compare(numbers, baseline, tests, self._spec.level), "difference")

    def _with_reasons(self, rows: pl.DataFrame, figure: str) -> pl.DataFrame:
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
