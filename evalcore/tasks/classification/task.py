"""The evaluation of classifiers, as the pipeline sees it."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl

from evalcore.aggregate.cache import digest
from evalcore.aggregate.slices import refuse_lookalike_slices
from evalcore.aggregate.state import Cells
from evalcore.aggregate.task import ByPeriod, History, NoRows, Survey, TableParts, TooCoarse, Workspace
from evalcore.aggregate.views import Views
from evalcore.late_labels import Labelled, attach_labels
from evalcore.late_labels.sides import LateLabels
from evalcore.metrics import names_of
from evalcore.metrics.comparisons import compare_unpaired
from evalcore.sources.columns import matching_names
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.aggregating.aggregation import ClassifierAggregation
from evalcore.tasks.classification.aggregating.confusion import by_bucket
from evalcore.tasks.classification.aggregating.resolution import NeedsResolution, Resolution
from evalcore.tasks.classification.aggregating.stored_scores import binned_cells
from evalcore.tasks.classification.availability import unavailable_metrics
from evalcore.tasks.classification.cohorts import COUNTS_ONCE, IS_LABELLED, Cohort, arms_of, find_cohorts
from evalcore.tasks.classification.computation import Computation, period_curve_resolutions
from evalcore.tasks.classification.coverage import coverage_of
from evalcore.tasks.classification.drift import Drift
from evalcore.tasks.classification.reading.classes import Classes, decide_classes, with_display_names
from evalcore.tasks.classification.reading.plan import allow_absent_columns, make_plan, open_source
from evalcore.tasks.classification.reading.score_checks import refuse_confidence_as_score

ESTIMATE_MARGIN = 1.5
"""An input that may be small keeps its rows, since they can still be binned without a second pass."""


class Classification:
    def __init__(self, spec: ClassificationSpec, workspace: Workspace) -> None:
        self._spec, self._workspace, sizes = spec, workspace, workspace.sizes
        self._source = source = open_source(spec, workspace.timeframe, sizes.rows_per_batch)
        late = LateLabels(spec, spec.labels, source, workspace.timeframe) if spec.labels else None
        allow_absent_columns(spec, source, late.further if late else ())
        self._plan = plan = make_plan(spec, source, has_late_weights=bool(late and late.gives_weights))
        partitions = source.partitions(sizes.rows_per_partition)
        labelled = attach_labels(partitions, late, workspace) if late else Labelled(partitions, [], {})
        self.partitions, self.cache_files, self._label_counts = labelled
        self._snapshots = [*source.snapshots, *(late.labels.snapshots if late else ())]
        self.source, self.files_pruned = repr(source), len(source.pruned)

        reading, self.cache_key = source.reading, None
        is_repeatable = reading.expressions.is_repeatable and any(file.stamp for file in source.files)
        if workspace.cache and is_repeatable and spec.tolerance:  # exact results need every score in every run
            unnamed = vars(plan) | {"models": [model._replace(name="") for model in plan.models]}
            how = (spec.encoding, spec.sheet, reading.expressions, spec.labels and spec.labels.on)
            self.cache_key = digest(unnamed, how, sizes.short_series_rows)

        rows, width = source.estimate_rows(), max(len(model.scores) for model in plan.models)
        keeps_rows = not spec.tolerance or 0 < (rows or 0) * width / ESTIMATE_MARGIN <= sizes.exact_scores
        may_be_small = bool(spec.label) and (rows or 0) * max(1, width) / ESTIMATE_MARGIN <= sizes.exact_scores
        resolution = Resolution(keeps_rows, has_buckets=spec.is_always_resampled or may_be_small)
        self.aggregation = ClassifierAggregation(reading, plan, resolution, spec.tolerance, bool(self.cache_key), sizes)

    def resume(self, resolution: str) -> None:
        self._refine(replace(Resolution.from_json(resolution), keeps_rows=False, has_buckets=False))

    def survey(self, views: Views, history: History) -> Survey:
        spec, cells = self._spec, views.cells
        is_used = (pl.col("population") == 0) & COUNTS_ONCE & (IS_LABELLED if spec.label else True)
        rows_used = int(cells.frame.filter(is_used)["rows"].sum())
        awaits_labels = (spec.labels and spec.labels.maturity) or any(gate.metric == "psi" for gate in spec.gates)
        if not (rows_used or (awaits_labels and (cells.frame["population"] == 0).any())):
            raise NoRows
        arms = arms_of(spec, cells)
        self._cohorts = cohorts = find_cohorts(spec, self._plan, cells, arms, self._workspace)
        self._require_rows_and_buckets(cohorts, cells)
        if any(file.is_text for file in self._source.files):
            stored = [name for name in spec.slice_columns if not matching_names(name, list(spec.derive))]
            refuse_lookalike_slices(views.slices.keys, stored)
        labelled = self._decide_classes(cells)
        self._check_scores(labelled.positive_name)
        self._classes = classes = with_display_names(labelled, spec.class_names) if spec.class_names else labelled
        positive = classes.positive_name

        facts: dict[str, object] = {"files_skipped": self._source.files_skipped, **self._label_counts}
        facts["snapshots"] = self._snapshots
        if any(file.format == "database" for file in self._source.files):
            reason = cells.notes("fetched")["reason"].first()
            facts |= {"fetched": "rows" if reason else "tallies", "fetched_because": reason}
        by_period = {}
        if spec.time:
            drift = Drift(spec, self._plan, cohorts, classes, cells, history)
            keys = {"models", "baseline", "paired_tests", "by", "windows", "tolerance", "level"}
            settings = spec.model_dump_json(include=keys), spec.points.model_dump_json(), names_of(spec.metrics)
            by_period = {
                "periods": ByPeriod(settings, self._labelled_periods(cells), self.compute),
                "drift": drift.by_period(spec.model_dump_json(include={"by", "windows"})),
            }
            facts["psi_references"] = drift.references
        kind = "binary" if positive is not None else "multilabel" if spec.is_multilabel else "multiclass"
        return Survey(kind, arms or spec.model_names, rows_used, classes.names, positive, by_period, facts)

    def compute(self, views: Views, workspace: Workspace, with_tallies: bool) -> TableParts:
        spec, metrics = self._spec, []
        needs: list[Resolution] = []
        for cohort in self._cohorts:
            if not (own := views.where(cohort.has & IS_LABELLED)):
                continue
            view = pl.col("view") if own is views else pl.lit(pl.Series(views.numbers_of(own))).gather("view")
            try:
                for table, rows in Computation(spec, cohort, self._classes, own, workspace).tables(with_tallies):
                    yield table, (rows := rows.with_columns(view=view))
                    metrics += [rows] if table == "metrics" else []
            except NeedsResolution as needed:
                needs += needed.args  # and go on, so that one more pass will do for all the cohorts
        if needs:
            self._refine(*needs)
            raise TooCoarse
        for coverage in coverage_of(self._plan, self._cohorts, views):
            yield "metrics", workspace.scratch.put_frame(coverage).lazy()
        if spec.model_column and spec.baseline and metrics:
            level = spec.level if spec.paired_tests else None
            differences = compare_unpaired(pl.concat(metrics, how="diagonal").collect(), spec.baseline, level)
            yield (
                "comparisons",
                workspace.scratch.put_frame(differences).lazy().with_columns(baseline=pl.lit(spec.baseline)),
            )

    def _require_rows_and_buckets(self, cohorts: list[Cohort], cells: Cells) -> None:
        """The input may have turned out smaller than it seemed."""
        needs = []
        for cohort in cohorts:
            own = cells.where(cohort.has & IS_LABELLED) if cohort.is_small or cohort.is_resampled else None
            if own and cohort.is_small and binned_cells(own.members(np.arange(own.frame.height))).any():
                needs.append(Resolution(keeps_rows=True))
            states = (cells.states[number] for number in (own.frame["state"].unique() if own else ()))
            if cohort.is_resampled and not all(by_bucket("confusion") in state.counts for state in states):
                needs.append(Resolution(has_buckets=True))
        if needs:
            self._refine(*needs)
            raise TooCoarse

    def _decide_classes(self, cells: Cells) -> Classes:
        predictions: defaultdict[str, set[str]] = defaultdict(set)
        for cohort in self._cohorts:
            hard = {n: column for n in cohort.measured if (column := cohort.plan.models[n].prediction)}
            if hard and (own := cells.where(cohort.has & IS_LABELLED)).frame.height:
                predicted = own.counts("confusion").select("model", "predicted").unique()
                for number, column in hard.items():
                    predictions[self._plan.columns[column].name].update(predicted.filter(model=number)["predicted"])
        labels = cells.frame.filter(IS_LABELLED, population=0)["label"].unique().to_list()
        return decide_classes(self._spec, self._plan, self._source, labels, predictions)

    def _check_scores(self, positive: str | None) -> None:
        lowest: dict[str, float] = {}
        for cohort in self._cohorts:
            for number in cohort.measured:
                name = cohort.plan.models[number].name
                lowest[name] = min(lowest.get(name, 1), cohort.ranges[number].low)
        for name, score in lowest.items() if positive else ():
            refuse_confidence_as_score(self._spec, self._source, name, str(positive), score)

    def _labelled_periods(self, cells: Cells) -> dict[int, object]:
        """Each with what its results depend on. So a model that comes or goes leaves the other periods as they are."""
        is_mature = pl.col("period") < self._workspace.timeframe.first_immature
        sizes = cells.notes("periods").filter(is_mature, pl.col("labelled") > 0)
        sizes = sizes.select("population", "arm", pl.col("period").dt.epoch("us")).unique()
        periods: dict[int, list[object]] = {period: [] for period in sizes["period"]}
        for cohort in self._cohorts:
            models = zip(cohort.plan.models, cohort.ranges, strict=True)
            reasons = [unavailable_metrics(self._spec.metrics, *model, with_figures=False) for model in models]
            settings = digest(
                cohort.names,
                reasons,
                cohort.is_small,
                cohort.is_resampled,
                period_curve_resolutions(cohort, self._classes),
            )
            for period in sizes.filter(cohort.has)["period"]:
                periods[period].append(settings)
        return dict(periods)

    def _refine(self, *needs: Resolution) -> None:
        at_least = reduce(Resolution.including, needs, self.aggregation.at_least)
        self.aggregation = replace(self.aggregation, at_least=at_least)
