"""The evaluation of object detectors, as the pipeline sees it. Only the ground truth is ever in memory whole.

detections -> shuffled by image -> matched, shard by shard -> ranked, class by class -> tables

Each of the first three arrows is a set of independent jobs. The shards are this task's partitions.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from evalcore.aggregate.cache import digest
from evalcore.aggregate.jobs import AggregateJob, aggregate_chunk
from evalcore.aggregate.notes import LEFT_OUT
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import State
from evalcore.aggregate.task import ByPeriod, History, Survey, TableParts, Workspace
from evalcore.aggregate.views import Views
from evalcore.errors import listing
from evalcore.labels import label_texts
from evalcore.paths import AnyPath
from evalcore.sources import DataFile
from evalcore.sources.snapshots import snapshots_of
from evalcore.spec import DetectionSpec
from evalcore.spec.detection import OTHER_CLASSES
from evalcore.tasks.detection.aggregation import DetectorAggregation, make_shards, with_fingerprints
from evalcore.tasks.detection.computation import Computation, Evaluation
from evalcore.tasks.detection.image_order import ImageOrder
from evalcore.tasks.detection.reading.images import REASONS
from evalcore.tasks.detection.reading.inputs import open_inputs
from evalcore.tasks.detection.reading.splits import with_split_resolved
from evalcore.tasks.detection.reading.truth import read_truth
from evalcore.tasks.detection.rules import COCO_MAX_DETECTIONS, Rules
from evalcore.tasks.detection.scoring.curves import score_grid
from evalcore.tasks.detection.shuffling import read_models

LOWEST_USUAL_CUT_OFF = 0.1
"""Validation keeps detections down to 0.001 or 0.05, and prediction only from about 0.25."""


class Detection:
    def __init__(self, spec: DetectionSpec, workspace: Workspace) -> None:
        self._spec = spec = with_split_resolved(spec)
        truth_input, self._inputs = open_inputs(spec, workspace)
        truth = read_truth(spec, truth_input, list(self._inputs.values()), workspace)
        order = ImageOrder(truth, workspace.scratch)
        self._models, truth = read_models(spec, self._inputs, truth, order.keys, workspace)
        rules, classes = Rules.of(spec, truth.boxes), truth.classes.names
        self.source = ", ".join(map(str, self._inputs.values()))
        self.files_pruned = 0
        self.cache_key: str | None = None
        self.cache_files: list[AnyPath] = []
        self.partitions = make_shards(truth, order, [found.parts for found in self._models.values()], workspace)
        if spec.time and workspace.cache:
            self.cache_key = digest(rules, classes, spec.by)
            self.partitions = with_fingerprints(self.partitions, truth, workspace)
        self.aggregation = DetectorAggregation(
            rules, len(classes), workspace.sizes.box_pairs_per_step, bool(spec.output)
        )

        most = max(sum(part.columns["score"].shape[0] for part in found.parts) for found in self._models.values())
        grids = [score_grid(found.lowest, found.highest) for found in self._models.values()]
        is_resampled = spec.is_always_resampled or most <= workspace.sizes.exact_scores
        self._evaluation = Evaluation(spec, truth, order, rules, grids, is_resampled)

    def resume(self, resolution: str) -> None:
        """There is only one resolution."""

    def survey(self, views: Views, history: History) -> Survey:
        spec, truth, order, _, _, is_resampled = self._evaluation
        keys = {"baseline", "paired_tests", "windows", "level"}
        settings = spec.model_dump_json(include=keys), spec.model_names, is_resampled, truth.why_areas_are_unknown
        periods = dict.fromkeys(order.periods.drop_nulls().unique().dt.epoch("us"))
        left_out = sum((found.left_out for found in self._models.values()), Counter[str]())
        return Survey(
            "detection",
            spec.model_names,
            int(views.rows[0]),
            truth.classes.names,
            by_period={"periods": ByPeriod(settings, periods, self.compute)} if spec.time else {},
            facts=self._facts(history),
            left_out=pl.DataFrame(
                [(None, *own) for own in sorted(left_out.items())],
                LEFT_OUT.to_frame().drop("partition").schema,
                orient="row",
            ),
            costly_table="error_causes",
        )

    def compute(self, views: Views, workspace: Workspace, with_error_causes: bool) -> TableParts:
        states = views.cells.states
        if with_error_causes and not self.aggregation.with_outcomes:
            aggregation = replace(self.aggregation, with_outcomes=True)
            jobs = [AggregateJob([shard], aggregation, workspace.scratch, None, [], 0) for shard in self.partitions]
            chunks = workspace.runner.map(aggregate_chunk, jobs if views.is_all_time else [])
            states = [entry.state for chunk in chunks for entry in chunk.entries if entry.state]
        computation = Computation(self._evaluation, self._by_first_image(states), views, workspace)
        if self.aggregation.with_outcomes or not with_error_causes:
            yield from computation.tables()
        if with_error_causes and views.is_all_time:
            yield from computation.error_causes()

    def _by_first_image(self, states: list[State]) -> dict[int, dict[str, Shuffled]]:
        by_name = {state.notes["shard"].read()["name"].item(): state.shuffled for state in states}
        return {own.images.start: by_name[own.file.location] for own in self.partitions if own.file.location in by_name}

    def _facts(self, history: History) -> dict[str, object]:
        _, truth, order, rules, *_ = self._evaluation
        sources = [truth.input, *self._inputs.values()]
        files = [file for source in sources for file in source.files if isinstance(file, DataFile)]
        undeclared = set[str]().union(*(found.unlabelled_images for found in self._models.values()))
        return {
            "files_read": sum(len(source.files) for source in sources),
            "files_reused": 0,
            "files_skipped": sum(source.files_skipped for source in sources),
            "fetched": "rows" if any(file.format == "database" for file in files) else None,
            "snapshots": snapshots_of(file.in_table for file in files),
            "images_used": len(order.numbers),
            "images_matched": sum(len(own.images) for own in self.partitions if id(own.file) in history.files_read),
            "images_unlabelled": len(undeclared)
            + np.count_nonzero(truth.images.left_out == 1 + REASONS.index("no_label")),
            "max_detections": rules.max_detections,
            "notes": list(self._notes()),
        }

    def _notes(self) -> Iterator[str]:
        if self._evaluation.rules.max_detections is None:
            yield (
                f"Some image has more than {COCO_MAX_DETECTIONS} true boxes of one class, so AP and AR count every "
                f"detection. For COCO's cap, set `max_detections = {COCO_MAX_DETECTIONS}`."
            )
        if unused := self._unused_class_names():
            yield f"`ignore` or `class_map` has {listing(unused)}, which the truth and `names` lack. Is it misspelt?"
        for name, found in self._models.items():
            if LOWEST_USUAL_CUT_OFF <= found.lowest <= found.highest <= 1:
                yield (
                    f"{name} has no score below {found.lowest:.3g}. If low scores were cut off, as `predict` does, "
                    "they are missing from the curves and AP is too low. Export them too, as with conf=0.001."
                )
            if self._inputs[name].has_masks:
                yield f"{name} has masks or keypoints too. All figures are those of its boxes: box AP."

    def _unused_class_names(self) -> list[str]:
        """A class that only a table of detections has is not known here, so this is no error."""
        spec, classes = self._spec, self._evaluation.truth.classes
        named = [classes.categories, classes.yolo_names, *(own.names for own in self._inputs.values())]
        maps = [spec.class_map, *(own.class_map for own in (spec.truth, *spec.model_sources.values()))]
        known = {OTHER_CLASSES, *(name for own in named for name in own.values())}
        known |= {name for own in maps for name in own.values() if name}
        known |= set() if classes.categories or classes.yolo_names else classes.in_truth
        return [name for name in label_texts([*spec.ignore, *spec.class_map]) if name not in known]
