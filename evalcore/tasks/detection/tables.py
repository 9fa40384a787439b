"""One model's rows of the result tables, from its matches and its rankings."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evalcore.engine import shared_engine
from evalcore.metrics import DETECTION_METRICS, Needs, names_of
from evalcore.tasks.detection.reading.truth import Truth
from evalcore.tasks.detection.rules import AREA_RANGES, RECALL_LEVELS
from evalcore.tasks.detection.scoring.ranking import Ranking
from evalcore.tasks.detection.scoring.shards import NO_CLASS

METRIC = pl.Enum(names_of(DETECTION_METRICS))
SIZE_OF_FIGURE = {
    name: name[3:] if name[3:] in AREA_RANGES else "all" for name in names_of(DETECTION_METRICS, Needs.BOXES)
}


def described(matches: pl.LazyFrame, image_ids: pl.Series) -> pl.LazyFrame:
    actual, predicted = pl.col("actual"), pl.col("predicted")
    outcome = (
        pl.when(actual == NO_CLASS).then(pl.lit("false_positive"))
        .when(predicted == NO_CLASS).then(pl.lit("missed"))
        .when(actual == predicted).then(pl.lit("correct"))
        .otherwise(pl.lit("confused"))
    )  # fmt: skip
    return matches.fill_nan(None).with_columns(looked_up(image_ids, "image"), outcome=outcome)


def looked_up(names: pl.Series, column: str) -> pl.Expr:
    return pl.col(column).map_batches(names.gather, names.dtype, is_elementwise=True)


def confusion_of(counts: Sequence[pl.DataFrame], class_count: int) -> pl.DataFrame:
    background_last = (pl.col(side) % (class_count + 1) for side in ("actual", "predicted"))
    summed = pl.concat(counts).group_by("view", "actual", "predicted").sum()
    return summed.sort("view", *background_last).with_columns(weight="count")


def metrics_of(views: range, confusion: pl.DataFrame, figures: pl.DataFrame, truth: Truth) -> pl.DataFrame:
    is_wanted = pl.col("view").is_between(views.start, views.stop, closed="left")
    with shared_engine() as engine:
        engine.register(
            views=pl.select(view=pl.int_range(views.start, views.stop, dtype=pl.Int32)),
            classes=pl.DataFrame({"name": truth.classes.names}).with_row_index("class").cast({"class": pl.Int32}),
            confusion=confusion.filter(is_wanted),
            figures=_one_row_a_figure(figures.filter(is_wanted)),
            figure_sizes=pl.DataFrame({"metric": SIZE_OF_FIGURE.keys(), "size": SIZE_OF_FIGURE.values()}),
        )
        engine.register(counts=engine.query("detection/class_counts"))
        # The boxes of an image are not independent, so there are no intervals.
        engine.register(rates=engine.query("metrics/counts", z=None))
        by_class = engine.query("detection/class_metrics", why_areas_are_unknown=truth.why_areas_are_unknown)
        engine.register(class_metrics=by_class)
        engine.register(averages=engine.query("metrics/averages"))
        metrics = engine.query("detection/metrics")
    return metrics.cast({"metric": METRIC}).sort("view", "metric", "class", "average", nulls_last=True)


def curve_tables(rankings: Sequence[Ranking], classes_with_boxes: int) -> list[tuple[str, pl.DataFrame]]:
    """The curves and their best points, which are for the whole input only."""
    with shared_engine() as engine:
        engine.register(curves=pl.concat(ranking.curves.read() for ranking in rankings))
        tables = [
            ("operating_points", engine.query("detection/best_cut_offs")),
            ("curves", engine.query("detection/curves")),
        ]
    if classes_with_boxes:
        precision = np.sum([ranking.precision_sums for ranking in rankings], axis=0) / classes_with_boxes
        tables.append(("curves", pl.DataFrame({"tpr": RECALL_LEVELS, "precision": precision, "average": "macro"})))
    return tables


def _one_row_a_figure(figures: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(
        figures.lazy().select("view", "class", metric=pl.lit(name), value=name, support=f"{size}_boxes")
        for name, size in SIZE_OF_FIGURE.items()
    ).collect()
