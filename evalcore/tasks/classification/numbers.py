"""Every metric and operating point of one cohort, with its interval and its difference from the baseline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.runner import ThreadRunner, worker_count
from evalcore.aggregate.task import Workspace
from evalcore.aggregate.views import Views
from evalcore.metrics import POSITIVE, SIGNED
from evalcore.spec import ClassificationSpec
from evalcore.spec.operating_points import point_name
from evalcore.tasks.classification.cohorts import Cohort
from evalcore.tasks.classification.groups.metrics import group_metrics
from evalcore.tasks.classification.reading.classes import Classes
from evalcore.tasks.classification.resampling import ClassifierResampling
from evalcore.tasks.classification.tables import NO_SERIES, ModelCounts, metrics_of

NO_UNNORMALIZED = pl.DataFrame(schema={"model": pl.Int32, "view": pl.Int32, "count": pl.Int64})


class Ranked(NamedTuple):
    """What the scores gave, by model. Rows have a `view` and a `class`."""

    series: Mapping[int, pl.DataFrame]
    points: Mapping[int, pl.DataFrame]
    replicates: Mapping[tuple[str, int], list[pl.DataFrame]]
    """Parts of the same two tables, by their names and the model."""


class Numbers:
    def __init__(
        self,
        spec: ClassificationSpec,
        cohort: Cohort,
        classes: Classes,
        views: Views,
        resampling: ClassifierResampling,
        workspace: Workspace,
    ) -> None:
        self._spec, self._cohort, self._classes, self._views = spec, cohort, classes, views
        self._resampling, self._workspace = resampling, workspace
        self._point_names = [point_name(*request) for request in spec.points.requests]
        self._limits = {metric.name: metric.limits for metric in spec.metrics} | dict.fromkeys(
            self._point_names, (0, 1)
        )
        self._limits |= {"least_cost": POSITIVE, "best_youden": SIGNED}
        self._metric = pl.Enum(list(self._limits))

    def tables(
        self,
        actual: Array,
        confusion: pl.DataFrame,
        ranked: Ranked,
        unavailable: Sequence[dict[str, str]],
        closed_tests: pl.DataFrame | None,
    ) -> Iterator[tuple[str, pl.LazyFrame]]:
        """Parts of `metrics` and `comparisons`, and the intervals of the `operating_points`.

        `actual` is the true class of each cell.
        """
        spec, plan, views, resampling = self._spec, self._cohort.plan, self._views, self._resampling
        confusion = resampling.with_replicates(
            confusion, [resampling.replicate_counts("confusion", confusion, self._classes.as_confusion)]
        )
        unnormalized = (
            views.counts("unnormalized") if plan.scored_classes and not spec.is_multilabel else NO_UNNORMALIZED
        )
        top_k = within_groups = None
        if plan.top_ks and plan.scoring_models:
            top_k = views.counts("top_k", actual=actual)
            top_k = resampling.with_replicates(top_k, [resampling.replicate_counts("top_k", top_k)])
        if spec.group and plan.scoring_models:
            is_positive = actual == self._classes.positive
            found, *replicates = group_metrics(spec, plan, views, is_positive, resampling, self._workspace)
            within_groups = resampling.with_replicates(found, replicates)
        series, points = (
            {
                number: resampling.with_replicates(rows, ranked.replicates.get((name, number), []))
                for number, rows in own.items()
            }
            for name, own in (("series", ranked.series), ("operating_points", ranked.points))
        )

        def of_views(some: Array) -> list[tuple[str, pl.LazyFrame]]:
            is_wanted, numbers = pl.col("view").is_in(some), []
            for number, model in enumerate(plan.models):
                own_top_k, own_groups = (
                    own.filter(is_wanted, model=number).drop("model") if own is not None and model.scores else None
                    for own in (top_k, within_groups)
                )
                counts = ModelCounts(
                    confusion.filter(is_wanted, model=number),
                    series.get(number, NO_SERIES).filter(is_wanted),
                    unnormalized.filter(is_wanted, model=number),
                    own_top_k,
                    own_groups,
                    unavailable[number],
                )
                metrics = metrics_of(counts, self._classes, spec)
                if number in points:
                    metrics = pl.concat(
                        [metrics, self._as_metrics(points[number].filter(is_wanted), metrics)], how="diagonal"
                    )
                numbers.append(metrics.cast({"metric": self._metric}).with_columns(model=number))
            tests = (
                closed_tests if closed_tests is None else closed_tests.filter(is_wanted).cast({"metric": self._metric})
            )
            return [
                (table, self._workspace.scratch.put_frame(rows).lazy())
                for table, rows in self._judged(pl.concat(numbers, how="diagonal"), tests)
            ]

        steps = resampling.steps(
            self._workspace.sizes.series_per_query // (len(self._classes.names) * len(plan.models))
        )
        for tables in ThreadRunner(worker_count(spec)).map(of_views, steps):
            yield from tables

    def _judged(self, numbers: pl.DataFrame, closed_tests: pl.DataFrame | None) -> Iterator[tuple[str, pl.DataFrame]]:
        cohort, resampling = self._cohort, self._resampling
        numbers, replicates = resampling.split(numbers, resampling.thin_classes)
        measured = resampling.with_intervals(
            numbers.filter(pl.col("model").is_in(cohort.measured)), replicates, self._limits
        )
        if "request" in measured:
            points = measured.drop_nulls("request")
            yield (
                "operating_points",
                points.select("model", "view", "class", "request", "ci_low", "ci_high", "ci_reason"),
            )
            measured = measured.filter(pl.col("request").is_null()).drop("request")
        yield "metrics", measured
        if cohort.baseline is not None:
            differences = resampling.comparisons(numbers, replicates, cohort.baseline, closed_tests)
            yield "comparisons", differences.filter(pl.col("model").is_in(cohort.compared))

    def _as_metrics(self, points: pl.DataFrame, metrics: pl.DataFrame) -> pl.DataFrame:
        names = pl.lit(pl.Series(self._point_names)).gather("request")
        supports = metrics.filter(metric="recall").select("view", "class", "support")
        return points.select("view", "class", "request", "value", "error_bound", metric=names).join(
            supports, ["view", "class"]
        )
