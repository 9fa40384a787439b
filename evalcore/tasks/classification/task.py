"""The evaluation of classifiers, as the pipeline sees it."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from evalcore.aggregate.cache import digest
from evalcore.aggregate.slices import refuse_lookalike_slices
from evalcore.aggregate.task import Survey, TooCoarse, Workspace
from evalcore.aggregate.views import Views
from evalcore.late_labels import attach_labels
from evalcore.sources.columns import matching_names
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.aggregating.aggregation import ClassifierAggregation
from evalcore.tasks.classification.aggregating.resolution import NeedsResolution, Resolution
from evalcore.tasks.classification.aggregating.stored_scores import ROWS
from evalcore.tasks.classification.availability import ScoreRange, unavailable_metrics
from evalcore.tasks.classification.computation import Computation, WholeInput
from evalcore.tasks.classification.reading.classes import decide_classes
from evalcore.tasks.classification.reading.plan import make_plan, open_source
from evalcore.tasks.classification.reading.score_checks import refuse_confidence_as_score

TEXT_FORMATS = ("delimited", "workbook", "json_lines")
ESTIMATE_MARGIN = 1.5
"""An input that may be small keeps its rows, since they can still be binned without a second pass."""


class Classification:
    def __init__(self, spec: ClassificationSpec, workspace: Workspace) -> None:
        self._spec, self._sizes = spec, workspace.sizes
        source = open_source(spec, workspace.sizes.rows_per_batch)
        self._plan = plan = make_plan(spec, source)
        self.partitions, self.cache_files, self._counts = attach_labels(
            source.partitions(self._sizes.rows_per_partition),
            source.reading,
            spec,
            workspace.runner,
            workspace.cache,
            workspace.folder,
        )
        self._counts["files_skipped"] = source.files_skipped
        self.source = repr(source)
        self._may_be_typed = any(file.format in TEXT_FORMATS for file in source.files)

        expressions, self.cache_key = source.reading.expressions, None
        is_repeatable = (not expressions or expressions.is_repeatable) and any(file.stamp for file in source.files)
        if workspace.cache and is_repeatable and spec.tolerance:  # exact results need every score in every run
            unnamed = vars(plan) | {"models": [model._replace(name="") for model in plan.models]}
            reading = (spec.encoding, spec.sheet, spec.where, spec.derive, spec.labels and spec.labels.on)
            self.cache_key = digest(unnamed, reading, self._sizes.short_series_rows)

        estimate = source.estimate_rows()
        keeps_rows = not spec.tolerance or (estimate is not None and self._is_small(estimate / ESTIMATE_MARGIN))
        self.aggregation = ClassifierAggregation(
            source.reading, plan, Resolution(keeps_rows), spec.tolerance, bool(self.cache_key), self._sizes
        )

    def resume(self, resolution: str) -> None:
        self._refine(replace(Resolution.from_json(resolution), keeps_rows=False))

    def survey(self, views: Views) -> Survey:
        spec, plan, is_small = self._spec, self._plan, self._is_small(views.rows[0])
        if is_small and any(state.shuffled.keys() - {ROWS} for state in views.cells.states):
            self._refine(Resolution(keeps_rows=True))
            raise TooCoarse
        if self._may_be_typed and (
            stored := [name for name in spec.slice_columns if not matching_names(name, list(spec.derive))]
        ):
            refuse_lookalike_slices(views.slices.keys, stored)
        hard = {
            number: plan.columns[model.prediction].name for number, model in enumerate(plan.models) if model.prediction
        }
        predicted = views.cells.counts("confusion").select("model", "predicted").unique() if hard else pl.DataFrame()
        predictions = {column: predicted.filter(model=number)["predicted"].to_list() for number, column in hard.items()}
        classes = decide_classes(spec, plan, views.cells.frame["label"].unique().to_list(), predictions)

        found = views.cells.notes("ranges").group_by("model").agg(pl.min("low"), pl.max("high"), pl.sum("outside"))
        known = {model: ScoreRange(*figures) for model, *figures in found.iter_rows()}
        ranges = [known.get(number, ScoreRange()) for number in range(len(plan.models))]
        positive = None if classes.positive is None else classes.names[classes.positive]
        for model, scores in zip(plan.models, ranges, strict=True):
            if positive is not None:
                refuse_confidence_as_score(spec, model.name, positive, scores.low)

        self._whole = WholeInput(classes, ranges, is_small)
        reasons = [unavailable_metrics(*model, with_figures=False) for model in zip(plan.models, ranges, strict=True)]
        keys = {"models", "baseline", "by", "windows", "tolerance", "level", "operating_points"}
        settings = spec.model_dump_json(include=keys), reasons, is_small, self._whole.period_curve_resolutions(views)
        return Survey("multiclass" if positive is None else "binary", classes.names, positive, settings, self._counts)

    def compute(self, views: Views, workspace: Workspace, *, with_tallies: bool) -> Iterator[tuple[str, pl.LazyFrame]]:
        try:
            yield from Computation(self._spec, self._plan, self._whole, views, workspace).tables(with_tallies)
        except NeedsResolution as needs:
            self._refine(*needs.args)
            raise TooCoarse from None

    def _is_small(self, rows: float) -> bool:
        return 0 < rows * max(len(model.scores) for model in self._plan.models) <= self._sizes.exact_scores

    def _refine(self, needs: Resolution) -> None:
        self.aggregation = replace(self.aggregation, at_least=self.aggregation.at_least.including(needs))
