"""One model's rows of the result tables."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from evalcore.engine import Engine
from evalcore.metric_names import COCO_METRICS, DETECTION_METRICS
from evalcore.spill import Shelf
from evalcore.tables import BACKGROUND
from evalcore.tasks.detection.arrays import Columns, concatenate
from evalcore.tasks.detection.ranking import Ranking
from evalcore.tasks.detection.rules import AREA_RANGES, RECALL_LEVELS
from evalcore.tasks.detection.shards import NO_CLASS
from evalcore.tasks.detection.truth import Truth

SIZE_OF_FIGURE = {name: name[3:] if name[3:] in AREA_RANGES else "all" for name in COCO_METRICS}
CELLS_PER_BATCH = 30_000


class Report:
    """Collects a model's matches shard by shard, and then makes its tables."""

    def __init__(self, model: str, truth: Truth, matches: Shelf) -> None:
        self._model, self._truth, self._matches = model, truth, matches
        self._first_part = len(matches.parts)
        self._counts: list[pl.DataFrame] = []
        self._names = pl.Series([*truth.classes.names, BACKGROUND])

    def add_matches(self, matches: Columns) -> None:
        rows = pl.DataFrame(matches)
        self._matches.add(rows)
        for view in (np.zeros(rows.height, np.int32), *(v[matches["image"]] for v in self._truth.images.views)):
            cells = rows.select("actual", "predicted").with_columns(view=view)
            self._counts.append(cells.group_by(cells.columns).agg(count=pl.len().cast(pl.Int64)))

    def tables(self, engine: Engine, rankings: Sequence[Ranking]) -> Iterator[tuple[str, pl.LazyFrame]]:
        confusion = pl.concat(self._counts).group_by("view", "actual", "predicted").sum()
        yield "confusion", self._named(_confusion(confusion, len(self._names)), "actual", "predicted")
        figures = pl.DataFrame(concatenate([ranking.figures for ranking in rankings]), nan_to_null=True)
        for part in self._metrics(engine, confusion, figures).parts:
            yield "metrics", self._named(part, "class")

        curves = pl.DataFrame(concatenate([ranking.curves for ranking in rankings]))
        engine.register(curves=curves)
        yield "operating_points", self._overall(engine.query("detection/best_cut_offs").lazy(), "class")
        yield "curves", self._overall(engine.query("detection/curves").lazy(), "class")
        if classes := figures.filter(view=0)["ap_50"].count():
            precision = np.sum([ranking.precision_sums for ranking in rankings], axis=0) / classes
            macro = pl.LazyFrame({"tpr": RECALL_LEVELS, "precision": precision})
            yield "curves", self._overall(macro.with_columns(average=pl.lit("macro")))
        for part in self._matches.parts[self._first_part :]:
            yield "matches", self._overall(self._described(part), "actual", "predicted")

    def _metrics(self, engine: Engine, confusion: pl.DataFrame, figures: pl.DataFrame) -> Shelf:
        classes = pl.DataFrame({"name": self._truth.classes.names}).with_row_index("class")
        engine.register(
            classes=classes.cast({"class": pl.Int32}),
            figure_sizes=pl.DataFrame({"metric": COCO_METRICS, "size": SIZE_OF_FIGURE.values()}),
        )
        metrics, views, step = Shelf(), self._truth.views.height, max(1, CELLS_PER_BATCH // classes.height)
        for start in range(0, views, step):
            in_batch = pl.col("view").is_between(start, start + step - 1)
            engine.register(
                views=pl.select(view=pl.int_range(start, min(start + step, views), dtype=pl.Int32)),
                confusion=confusion.filter(in_batch),
                figures=_one_row_a_figure(figures.filter(in_batch)),
            )
            engine.create("detection/class_metrics", why_areas_are_unknown=self._truth.why_areas_are_unknown)
            order = ["view", pl.col("metric").cast(pl.Enum(DETECTION_METRICS)), "class", "average"]
            metrics.add(engine.query("detection/metrics").sort(order, nulls_last=True))
        return metrics

    def _described(self, matches: pl.LazyFrame) -> pl.LazyFrame:
        actual, predicted = pl.col("actual"), pl.col("predicted")
        outcome = (
            pl.when(actual == NO_CLASS).then(pl.lit("false_positive"))
            .when(predicted == NO_CLASS).then(pl.lit("missed"))
            .when(actual == predicted).then(pl.lit("correct"))
            .otherwise(pl.lit("confused"))
        )  # fmt: skip
        return matches.fill_nan(None).with_columns(image=_looked_up(self._truth.images.ids, "image"), outcome=outcome)

    def _overall(self, rows: pl.LazyFrame, *class_columns: str) -> pl.LazyFrame:
        return self._named(rows.with_columns(view=0), *class_columns)

    def _named(self, rows: pl.LazyFrame, *class_columns: str) -> pl.LazyFrame:
        """Names for the numbers of views and classes. `NO_CLASS`, being -1, picks the background."""
        return rows.with_columns(
            *(_looked_up(self._names, column).alias(column) for column in class_columns),
            *(_looked_up(names, "view") for names in self._truth.views),
            model=pl.lit(self._model),
        )


def _looked_up(names: pl.Series, column: str) -> pl.Expr:
    return pl.col(column).map_batches(names.gather, names.dtype, is_elementwise=True).alias(names.name)


def _confusion(counts: pl.DataFrame, labels: int) -> pl.LazyFrame:
    background_last = (pl.col(side) % labels for side in ("actual", "predicted"))
    return counts.sort("view", *background_last).with_columns(weight="count").lazy()


def _one_row_a_figure(figures: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(
        figures.lazy().select("view", "class", metric=pl.lit(name), value=name, support=f"{size}_boxes")
        for name, size in SIZE_OF_FIGURE.items()
    ).collect()
