"""The result tables of one cohort in some views, apart from `coverage` and `psi`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, run_starts, take
from evalcore.aggregate.state import SUMS
from evalcore.aggregate.task import Workspace
from evalcore.aggregate.views import WHOLE_INPUT, Views
from evalcore.errors import EvalcoreError
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.aggregating.confusion import WHOLE_SET
from evalcore.tasks.classification.availability import are_probabilities, unavailable_metrics
from evalcore.tasks.classification.cohorts import Cohort
from evalcore.tasks.classification.numbers import Numbers, Ranked
from evalcore.tasks.classification.reading.classes import Classes
from evalcore.tasks.classification.resampling import ClassifierResampling
from evalcore.tasks.classification.scoring.jobs import score_series
from evalcore.tasks.classification.scoring.operating_points import points_at_thresholds
from evalcore.tasks.classification.scoring.paired import paired_standard_errors
from evalcore.tasks.classification.scoring.replicates import score_replicates
from evalcore.tasks.classification.scoring.series import MICRO, Scoring, SeriesSet
from evalcore.tasks.classification.tables import (
    accuracy_tests,
    macro_curves,
)
from evalcore.tasks.intervals import Resampling

MAX_CLASS_WEIGHT = 1e100
"""Formulas multiply sums of weights, and the products must stay within float64."""
CURVE_POINTS_IN_ALL = 200_000
PERIODS_EXPECTED = 365


def curve_resolution(curves: int, is_overall: bool = False) -> int:
    """The more curves there are, the fewer points each keeps."""
    return min(max(CURVE_POINTS_IN_ALL // curves, 25), 500 if is_overall else 100)


def period_curve_resolutions(cohort: Cohort, classes: Classes) -> tuple[int, int]:
    """For the whole input and for slices. A large log is taken to grow, so that finished periods keep theirs."""
    curves = classes.scored * (cohort.period_count if cohort.is_small else PERIODS_EXPECTED)
    return curve_resolution(curves), curve_resolution(curves * cohort.slice_count)


class Computation:
    def __init__(
        self, spec: ClassificationSpec, cohort: Cohort, classes: Classes, views: Views, workspace: Workspace
    ) -> None:
        """`views` are those of the cohort's labelled cells."""
        self._spec, self._cohort, self._classes, self._views, self._workspace = spec, cohort, classes, views, workspace
        self._plan = cohort.plan
        self._actual = views.cells.frame.select(classes.number(pl.col("label"))).to_series().to_numpy()
        # A multilabel task's confusion counts say themselves what is true.
        self._counted_as = self._actual if classes.sets is None else np.zeros_like(self._actual)
        self._unavailable = [
            unavailable_metrics(spec.metrics, model, scores, with_figures=views.is_all_time)
            for model, scores in zip(cohort.plan.models, cohort.ranges, strict=True)
        ]
        self._ranked = [number for number, reasons in enumerate(self._unavailable) if "roc_auc" not in reasons]

    def tables(self, with_tallies: bool) -> Iterator[tuple[str, pl.LazyFrame]]:
        self._refuse_extreme_weights()
        measured = self._cohort.measured
        scorings = {number: self._scoring(number, with_tallies and number in measured) for number in self._ranked}
        sets = [series for scoring in scorings.values() for series in self._series_sets(scoring)]
        parts: defaultdict[tuple[str, int], list[pl.LazyFrame]] = defaultdict(list)
        for scored in score_series(sets, self._workspace):
            for table, rows in scored.tables:
                parts[table, scored.model].append(rows.lazy())
        resampling = ClassifierResampling(self._spec, self._cohort, self._classes.scored, self._views, self._counted_as)
        ranked = self._with_replicates(sets, parts, resampling)
        numbers = Numbers(self._spec, self._cohort, self._classes, self._views, resampling, self._workspace)
        point_intervals = []
        for table, found in numbers.tables(
            self._actual, self._confusion, ranked, self._unavailable, self._closed_tests(sets, scorings)
        ):
            if table == "operating_points":
                point_intervals.append(found)
            else:
                yield table, self._named(found).with_columns(baseline=pl.lit(self._spec.baseline))

        for number in measured:
            if "accuracy" not in self._unavailable[number]:
                yield "confusion", self._confusion_table(number)
        for number in (number for number in measured if number in self._ranked):
            for table in ("curves", "calibration", "deciles", "tallies"):
                yield from ((table, self._named(self._numbered(rows), number)) for rows in parts[table, number])
            points = self._fixed_thresholds(number)
            if number in ranked.points:
                intervals = pl.concat(point_intervals).filter(model=number).drop("model")
                points.append(ranked.points[number].lazy().join(intervals, ["view", "class", "request"], "left"))
            if points:
                ordered = pl.concat(points, how="diagonal").sort("view", "class", "request").collect()
                yield "operating_points", self._named(self._stored(ordered), number)
            if self._classes.positive is None:
                curves = self._numbered(pl.concat(parts["curves", number])).filter(pl.col("class") != MICRO)
                yield from (("curves", self._named(self._stored(rows), number)) for rows in self._macro_curves(curves))

    def _with_replicates(
        self, sets: list[SeriesSet], parts: dict[tuple[str, int], list[pl.LazyFrame]], resampling: Resampling
    ) -> Ranked:
        """The series' metrics and operating points, and the same for the replicates of the resampled views."""
        series = {number: pl.concat(parts["series", number]).collect() for number in self._ranked}
        points = {
            number: pl.concat(found).collect()
            for number in self._ranked
            if (found := parts["operating_points", number])
        }
        resampled = [own.subset(np.flatnonzero(np.isin(own.views["view"], resampling.views))) for own in sets]
        replicates: defaultdict[tuple[str, int], list[pl.DataFrame]] = defaultdict(list)
        for table, number, rows in score_replicates(resampled, series, self._workspace):
            replicates[table, number].append(self._numbered(rows))
        series, points = ({number: self._numbered(rows) for number, rows in own.items()} for own in (series, points))
        return Ranked(series, points, replicates)

    @cached_property
    def _confusion(self) -> pl.DataFrame:
        counts = self._views.counts("confusion", actual=self._counted_as).with_columns(self._classes.as_confusion)
        keys = [name for name in ("model", "view", "class", "actual", "predicted") if name in counts]
        return counts.group_by(keys).agg(pl.col(SUMS).sum()).sort(keys)

    @cached_property
    def _class_sizes(self) -> pl.DataFrame:
        counts = self._confusion.filter(model=0)
        if self._classes.sets is not None:
            counts = counts.filter(actual=1).with_columns(actual="class")
        return counts.group_by("view", "actual").agg(pl.sum("count", "weight"))

    def _confusion_table(self, model: int) -> pl.LazyFrame:
        """A multilabel task has a matrix for each class, of that class and "not" it."""
        counts = self._confusion.filter(model=model)
        if self._classes.sets is None:
            return self._named(self._stored(counts), model)
        name = self._classes.name(pl.col("class"))
        sides = (
            pl.when(pl.col(side) == 1).then(name).otherwise("not " + name).alias(side)
            for side in ("actual", "predicted")
        )
        rows = self._stored(counts.filter(pl.col("class") != WHOLE_SET).with_columns(sides))
        return rows.with_columns(model=pl.lit(self._cohort.names[model]))

    def _refuse_extreme_weights(self) -> None:
        if not self._class_sizes["weight"].is_between(1 / MAX_CLASS_WEIGHT, MAX_CLASS_WEIGHT).all():
            raise EvalcoreError(
                f"For a class in some slice or period, the weights in {self._spec.weight!r} add up to more than "
                f"{MAX_CLASS_WEIGHT} or less than {1 / MAX_CLASS_WEIGHT}. Rescale them with `derive`, or leave such "
                "rows out with `where`."
            )

    @cached_property
    def _view_columns(self) -> Columns:
        views, sizes = self._views, self._class_sizes
        view, actual, counts, weights = (sizes[name].to_numpy() for name in ("view", "actual", "count", "weight"))
        minority = np.ones(len(views), np.int64)
        np.maximum.at(minority, view, np.minimum(counts, views.rows[view] - counts))
        columns = {"view": np.arange(len(views)), "slice": views.slice, "end": views.end, "rows": views.rows}
        if self._classes.positive is None and self._classes.sets is None and self._ranked:
            columns["balance"] = np.zeros((len(self._classes.names), len(views)))
            columns["balance"][actual, view] = 1 / weights / (np.bincount(view)[view] - 1).clip(1)
        return columns | {"minority": minority}

    @cached_property
    def _kinds(self) -> list[tuple[Array, int]]:
        """The views that are alike in their span and in being slices or not, with the resolution of their curves."""
        views, scored = self._views, self._classes.scored
        is_slice = views.slice != WHOLE_INPUT
        kinds = np.split(np.arange(len(views)), run_starts(views.length, is_slice)[1:])
        if views.is_all_time:
            return [(kind, curve_resolution(len(kind) * scored, not is_slice[kind[0]])) for kind in kinds]
        resolutions = period_curve_resolutions(self._cohort, self._classes)
        return [(kind, resolutions[int(is_slice[kind[0]])]) for kind in kinds]

    def _scoring(self, number: int, with_tallies: bool) -> Scoring:
        spec, model = self._spec, self._plan.models[number]
        return Scoring(
            number,
            model,
            self._classes.positive,
            self._classes.sets,
            are_probabilities(model, self._cohort.ranges[number]),
            self._cohort.is_small,
            spec.tolerance,
            spec.level,
            spec.points,
            with_tallies,
            self._workspace.sizes,
        )

    def _series_sets(self, scoring: Scoring) -> Iterator[SeriesSet]:
        views = self._views
        roles = {
            "actual": self._actual.astype(np.int16 if self._classes.sets is None else np.int32),
            "rows": views.cells.frame["rows"].to_numpy(),
        }
        for kind, resolution in self._kinds:
            members, first, last = views.members(kind, **roles)
            series = SeriesSet(
                scoring,
                members,
                take(self._view_columns, kind) | {"first": first, "last": last},
                range(len(scoring.model.scores)),
                is_micro=False,
                periods=int(views.length[kind[0]]),
                is_overall=views.is_all_time and int(kind[0]) == WHOLE_INPUT,
                curve_resolution=resolution,
            )
            if self._classes.positive is None:
                yield replace(series.without_one_vs_one(), is_micro=True)
            yield series

    def _closed_tests(self, sets: list[SeriesSet], scorings: dict[int, Scoring]) -> pl.DataFrame | None:
        """DeLong's and McNemar's, which take rows to be independent."""
        baseline, tests = self._plan.baseline, []
        if baseline is None or self._spec.unit or not self._views.is_all_time:
            return None
        if baseline in scorings and (others := [scorings[number] for number in scorings if number != baseline]):
            for own in (own for own in sets if own.scoring.number == baseline and not own.is_micro):
                found = paired_standard_errors(own.without_one_vs_one(), others, self._workspace)
                names = ["roc_auc"] if self._classes.positive is None else ["roc_auc", "roc_auc_ovo"]
                tests += [self._numbered(rows).with_columns(metric=pl.lit(name)) for rows in found for name in names]
        if self._classes.sets is None:
            pairs = self._views.counts("pairs", actual=self._actual)
            pairs = pairs.with_columns(self._classes.number(pl.col(name)) for name in ("predicted", "baseline"))
            tests.append(accuracy_tests(pairs, self._plan.is_weighted))
        return pl.concat(tests, how="diagonal_relaxed") if tests else None

    def _fixed_thresholds(self, model: int) -> list[pl.LazyFrame]:
        if not self._spec.operating_points.thresholds:
            return []
        counts = self._views.counts("at_thresholds", actual=self._actual).filter(model=model)
        if (sets := self._classes.sets) is not None:
            has_class = pl.Series(sets[counts["actual"].to_numpy(), counts["column"].to_numpy()])
            counts = counts.with_columns(actual=pl.when(has_class).then("column").otherwise(-1))
        return [points_at_thresholds(counts, self._spec.points, self._classes.positive).lazy()]

    def _macro_curves(self, class_curves: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        step = max(1, self._workspace.sizes.series_per_query // self._classes.scored)
        for kind, resolution in self._kinds:
            for some in np.split(kind, range(step, len(kind), step)):
                yield macro_curves(class_curves.filter(pl.col("view").is_between(*some[[0, -1]])).collect(), resolution)

    def _stored(self, rows: pl.DataFrame) -> pl.LazyFrame:
        return self._workspace.scratch.put_frame(rows).lazy()

    def _numbered[Frame: (pl.DataFrame, pl.LazyFrame)](self, rows: Frame) -> Frame:
        """Turn the `series` of rows into their `view` and `class`."""
        series, stride, positive = pl.col("series"), self._classes.scored + 1, self._classes.positive
        own_class = series % stride - 1 if positive is None else pl.lit(positive, pl.Int32)
        return rows.with_columns((series // stride).alias("view"), own_class.alias("class")).drop("series")

    def _named(self, rows: pl.LazyFrame, model: int | None = None) -> pl.LazyFrame:
        """Replace the numbers of models and classes by their names."""
        present, names = rows.collect_schema(), pl.Series(self._cohort.names)
        if "class" in present and "average" not in present:
            is_micro = pl.col("class") == MICRO
            rows = rows.with_columns(pl.when(~is_micro).then("class"), average=pl.when(is_micro).then(pl.lit("micro")))
        return rows.with_columns(
            *(
                self._classes.name(pl.col(name)).alias(name)
                for name in ("class", "actual", "predicted")
                if name in present
            ),
            model=pl.lit(names).gather(pl.col("model")) if model is None else pl.lit(names[model]),
        )
