"""One model's rows of the result tables, from its matches and its rankings."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.scratch import StoredFrame
from evalcore.engine import shared_engine
from evalcore.metrics import Metric, Needs, names_of
from evalcore.metrics.comparisons import KEYS
from evalcore.tasks.detection.reading.truth import Truth
from evalcore.tasks.detection.rules import AREA_RANGES, RECALL_LEVELS
from evalcore.tasks.detection.scoring.causes import Cause
from evalcore.tasks.detection.scoring.shards import NO_CLASS
from evalcore.tasks.intervals import MIN_BUCKETS_A_CLASS

CAUSES = pl.Series([*(cause.name.lower() for cause in Cause), None])
"""`NO_CAUSE`, being -1, picks the null."""


def described(matches: pl.LazyFrame, truth: Truth) -> pl.LazyFrame:
    actual, predicted = pl.col("actual"), pl.col("predicted")
    outcome = (
        pl.when(actual == NO_CLASS).then(pl.lit("false_positive"))
        .when(predicted == NO_CLASS).then(pl.lit("missed"))
        .when(actual == predicted).then(pl.lit("correct"))
        .otherwise(pl.lit("confused"))
    )  # fmt: skip
    pictures = [] if truth.pictures is None else [looked_up(truth.pictures, "image").alias("picture")]
    names = looked_up(truth.images.ids, "image"), looked_up(CAUSES, "cause"), *pictures
    return matches.fill_nan(None).with_columns(*names, outcome=outcome)


def looked_up(names: pl.Series, column: str) -> pl.Expr:
    return pl.col(column).map_batches(names.gather, names.dtype, is_elementwise=True)


def confusion_of(counts: pl.DataFrame, class_count: int) -> pl.DataFrame:
    background_last = (pl.col(side) % (class_count + 1) for side in ("actual", "predicted"))
    return counts.group_by("view", "actual", "predicted").agg(pl.sum("count", "weight")).sort("view", *background_last)


def metrics_of(
    views: Array, confusion: pl.DataFrame, figures: pl.DataFrame, metrics: Sequence[Metric], truth: Truth
) -> pl.DataFrame:
    is_wanted, sizes = pl.col("view").is_in(views), _sizes_of(names_of(metrics, Needs.BOXES))
    with shared_engine() as engine:
        engine.register(
            views=pl.DataFrame({"view": views}),
            classes=pl.DataFrame({"name": truth.classes.names}).with_row_index("class").cast({"class": pl.Int32}),
            confusion=confusion.filter(is_wanted),
            figures=_one_row_a_figure(figures.filter(is_wanted), sizes),
            figure_sizes=pl.DataFrame({"metric": sizes.keys(), "size": sizes.values()}),
        )
        engine.register(counts=engine.query("detection/class_counts"))
        # The boxes of an image are not independent, so Wilson's intervals do not apply.
        engine.register(rates=engine.query("metrics/counts", z=None))
        by_class = engine.query("detection/class_metrics", why_areas_are_unknown=truth.why_areas_are_unknown)
        engine.register(class_metrics=by_class)
        engine.register(averages=engine.query("metrics/averages"))
        return engine.query("detection/metrics").cast({"metric": pl.Enum(names_of(metrics))})


def thin_classes(figures: pl.DataFrame, metrics: Sequence[Metric]) -> pl.DataFrame:
    """For each metric of each class that has true boxes of its size, whether those lie in too few buckets."""
    parts = (
        figures.lazy()
        .filter(pl.col(f"{size}_boxes") > 0)
        .select("view", "class", metric=pl.lit(name), is_thin=pl.col(f"{size}_buckets") < MIN_BUCKETS_A_CLASS)
        for name, size in _sizes_of(names_of(metrics)).items()
    )
    return pl.concat(parts).collect().cast({"metric": pl.Enum(names_of(metrics))})


def allowing_for_interpolation(numbers: pl.DataFrame, replicates: pl.DataFrame) -> pl.DataFrame:
    """Interpolation raises a sample's AP. Replicates go without, so each interval reaches down by what it added."""
    plain = replicates.filter(replicate=0).select("model", *KEYS, plain="value")
    added = (pl.col("value") - pl.col("plain")).clip(0).fill_null(0)
    joined = numbers.join(plain, ["model", *KEYS], "left", nulls_equal=True, maintain_order="left")
    return joined.with_columns((pl.col("ci_low") - added).clip(0)).drop("plain")


def curve_tables(
    curves: Sequence[tuple[StoredFrame, Array]], classes_with_boxes: int
) -> list[tuple[str, pl.DataFrame]]:
    """The curves and their best points, which are for the whole input only."""
    with shared_engine() as engine:
        engine.register(curves=pl.concat(points.read() for points, _ in curves))
        tables = [
            ("operating_points", engine.query("detection/best_cut_offs")),
            ("curves", engine.query("detection/curves")),
        ]
    if classes_with_boxes:
        precision = np.sum([sums for _, sums in curves], axis=0) / classes_with_boxes
        tables.append(("curves", pl.DataFrame({"tpr": RECALL_LEVELS, "precision": precision, "average": "macro"})))
    return tables


def with_macro_costs(costs: pl.DataFrame) -> pl.DataFrame:
    """The mean is over the classes that have true boxes, as mAP's is."""
    means = costs.group_by("cause", maintain_order=True).agg(
        pl.sum("count"), pl.mean("ap_50_lost"), average=pl.lit("macro")
    )
    return pl.concat([means, costs], how="diagonal")


def _sizes_of(metrics: Sequence[str]) -> dict[str, str]:
    """The area range that each is about."""
    return {name: name[3:] if name[3:] in AREA_RANGES else "all" for name in metrics}


def _one_row_a_figure(figures: pl.DataFrame, sizes: dict[str, str]) -> pl.DataFrame:
    return pl.concat(
        figures.lazy().select("view", "class", metric=pl.lit(name), value=name, support=f"{size}_boxes")
        for name, size in sizes.items()
    ).collect()
