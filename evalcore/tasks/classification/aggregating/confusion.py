"""Counting what each model predicts in each cell."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, count_keys, sum_by
from evalcore.aggregate.cells import number_values
from evalcore.aggregate.slices import refuse_too_many
from evalcore.aggregate.state import SUMS
from evalcore.labels import MAX_CLASSES, class_position, label_text
from evalcore.tasks.classification.aggregating.bins import cuts_reached
from evalcore.tasks.classification.reading.classes import ABOVE, BELOW
from evalcore.tasks.classification.reading.label_sets import members_of
from evalcore.tasks.classification.reading.plan import ModelPlan, Plan

DEFAULT_THRESHOLD = 0.5
MAX_SUM_ERROR = 0.05
WHOLE_SET = 1 << 15
"""In place of a class, and after all: a row's whole set of classes."""


class Predictions(NamedTuple):
    choices: Array
    """For each row, a position in `labels`."""
    labels: pl.Series


def predict(model: ModelPlan, plan: Plan, rows: pl.DataFrame, scores: Array) -> Predictions:
    if model.prediction:
        return logged_predictions(model.prediction, plan, rows)
    if model.predicts_by_threshold:
        # NumPy compares with a Python float in the array's own type, as a user's SQL does.
        with np.errstate(over="ignore"):
            return Predictions((scores[0] >= threshold_of(model)).view(np.uint8), scored_labels(model, plan))
    # The earliest of the highest scores. `argmax` is slow along this axis.
    countdown = np.arange(len(scores), 0, -1, dtype=np.uint16)[:, None]
    top = len(scores) - ((scores == scores.max(axis=0)) * countdown).max(axis=0)
    return Predictions(top, scored_labels(model, plan))


def logged_predictions(column: str, plan: Plan, rows: pl.DataFrame) -> Predictions:
    choices, values = number_values(rows[column])
    if len(values) > MAX_CLASSES:
        refuse_too_many(rows[column], plan.columns[column].name, "classes", MAX_CLASSES)
    return Predictions(choices, label_text(values))


def scored_labels(model: ModelPlan, plan: Plan) -> pl.Series:
    """What its scores choose among."""
    return pl.Series([BELOW, ABOVE] if model.predicts_by_threshold else plan.scored_classes)


def threshold_of(model: ModelPlan) -> float:
    return DEFAULT_THRESHOLD if model.threshold is None else model.threshold


def sum_tolerance(classes: int) -> float:
    """How far from 1 a row's scores may add up to, if each is rounded to two decimals."""
    return min(0.005 * (classes + 1), MAX_SUM_ERROR)


def by_bucket(table: str) -> str:
    """The name of the same table of counts with the further key `bucket`."""
    return f"{table} by bucket"


class CellCounter:
    """Makes a state's tables of counts. A Polars group-by would take ten times as long for each row."""

    def __init__(
        self, cell_of_row: Array, cell_rows: Array, weights: Columns, resampled: Columns | None = None
    ) -> None:
        """`weights` are those of `SUMS` that the rows have. `resampled` may have their `bucket` and their `spread`."""
        self._cell, self._cell_rows, self._weights, self._resampled = cell_of_row, cell_rows, weights, resampled or {}

    def tables(
        self, plan: Plan, rows: pl.DataFrame, scores: dict[int, Array], labels: pl.Series
    ) -> dict[str, pl.DataFrame]:
        """All that the plan's models need. `scores` has a matrix for each that has any. `labels` are the cells'."""
        if plan.label_columns:
            counts = self.of_label_sets(scores, labels, plan)
        else:
            predictions = [predict(own, plan, rows, scores.get(n, np.empty(0))) for n, own in enumerate(plan.models)]
            counts = self.of_predictions(predictions, plan.baseline)
        if plan.top_ks and scores:
            counts |= self.top_k(scores, labels, plan)
        if scores and (thresholds := plan.models[0].other_thresholds):
            counts["at_thresholds"] = self.at_thresholds(scores, sorted(set(thresholds)))
        if plan.scored_classes and not plan.label_columns:
            counts["unnormalized"] = self.unnormalized(scores)
        return counts

    def of_predictions(self, predictions: Sequence[Predictions], baseline: int | None) -> dict[str, pl.DataFrame]:
        counts = {"confusion": self.confusion(predictions, self._count_choices)} if predictions else {}
        if predictions and self._resampled:
            counts[by_bucket("confusion")] = self.confusion(
                predictions, lambda own: self._count_by_bucket(predicted=own.choices)
            )
        return counts if baseline is None else counts | {"pairs": self.pairs(predictions, baseline)}

    def confusion(self, predictions: Sequence[Predictions], count: Callable[[Predictions], Columns]) -> pl.DataFrame:
        """By `model` and `predicted` label."""
        return pl.concat(
            _table(count(own), model).with_columns(predicted=pl.lit(own.labels).gather("predicted"))
            for model, own in enumerate(predictions)
        )

    def top_k(self, scores: dict[int, Array], labels: pl.Series, plan: Plan) -> dict[str, pl.DataFrame]:
        """By `model`, and how many k's have `missed` the true class. As in scikit-learn, a later class wins a tie."""
        places = {label: class_position(label, plan.scored_classes) for label in labels.drop_nulls().unique()}
        own_column = (
            labels.replace_strict(places, default=None, return_dtype=pl.Int32).fill_null(0).to_numpy().take(self._cell)
        )
        missed = {}
        for model, matrix in scores.items():
            own = np.take_along_axis(matrix, own_column[None, :], axis=0)
            is_later = np.arange(len(matrix))[:, None] > own_column
            missed[model] = np.searchsorted(
                plan.top_ks, ((matrix > own) | ((matrix == own) & is_later)).sum(axis=0), "right"
            )
        return self._whole_and_by_bucket("top_k", [(model, {"missed": own}) for model, own in missed.items()])

    def of_label_sets(self, scores: dict[int, Array], labels: pl.Series, plan: Plan) -> dict[str, pl.DataFrame]:
        """By `model` and `class`, whether it `is_actual` and is `predicted`. `WHOLE_SET` is, if all are right."""
        truth, keys = members_of(labels, len(plan.scored_classes)).T.take(self._cell, axis=1), []
        for model, matrix in scores.items():
            with np.errstate(over="ignore"):
                flagged = matrix >= threshold_of(plan.models[model])
            pairs = [
                *enumerate(zip(truth, flagged, strict=True)),
                (WHOLE_SET, (np.ones(1, np.bool_), (truth == flagged).all(axis=0))),
            ]
            keys += [
                (
                    model,
                    {
                        "class": np.array([number]),
                        "is_actual": actual.view(np.uint8),
                        "predicted": predicted.view(np.uint8),
                    },
                )
                for number, (actual, predicted) in pairs
            ]
        return self._whole_and_by_bucket("confusion", keys)

    def _whole_and_by_bucket(self, table: str, keys: Sequence[tuple[int, Columns]]) -> dict[str, pl.DataFrame]:
        """A table of counts by each model's keys and, if the rows have buckets, the same by bucket."""
        counters = {table: self._count} | ({by_bucket(table): self._count_by_bucket} if self._resampled else {})
        return (
            {name: pl.concat(_table(count(**own), model) for model, own in keys) for name, count in counters.items()}
            if keys
            else {}
        )

    def pairs(self, predictions: Sequence[Predictions], baseline: int) -> pl.DataFrame:
        """By `model`, its `predicted` label, and the `baseline`'s on the same row."""
        theirs = predictions[baseline]
        return pl.concat(
            _table(self._count(predicted=own.choices, baseline=theirs.choices), model).with_columns(
                predicted=pl.lit(own.labels).gather("predicted"), baseline=pl.lit(theirs.labels).gather("baseline")
            )
            for model, own in enumerate(predictions)
            if model != baseline
        )

    def at_thresholds(self, scores: dict[int, Array], thresholds: Sequence[float]) -> pl.DataFrame:
        """By `model`, score `column`, and how many of the sorted thresholds are `reached` in the scores' own type."""
        tables = []
        for model, matrix in scores.items():
            with np.errstate(over="ignore"):
                cuts = np.array(thresholds).astype(matrix.dtype).tolist()
            for column, line in enumerate(matrix):
                counts = _table(self._count(reached=cuts_reached(line, cuts)), model)
                tables.append(counts.with_columns(column=pl.lit(column, pl.Int32)))
        return pl.concat(tables)

    def unnormalized(self, scores: dict[int, Array]) -> pl.DataFrame:
        """By `model`, the rows whose scores do not sum to 1."""
        tables = []
        for model, matrix in scores.items():
            with np.errstate(over="ignore", invalid="ignore"):
                is_off = np.abs(matrix.sum(axis=0) - 1) > sum_tolerance(len(matrix))
            tables.append(self._rows_where(is_off, model))
        return pl.concat(tables)

    def by_model(self, is_wanted: dict[int, Array]) -> pl.DataFrame:
        """By `model`, the rows that its own mask chooses."""
        return pl.concat(self._rows_where(own, model) for model, own in is_wanted.items())

    def _rows_where(self, is_wanted: Array, model: int) -> pl.DataFrame:
        counts = {name: values[is_wanted] for name, values in self._weights.items() if name == "count"}
        return _table(sum_by({"cell": self._cell[is_wanted]}, counts), model)

    def _count(self, **keys: Array) -> Columns:
        return sum_by({"cell": self._cell, **keys}, self._weights)

    def _count_by_bucket(self, **keys: Array) -> Columns:
        """Its `weight`, or else its `count`, is the part that moves with the `bucket`."""
        moving = self._resampled.get("spread", self._weights.get("weight", self._weights.get("count")))
        amounts = {} if moving is None else {"weight": moving.astype(np.float64, copy=False)}
        return sum_by({"cell": self._cell, **keys, "bucket": self._resampled["bucket"]}, amounts)

    def _count_choices(self, predictions: Predictions) -> Columns:
        if len(predictions.labels) > 2 or self._weights:
            return self._count(predicted=predictions.choices)
        # The second label is usually rare, and the first has the remaining rows.
        choices = predictions.choices
        chosen = self._cell.take(np.flatnonzero(choices.view(np.bool_) if choices.itemsize == 1 else choices > 0))
        seconds = count_keys(chosen, len(self._cell_rows))
        counts = np.stack([self._cell_rows - seconds, seconds], axis=1)
        cell, predicted = counts.nonzero()
        return {"cell": cell, "predicted": predicted, "count": counts[cell, predicted]}


def _table(counts: Columns, model: int) -> pl.DataFrame:
    keys = {name: values.astype(np.int32) for name, values in counts.items() if name not in SUMS}
    sums = {name: counts[name] for name in SUMS if name in counts}
    return pl.DataFrame(keys | {"model": np.full(len(sums["count"]), model, np.int32)} | sums)
