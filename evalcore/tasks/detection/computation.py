"""From the matched shards to the result tables of some views."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, even_slices
from evalcore.aggregate.runner import ThreadRunner, worker_count
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.task import TableParts, Workspace
from evalcore.aggregate.units import bucket_of, id_hashes
from evalcore.aggregate.views import NUMBERS_PER_KEY, WHOLE_INPUT, Views
from evalcore.spec import DetectionSpec
from evalcore.tables import BACKGROUND
from evalcore.tasks.detection.image_order import ImageOrder
from evalcore.tasks.detection.reading.truth import Truth
from evalcore.tasks.detection.rules import Rules
from evalcore.tasks.detection.scoring.error_costs import CostJob, cost_errors
from evalcore.tasks.detection.scoring.ranking import RankingJob, ViewSet, rank_classes
from evalcore.tasks.detection.scoring.tallies import Matched
from evalcore.tasks.detection.tables import (
    allowing_for_interpolation,
    confusion_of,
    curve_tables,
    described,
    looked_up,
    metrics_of,
    thin_classes,
    with_macro_costs,
)
from evalcore.tasks.intervals import Resampling

VIEW_SETS_PER_JOB = 8
RESAMPLING_ALLOWANCE = 5
"""A detector's replicates need no ranking of their own."""


class Evaluation(NamedTuple):
    """What is the same for all views."""

    spec: DetectionSpec
    truth: Truth
    order: ImageOrder
    rules: Rules
    grids: Sequence[Array]
    """For each model, the thresholds of its curves."""
    is_resampled: bool


class Computation:
    def __init__(
        self, evaluation: Evaluation, shards: dict[int, dict[str, Shuffled]], views: Views, workspace: Workspace
    ) -> None:
        """`shards` has the tables of each, by its first image and in that order."""
        self._spec, self._truth, self._order, self._rules, self._grids, is_resampled = evaluation
        self._shards, self._views, self._workspace = shards, views, workspace
        self._class_count, self._models = len(self._truth.classes.names), range(len(self._spec.model_names))
        # The results outlive the run, and with it the workspace's scratch files.
        self._results = Scratch(workspace.sizes.scratch_bytes_in_memory)
        self._resampling = Resampling(
            self._spec,
            views,
            self._class_count,
            len(self._models),
            is_wanted=is_resampled,
            allowance=RESAMPLING_ALLOWANCE,
        )
        slices = views.slices.numbers_of(self._truth.slices.names)
        by_slicing = [slices[places[self._order.numbers]] for places in self._truth.slices.places]
        self._slices_of_images = [np.full(len(self._order.numbers), WHOLE_INPUT), *by_slicing]
        self._periods_of_images = views.period_numbers(self._order.periods)

    def tables(self) -> TableParts:
        resampling, confusion, figures = self._resampling, [], []
        if len(resampling.views):
            images = np.arange(len(self._order.numbers))
            resampling.require_filled_buckets(self._counts_by_view(pl.DataFrame({"image": images})), "images")
        for model in self._models:
            counts = []
            for first_image, tables in self._shards.items():
                matches = pl.DataFrame(tables[f"matches of {model}"].read_range(slice(0, 1)))
                matches = matches.with_columns(pl.col("image") + first_image)
                counts.append(matches.select("image", "actual", "predicted"))
                if self._views.is_all_time:
                    yield "matches", self._matches(matches, model)
            moving = self._counts_by_view(pl.concat(counts))
            totals = confusion_of(moving, self._class_count)
            yield "confusion", self._named(totals.lazy(), model)
            replicates = [resampling.replicate_sums(totals, moving)] if len(resampling.views) else []
            confusion.append(resampling.with_replicates(totals, replicates))

            rankings = list(self._workspace.runner.map(rank_classes, self._ranking_jobs(model)))
            own = pl.concat(part.read() for ranking in rankings for part in ranking.figures)
            replicates = [part.read() for ranking in rankings for part in ranking.replicates]
            figures.append(resampling.with_replicates(own, replicates))
            if self._views.is_all_time:
                curves = [curve for ranking in rankings for curve in ranking.curves]
                for table, points in curve_tables(curves, own.filter(view=WHOLE_INPUT)["ap_50"].count()):
                    yield table, self._named(points.lazy().with_columns(view=WHOLE_INPUT), model)
        yield from self._metrics_and_comparisons(confusion, figures)

    def error_causes(self) -> TableParts:
        for model in self._models:
            outcomes = [tables[f"outcomes of {model}"] for tables in self._shards.values()]
            jobs = [CostJob(outcomes, classes) for classes in self._class_ranges(outcomes)]
            costs = with_macro_costs(pl.concat(self._workspace.runner.map(cost_errors, jobs)))
            yield "error_causes", self._named(costs.lazy().with_columns(view=WHOLE_INPUT), model)

    @cached_property
    def _buckets(self) -> Array:
        """Of each image."""
        spec, numbers = self._spec, self._order.numbers
        if spec.unit:
            attributes = self._truth.attributes.sort("number")
            units = attributes["unit"].gather(np.searchsorted(attributes["number"].to_numpy(), numbers))
        else:
            units = self._truth.images.ids.gather(numbers)
        return bucket_of(id_hashes(units, spec.timezone, self._truth.input))

    def _counts_by_view(self, rows: pl.DataFrame) -> pl.DataFrame:
        """These rows, which have an `image`, counted by their other columns and, if there are any, by bucket."""
        images, rows = rows["image"].to_numpy(), rows.drop("image")
        keys = {"number": self._periods_of_images.take(images)}
        keys |= {"bucket": self._buckets.take(images)} if len(self._resampling.views) else {}
        keyed = (pl.DataFrame(keys | {"slice": slices.take(images)}).hstack(rows) for slices in self._slices_of_images)
        return self._views.sums_by_view(
            pl.concat(own.group_by(pl.all()).agg(count=pl.len().cast(pl.Int64)) for own in keyed)
        )

    def _matches(self, matches: pl.DataFrame, model: int) -> pl.LazyFrame:
        numbered = matches.with_columns(image=self._order.numbers.take(matches["image"].to_numpy()))
        rows = described(self._results.put_frame(numbered).lazy(), self._truth)
        return self._named(rows.with_columns(view=WHOLE_INPUT), model)

    @cached_property
    def _view_sets(self) -> list[ViewSet]:
        scratch, found = self._workspace.scratch, list[ViewSet]()
        for slices in self._slices_of_images:
            cells, cell_of_image = np.unique(slices * NUMBERS_PER_KEY + self._periods_of_images, return_inverse=True)
            stored = scratch.put(cell_of_image.astype(np.int32))
            for views in self._views.disjoint_sets(*np.divmod(cells, NUMBERS_PER_KEY)):
                is_resampled = bool(np.isin(views, self._resampling.views).any())
                if views.max() >= 0:
                    found.append(
                        ViewSet(stored, scratch.put(views), is_resampled, self._views.is_all_time and not found)
                    )
        return found

    @cached_property
    def _truth_by_class(self) -> Shuffled:
        boxes = {name: self._truth.boxes[name] for name in ("class", "image", "areas")}
        boxes["image"] = self._order.place_of_number.take(boxes["image"])
        return Shuffled.store(boxes["class"], self._class_count, boxes, self._workspace.scratch)

    def _class_ranges(self, parts: Sequence[Shuffled]) -> list[slice]:
        return even_slices(np.sum([part.sizes() for part in parts], axis=0), self._workspace.sizes.boxes_per_ranking)

    def _ranking_jobs(self, model: int) -> list[RankingJob]:
        _, scratch, sizes, *_ = self._workspace
        shards = [
            Matched(own[f"ranked of {model}"], own[f"hits of {model}"], first) for first, own in self._shards.items()
        ]
        numbers = scratch.put(self._order.numbers) if self._spec.time else None
        buckets = scratch.put(self._buckets) if len(self._resampling.views) else None
        truth, grid = self._truth_by_class, self._grids[model]
        return [
            RankingJob(shards, truth, classes, sets, numbers, buckets, grid, self._rules, sizes.boxes_per_sort, scratch)
            for classes in self._class_ranges([truth, *(shard.ranked for shard in shards)])
            for sets in batched(self._view_sets, VIEW_SETS_PER_JOB, strict=False)
        ]

    def _metrics_and_comparisons(self, confusion: list[pl.DataFrame], figures: list[pl.DataFrame]) -> TableParts:
        spec, resampling, metrics = self._spec, self._resampling, self._spec.metrics
        thin = thin_classes(figures[0].filter(pl.col("view").is_in(resampling.views)), metrics)

        def of_views(views: Array) -> Iterator[tuple[str, pl.DataFrame]]:
            parts = (metrics_of(views, *own, metrics, self._truth) for own in zip(confusion, figures, strict=True))
            numbers, replicates = resampling.split(
                pl.concat(own.with_columns(model=n) for n, own in enumerate(parts)), thin
            )
            judged = resampling.with_intervals(numbers, replicates, {own.name: own.limits for own in metrics})
            yield "metrics", allowing_for_interpolation(judged, replicates)
            if spec.baseline:
                yield "comparisons", resampling.comparisons(numbers, replicates, spec.model_names.index(spec.baseline))

        def stored(views: Array) -> list[tuple[str, pl.LazyFrame]]:
            return [(table, self._results.put_frame(rows).lazy()) for table, rows in of_views(views)]

        steps = resampling.steps(self._workspace.sizes.series_per_query // (self._class_count * len(self._models)))
        for tables in ThreadRunner(worker_count(spec)).map(stored, steps):
            yield from (
                (table, self._named(rows).with_columns(baseline=pl.lit(spec.baseline))) for table, rows in tables
            )

    def _named(self, rows: pl.LazyFrame, model: int | None = None) -> pl.LazyFrame:
        """Names for the numbers of models and classes. `NO_CLASS`, being -1, picks the background."""
        rows = rows if model is None else rows.with_columns(model=model)
        classes = pl.Series([*self._truth.classes.names, BACKGROUND])
        columns = {"class", "actual", "predicted"}.intersection(rows.collect_schema())
        return rows.with_columns(
            *(looked_up(classes, own) for own in columns), looked_up(pl.Series(self._spec.model_names), "model")
        )
