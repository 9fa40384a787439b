"""The steps of a detector's evaluation, in order.

    detections -> buckets of images -> matches, shard by shard -> rankings, class by class -> tables

Each arrow is a set of independent jobs. Only the ground truth is ever in memory whole.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from evalcore.aggregate.runner import Runner
from evalcore.engine import open_engine
from evalcore.findings import Findings
from evalcore.spec import DetectionSpec
from evalcore.spill import Shelf
from evalcore.tasks.detection.curves import score_grid
from evalcore.tasks.detection.dealing import (
    Buckets,
    DealingJob,
    Dealt,
    make_guide,
    read_detections,
    refuse_mismatched_sides,
)
from evalcore.tasks.detection.inputs import BoxInput, open_inputs
from evalcore.tasks.detection.ranking import Ranking, RankingJob, rank_classes
from evalcore.tasks.detection.reporting import Report
from evalcore.tasks.detection.shards import ShardJob, match_shard, refuse_crowded_images
from evalcore.tasks.detection.stacks import Parcel, Stack, cuts, even_ranges, scratch_folder
from evalcore.tasks.detection.truth import Truth, read_truth

DETECTIONS_IN_MEMORY = 8_000_000
LIMIT_BYTES_PER_DETECTION = 300
ROWS_PER_SHARD = 300_000
ROWS_PER_RANKING = 500_000


def evaluate_detectors(spec: DetectionSpec, runner: Runner, cache: Path | None) -> Findings:
    truth_input, inputs = open_inputs(spec)
    truth = read_truth(spec, truth_input, list(inputs.values()))
    tables: defaultdict[str, list[pl.LazyFrame]] = defaultdict(list)
    matches, used, filtered = Shelf(), 0, 0
    for model, found in inputs.items():
        report = Report(model, truth, matches)
        with scratch_folder(cache) as folder:
            steps = _Steps(spec, truth, runner, None if runner.shares_memory and _fits(found, spec) else folder)
            dealt = steps.deal(found)
            used += dealt.rows
            filtered += dealt.filtered
            rankings = list(steps.rank(*steps.match(dealt.stacks, report), dealt))
        with open_engine(spec.threads, spec.memory_limit) as engine:
            for table, part in report.tables(engine, rankings):
                tables[table].append(part)
    if filtered:
        tables["left_out"] = [pl.LazyFrame({"reason": ["filtered"], "rows": [filtered]})]
    files = sum(len(source.files) for source in (truth.input, *inputs.values()))
    return Findings(tables, task="detection", classes=truth.classes.names, rows_used=used, files_read=files)


def _fits(found: BoxInput, spec: DetectionSpec) -> bool:
    """Whether the detections may stay in memory between the steps."""
    most = min(DETECTIONS_IN_MEMORY, (spec.memory_limit or math.inf) / LIMIT_BYTES_PER_DETECTION)
    return found.estimated_rows is not None and found.estimated_rows <= most


@dataclass(frozen=True)
class _Steps:
    spec: DetectionSpec
    truth: Truth
    runner: Runner
    folder: Path | None

    @property
    def _buckets(self) -> Buckets:
        return Buckets(len(self.truth.images.ids))

    def deal(self, found: BoxInput) -> Dealt:
        guide = Parcel(make_guide(found, self.truth, self.spec.confidence), self.folder)
        dealt = Dealt()
        for part in self.runner.map(read_detections, [DealingJob(p, guide, self.folder) for p in found.parts]):
            dealt.add(part)
        refuse_mismatched_sides(found, dealt, self.truth)
        return dealt

    def match(self, detections: list[Stack], report: Report) -> tuple[list[Stack], list[Stack]]:
        buckets, classes = self._buckets, len(self.truth.classes.names)
        truth = buckets.stack(self.truth.boxes, self.folder)
        refuse_crowded_images(truth, detections, self.truth.images.ids)
        jobs = [
            ShardJob(
                cuts(detections, shard), truth.cut(shard), buckets.images_in(shard), classes, self.spec.iou, self.folder
            )
            for shard in even_ranges([truth, *detections], ROWS_PER_SHARD)
        ]
        ranked, hits = [], []
        for matched in self.runner.map(match_shard, jobs):
            ranked.append(matched.ranked)
            hits.append(matched.hits)
            report.add_matches(matched.matches.open())
        return ranked, hits

    def rank(self, ranked: list[Stack], hits: list[Stack], dealt: Dealt) -> Iterator[Ranking]:
        boxes = {name: self.truth.boxes[name] for name in ("class", "image", "areas")}
        truth = Stack(boxes, boxes["class"], len(self.truth.classes.names), self.folder)
        views = Parcel(self.truth.images.views, self.folder)
        grid = score_grid(dealt.least_score, dealt.most_score)
        jobs = [
            RankingJob(cuts(ranked, classes), cuts(hits, classes), truth.cut(classes), views, grid, self.folder)
            for classes in even_ranges([truth, *ranked], ROWS_PER_RANKING)
        ]
        return (ranking.open() for ranking in self.runner.map(rank_classes, jobs))
