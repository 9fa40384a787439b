"""Which class each column of `scores` is for, or each place in a list column."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.labels import class_position, in_natural_order, label_text, label_texts
from evalcore.sources import Column, Kind, Partition, Source
from evalcore.sources.columns import CLASS_PLACEHOLDER, matching_names, name_pattern
from evalcore.sources.vectors import has_labels
from evalcore.spec import ClassificationSpec, Model

MAX_SCORED_CLASSES = 5_000
SAMPLE_ROWS = 10_000
PREDICTION_SUFFIXES = ("label", "class", "prediction")
"""Beside pred_0 and pred_1, pred_label is the predicted label."""
SUM_TOLERANCE = 0.02
"""How far from 1 rounding may take the sum of a row's probabilities."""


def is_list_column(scores: str | list[str] | None) -> bool:
    return isinstance(scores, str) and CLASS_PLACEHOLDER not in scores


def classes_with_scores(spec: ClassificationSpec, source: Source) -> tuple[str, ...]:
    given = [model.scores for model in sorted(spec.models.values(), key=lambda model: model.optional) if model.scores]
    classes = label_texts(spec.classes or ())
    if len(set(classes)) < len(classes):
        raise EvalcoreError(f"`classes` names a class twice: {listing(classes)}. List each once.")
    if not given:
        return ()
    if not classes:
        if isinstance(given[0], list):
            classes = _classes_of_columns(given[0], spec)
        elif is_list_column(given[0]):
            classes = _classes_of_lists([str(scores) for scores in given if is_list_column(scores)], source)
        else:
            classes = label_texts(_matches(given[0], spec, source))
    if len(classes) > MAX_SCORED_CLASSES:
        raise EvalcoreError(
            f"{len(classes):,} classes have scores, and the limit is {MAX_SCORED_CLASSES:,}. "
            "Evaluate the predicted labels alone, with `prediction`."
        )
    return tuple(classes)


def positive_position(spec: ClassificationSpec, classes: Sequence[str]) -> int:
    """Which of a binary task's two scores is the positive class's."""
    if len(classes) != 2:
        raise EvalcoreError(
            f"`scores` for the classes {listing(classes)} make the task multiclass, while `score`, `positive` and "
            "`threshold` make it binary. Remove those keys. To judge one class against the rest, give its column "
            "as `score`, and make a two-valued label with `derive`."
        )
    [positive] = label_texts([spec.positive or "1"])
    position = class_position(positive, classes)
    if position is None:
        raise EvalcoreError(
            f"The two scores are for {listing(classes)}, and neither is the positive class {positive!r}. Set `classes` "
            "to the label of each score, in order, and `positive` to one of them."
        )
    return position


def score_columns(
    name: str, model: Model, classes: Sequence[str], spec: ClassificationSpec, source: Source
) -> list[str]:
    """The model's columns of numbers, in the order of `classes`. A list column is not among them."""
    if model.score:
        return [model.score]
    if isinstance(model.scores, list):
        by_class = dict(zip(_classes_of_columns(model.scores, spec), model.scores, strict=True))
        if spec.classes and len(model.scores) == len(classes):
            if _is_reordered(model.scores, classes):
                raise EvalcoreError(
                    f"The model {name!r} lists its scores as {listing(model.scores)}, but `classes` has the "
                    f"order {listing(classes)}. Put both in the same order."
                )
            return model.scores
    elif model.scores and CLASS_PLACEHOLDER in model.scores:
        found = _matches(model.scores, spec, source)
        by_class = dict(zip(label_texts(found), found.values(), strict=True))
        if spec.classes:  # the pattern may fit other columns too
            matches = {label: matching_names(label, list(by_class)) for label in classes}
            if all(len(match) == 1 for match in matches.values()):
                return [by_class[match] for [match] in matches.values()]
    else:
        return []
    if set(by_class) != set(classes):
        raise EvalcoreError(
            f"The score columns of the model {name!r} do not match the classes. Columns: {listing(by_class.values())}. "
            f"Classes: {listing(classes)}. Set `classes`, and list one score column for each, in that order."
        )
    return [by_class[label] for label in classes]


def sample_batches(source: Source, columns: Mapping[str, Column]) -> Iterator[pl.DataFrame]:
    """A few rows that are quick to read, and then the whole source, for when those are not enough."""
    for partition in chain([source.opening_partition(SAMPLE_ROWS)], map(Partition, source.files[::-1])):
        yield from (batch.frame for batch in source.reading.batches(partition, columns))


def _classes_of_lists(columns: Sequence[str], source: Source) -> list[str]:
    found = [(column, classes) for column in columns if (classes := _classes_of_list(column, source))]
    (first_column, first), *others = found or [("", ["0", "1"])]  # any will do, since no row has scores
    for column, classes in others:
        if classes != first:
            raise EvalcoreError(
                f"The lists in {first_column!r} are for the classes {listing(first)}, but those in {column!r} are for "
                f"{listing(classes)}. Set `classes`, in the order of the scores that have no label."
            )
    return first


def _classes_of_list(column: str, source: Source) -> list[str]:
    """The labels in the lists, or else 0, 1, 2 and so on. Every row must have them all, so a sample is enough."""
    for frame in sample_batches(source, {"lists": Column(column, Kind.VECTOR)}):
        lists = frame["lists"]
        longest = frame.select(pl.col("lists").list.len().max()).item()
        if not longest:
            continue
        if longest == 1:
            raise EvalcoreError(
                f"The lists in the column {column!r} hold one score each, but `scores` needs one for every class. "
                "Log them all, or take the one out with `derive` and give it as `score` or `prediction`."
            )
        if has_labels(lists):
            return in_natural_order(label_text(lists.explode().struct.field("label").drop_nulls().unique()).unique())
        return [str(number) for number in range(longest)]
    return []


def _classes_of_columns(columns: Sequence[str], spec: ClassificationSpec) -> list[str]:
    """Their names. In a binary task, p0 and p1 are also for 0 and 1, and prob_no and prob_yes for no and yes."""
    names = label_texts(columns)
    if not spec.is_binary or class_position(spec.positive or "1", names) is not None:
        return names
    words = [re.findall(r"[^\W\d_]+|\d+|[\W_]", column) for column in columns]
    for end in (0, -1):
        while min(map(len, words)) > 1 and len({parts[end] for parts in words}) == 1:
            for parts in words:
                del parts[end]
    return label_texts("".join(parts) for parts in words)


def _is_reordered(columns: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether the columns are named after the classes, as p_dog and p_cat are, but in another order."""
    first = columns[0].casefold()
    for name in classes:
        before, found, after = first.rpartition(name.casefold())
        expected = [f"{before}{other.casefold()}{after}" for other in classes]
        actual = [column.casefold() for column in columns]
        if found and expected != actual and sorted(expected) == sorted(actual):
            return True
    return False


def _matches(pattern: str, spec: ClassificationSpec, source: Source) -> dict[str, str]:
    """The columns that fit `pattern`, by the text that stands for the class."""
    taken = [spec.label, *spec.role_columns, *spec.slice_columns]
    taken += [model.prediction for model in spec.models.values()]
    if not spec.classes:
        taken += [pattern.replace(CLASS_PLACEHOLDER, word) for word in (*PREDICTION_SUFFIXES, spec.label or "")]
    others = {name.casefold() for name in taken if name}
    fits = (name_pattern(pattern).fullmatch(name) for name in source.names if name.casefold() not in others)
    found = {match[1]: match[0] for match in fits if match}
    if len(found) < 2:
        raise EvalcoreError(
            f"The pattern {pattern!r} must fit a column for each class, but fits {listing(found.values())} in "
            f"{source.largest}. Its columns are {listing(source.names, 30)}."
        )
    return found
