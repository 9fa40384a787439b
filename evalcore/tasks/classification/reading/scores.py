"""From the scores as they were logged to one plain column a class, or one in all for a binary task."""

from functools import reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.errors import BadValue, listing
from evalcore.labels import class_position, has_label, label_text, spellings_of
from evalcore.sources.vectors import has_labels
from evalcore.tasks.classification.reading.plan import ModelPlan, Plan
from evalcore.tasks.classification.reading.score_columns import SUM_TOLERANCE

ROUNDING = 1e-6
"""A probability may lie this far outside [0, 1], as sums of float32 values do."""


def with_plain_scores(frame: pl.DataFrame, model: ModelPlan, plan: Plan) -> pl.DataFrame:
    """Give the frame `model.scores`. Its values must be finite. A row that makes no sense raises `BadValue`."""
    if model.vector:
        lists = frame[model.vector]
        matrix = (_by_label if has_labels(lists) else _by_position)(lists, plan.logged_classes)
        frame = frame.drop(model.vector).hstack(pl.from_numpy(matrix, list(model.logged), orient="row"))
    is_pair = len(model.logged) > len(model.scores)
    if model.scale == "logits":
        logits = np.array([frame[name].to_numpy() for name in model.logged], np.float64)
        with np.errstate(over="ignore"):
            if is_pair:
                positive = model.logged.index(model.scores[0])
                logits = logits[[positive]] - logits[[1 - positive]]
            probabilities = _sigmoid(logits) if len(logits) == 1 or model.is_multilabel else _softmax(logits)
        frame = frame.with_columns(map(pl.Series, model.scores, probabilities, strict=True))
    elif model.scale == "confidence":
        assert model.prediction
        _refuse_other_than_confidences(frame[model.scores[0]])
        is_positive = has_label(frame[model.prediction], spellings_of(plan.positive or "1"))
        confidence = pl.col(model.scores).cast(pl.Float64)
        frame = frame.with_columns(pl.when(is_positive).then(confidence).otherwise(1 - confidence))
    elif is_pair and model.scale is None:
        _refuse_other_than_probabilities(*map(frame.get_column, model.logged))
    return frame.drop(set(model.logged) - set(model.scores)) if is_pair else frame


def _sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    # Near 1, this form uses every float64 there is, where 1 / (1 + exp(-x)) skips every other one.
    smaller: NDArray[np.float64] = 1 / (1 + np.exp(np.abs(logits)))
    return np.where(logits < 0, smaller, 1 - smaller)


def _softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """`logits` has the shape (classes, rows), and is overwritten."""
    logits -= logits.max(axis=0)
    powers: NDArray[np.float64] = np.exp(logits, out=logits)
    # The order of `sum`'s additions depends on the shape, and equal rows must tie in batches of any size.
    powers /= reduce(np.add, powers)
    return powers


def _refuse_other_than_probabilities(first: pl.Series, second: pl.Series) -> None:
    """One of the two stands for both only if they add up to 1."""
    is_wrong = (first + second - 1).abs() > SUM_TOLERANCE
    if is_wrong.any():
        row = is_wrong.arg_true()[0]
        raise BadValue(
            row,
            f"has the scores {first[row]:g} and {second[row]:g}, which do not add up to 1. Give the model "
            'scale = "logits" for their softmax, or scale = "raw" to rank by the positive class\'s score alone',
        )


def _refuse_other_than_confidences(scores: pl.Series) -> None:
    if (is_wrong := ~scores.is_between(-ROUNDING, 1 + ROUNDING)).any():
        row = is_wrong.arg_true()[0]
        raise BadValue(
            row,
            f"has the confidence {scores[row]:g}, which is no probability. Turn it into one with `derive`, "
            "as in s / 100 for a percentage or 1 / (1 + exp(-s)) for a margin",
        )


def _by_position(lists: pl.Series, classes: tuple[str, ...]) -> NDArray[np.floating]:
    _refuse_other_lengths(lists, classes)
    return lists.list.to_array(len(classes)).to_numpy()


def _by_label(lists: pl.Series, classes: tuple[str, ...]) -> NDArray[np.floating]:
    _refuse_other_lengths(lists, classes)
    entries, width = lists.explode().struct.unnest(), len(classes)
    found = entries["label"].drop_nulls().unique()
    positions = [class_position(label, classes) for label in label_text(found)]
    places = entries["label"].replace_strict(found, positions, default=None, return_dtype=pl.Int32)
    if places.has_nulls():
        entry = places.is_null().arg_true()[0]
        raise BadValue(
            entry // width,
            f"has a score for {entries['label'][entry]!r}, but the classes are {listing(classes)}. Spell `classes` as "
            "the lists do, and map the true labels onto them with `derive`",
        )
    scores = entries["score"].to_numpy().reshape(-1, width)
    matrix = np.full_like(scores, np.nan)
    np.put_along_axis(matrix, places.to_numpy().reshape(-1, width), scores, axis=1)
    if (gaps := np.flatnonzero(np.isnan(matrix))).size:
        row, place = divmod(int(gaps[0]), width)
        raise BadValue(row, f"has no score for {classes[place]!r}, and two for another class. Give one score a class")
    return matrix


def _refuse_other_lengths(lists: pl.Series, classes: tuple[str, ...]) -> None:
    lengths = lists.list.len()
    if (is_wrong := lengths != len(classes)).any():
        row = is_wrong.arg_true()[0]
        raise BadValue(
            row,
            f"has a list of {lengths[row]:,}, but there are {len(classes):,} classes: {listing(classes)}. Log a score "
            "for every class, not only the top ones, or evaluate the predicted labels alone, with `prediction`",
        )
