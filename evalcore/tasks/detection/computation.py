"""From the shuffled detections to the result tables.

detections by image -> matches, shard by shard -> rankings, class by class -> tables

The first two arrows are sets of independent jobs.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import even_slices
from evalcore.aggregate.runner import ThreadRunner, worker_count
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.task import Workspace
from evalcore.aggregate.views import Views
from evalcore.metrics.comparisons import compare
from evalcore.spec import DetectionSpec
from evalcore.tables import BACKGROUND
from evalcore.tasks.detection.aggregation import ImageBuckets
from evalcore.tasks.detection.reading.truth import Truth
from evalcore.tasks.detection.scoring.curves import score_grid
from evalcore.tasks.detection.scoring.ranking import Ranking, RankingJob, rank_classes
from evalcore.tasks.detection.scoring.shards import Matched, ShardJob, match_shard, refuse_crowded_images
from evalcore.tasks.detection.tables import confusion_of, curve_tables, described, looked_up, metrics_of


class Computation:
    def __init__(
        self, spec: DetectionSpec, truth: Truth, buckets: ImageBuckets, views: Views, workspace: Workspace
    ) -> None:
        self._spec, self._truth, self._buckets, self._views, self._workspace = spec, truth, buckets, views, workspace
        self._class_count = len(truth.classes.names)
        # The results outlive the run, and with it the workspace's scratch files.
        self._results = Scratch(workspace.sizes.scratch_bytes_in_memory)

        view_of_slice = np.searchsorted(views.slice, views.slices.numbers_of(truth.slices.names)).astype(np.int32)
        self._views_of_images = [view_of_slice[places] for places in truth.slices.places]
        self._stored_views = list(map(workspace.scratch.put, self._views_of_images))
        self._truth_by_image = buckets.shuffle(truth.boxes, workspace.scratch)
        boxes = {name: truth.boxes[name] for name in ("class", "image", "areas")}
        self._truth_by_class = Shuffled.store(boxes["class"], self._class_count, boxes, workspace.scratch)

    def tables(self) -> Iterator[tuple[str, pl.LazyFrame]]:
        metrics: dict[str, list[StoredFrame]] = {}
        for model in self._spec.model_names:
            ranked, hits = [], []
            counts: list[pl.DataFrame] = []
            for shard in self._match(model):
                ranked.append(shard.ranked)
                hits.append(shard.hits)
                matches = pl.DataFrame({name: column.read() for name, column in shard.matches.items()})
                counts += self._count(matches)
                rows = described(self._results.put_frame(matches).lazy(), self._truth.images.ids)
                yield "matches", self._named(rows.with_columns(view=0), model)
            confusion = confusion_of(counts, self._class_count)
            yield "confusion", self._named(confusion.lazy(), model)

            rankings = self._rank(model, ranked, hits)
            figures = pl.concat(ranking.figures.read() for ranking in rankings)
            metrics[model] = self._metrics(confusion, figures)
            yield from (("metrics", self._named(part.lazy(), model)) for part in metrics[model])
            for table, points in curve_tables(rankings, figures.filter(view=0)["ap_50"].count()):
                yield table, self._named(points.lazy().with_columns(view=0), model)
        if self._spec.baseline:
            yield from self._comparisons(metrics, self._spec.baseline)

    def _match(self, model: str) -> Iterator[Matched]:
        runner, scratch, sizes, *_ = self._workspace
        truth = self._truth_by_image
        detections = [state.shuffled[model] for state in self._views.cells.states if model in state.shuffled]
        refuse_crowded_images(truth, detections, self._truth.images.ids)
        jobs = [
            ShardJob(
                detections,
                truth,
                buckets,
                self._buckets.images_in(buckets),
                self._class_count,
                self._spec.iou,
                sizes.box_pairs_per_step,
                scratch,
            )
            for buckets in _key_ranges(truth, detections, sizes.boxes_per_shard)
        ]
        return runner.map(match_shard, jobs)

    def _rank(self, model: str, ranked: list[Shuffled], hits: list[Shuffled]) -> list[Ranking]:
        runner, scratch, sizes, *_ = self._workspace
        scores = self._views.cells.notes("ranges").filter(model=model)
        grid, truth = score_grid(*scores.select(pl.min("low"), pl.max("high")).row(0)), self._truth_by_class
        jobs = [
            RankingJob(ranked, hits, truth, classes, self._stored_views, grid, sizes.boxes_per_sort, scratch)
            for classes in _key_ranges(truth, ranked, sizes.boxes_per_ranking)
        ]
        return list(runner.map(rank_classes, jobs))

    def _count(self, matches: pl.DataFrame) -> Iterator[pl.DataFrame]:
        images = matches["image"].to_numpy()
        for view in (np.zeros(len(images), np.int32), *(views[images] for views in self._views_of_images)):
            pairs = matches.select("actual", "predicted").with_columns(view=view)
            yield pairs.group_by(pairs.columns).agg(count=pl.len().cast(pl.Int64))

    def _metrics(self, confusion: pl.DataFrame, figures: pl.DataFrame) -> list[StoredFrame]:
        """In parts, each for the same views whatever the model."""
        views, step = range(len(self._views)), max(1, self._workspace.sizes.series_per_query // self._class_count)

        def part(first: int) -> StoredFrame:
            return self._results.put_frame(metrics_of(views[first : first + step], confusion, figures, self._truth))

        return list(ThreadRunner(worker_count(self._spec)).map(part, views[::step]))

    def _comparisons(self, metrics: dict[str, list[StoredFrame]], baseline: str) -> Iterator[tuple[str, pl.LazyFrame]]:
        for model in (model for model in metrics if model != baseline):
            for parts in zip(metrics[baseline], metrics[model], strict=True):
                both = pl.concat(part.read().with_columns(model=number) for number, part in enumerate(parts))
                rows = self._results.put_frame(compare(both, baseline=0)).lazy()
                yield "comparisons", self._named(rows, model).with_columns(baseline=pl.lit(baseline))

    def _named(self, rows: pl.LazyFrame, model: str) -> pl.LazyFrame:
        """Names for the numbers of classes. `NO_CLASS`, being -1, picks the background."""
        names = pl.Series([*self._truth.classes.names, BACKGROUND])
        columns = {"class", "actual", "predicted"}.intersection(rows.collect_schema())
        return rows.with_columns(*(looked_up(names, column) for column in columns), model=pl.lit(model))


def _key_ranges(truth: Shuffled, detections: Sequence[Shuffled], max_boxes: int) -> list[slice]:
    return even_slices(sum((part.sizes() for part in detections), truth.sizes()), max_boxes)
