"""Which classes there are and which is positive, decided once all the labels have been seen."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.errors import EvalcoreError, listing
from evalcore.labels import class_position, in_natural_order, label_texts, refuse_lookalikes
from evalcore.sources import Source
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.reading.label_checks import (
    refuse_padding,
    refuse_regression_values,
    refuse_strays,
    refuse_unknown,
    refuse_words_for_missing,
    usual_pair,
)
from evalcore.tasks.classification.reading.label_sets import members_of
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.score_checks import refuse_stray_columns

BELOW, ABOVE = " below ", " above "
"""What a threshold predicts, before the positive class is known. No label has spaces around it."""


@dataclass(frozen=True)
class Classes:
    names: list[str]
    positive: int | None
    """None for a multiclass task."""
    numbers: Mapping[str, int]
    """The class of every spelling that a tally holds."""
    sets: Array | None = None
    """In a multilabel task, `numbers` stand for sets of classes, and this says which classes each has."""

    @property
    def positive_name(self) -> str | None:
        return None if self.positive is None else self.names[self.positive]

    @property
    def scored(self) -> int:
        """How many of them have a series of their own."""
        return len(self.names) if self.positive is None else 1

    def number(self, labels: pl.Expr) -> pl.Expr:
        return labels.replace_strict(dict(self.numbers), return_dtype=pl.Int32)

    @property
    def as_confusion(self) -> list[pl.Expr]:
        """Makes numbers of the confusion counts' `actual` and `predicted`: classes, or else 1 for yes and 0 for no."""
        if self.sets is None:
            return [self.number(pl.col("predicted"))]
        return [pl.col("is_actual").alias("actual")]

    def name(self, numbers: pl.Expr) -> pl.Expr:
        return pl.lit(pl.Series(self.names, dtype=pl.String)).gather(numbers)


def decide_classes(
    spec: ClassificationSpec,
    plan: Plan,
    source: Source,
    labels: Collection[str],
    predictions: Mapping[str, Collection[str]],
) -> Classes:
    """`predictions` holds the values of each column of hard predictions, by the column's name."""
    declared = label_texts(spec.classes or plan.logged_classes)
    [positive] = label_texts([spec.positive]) if spec.positive else [""]
    if not (spec.label and labels):  # there are only scores
        return Classes(declared, None, {}) if plan.scored_classes else Classes([positive or "1"], 0, {})
    if spec.is_multilabel:
        sets = pl.Series(sorted(labels))
        return Classes(
            declared, None, {text: number for number, text in enumerate(sets)}, members_of(sets, len(declared))
        )
    spellings = {*labels, *declared, *(value for values in predictions.values() for value in values), positive} - {""}
    canonical = {spelling: spelling for spelling in spellings} | _boolean_synonyms(spellings, labels)
    if not spec.classes:  # the classes came from a header, whose letter case is not to be relied on
        by_case = {label.casefold(): label for label in labels}
        canonical |= {
            name: by_case[name.casefold()] for name in set(declared) - set(labels) if name.casefold() in by_case
        }

    declared = [canonical[name] for name in declared]
    truth = {canonical[label] for label in labels}
    columns = {spec.label: truth} | {
        column: {canonical[value] for value in values} for column, values in predictions.items()
    }
    seen = set().union(*columns.values())
    refuse_padding(spec.label, truth, {*declared, positive}, set().union(*predictions.values()))
    if not spec.classes:
        place = f"the column {' or '.join(map(repr, columns))}"
        refuse_lookalikes(seen, place)
        refuse_words_for_missing(seen - set(declared), place)
    for column, values in columns.items():
        refuse_unknown(column, values, declared, spec)
        if not declared:
            refuse_regression_values(column, values, truth)
        if not declared and not values & truth and not usual_pair(seen):
            raise EvalcoreError(
                f"The labels and the predictions share no class. {spec.label!r} holds "
                f"{listing(in_natural_order(truth))}, while {column!r} holds {listing(in_natural_order(values))}. "
                "Map one onto the other with `derive`; if these are scores, give them as `score`."
            )

    for column in predictions if not declared else ():
        refuse_strays(spec.label, truth, column, columns[column])

    if plan.scored_classes and not spec.classes:
        refuse_stray_columns(spec, plan, source, {name for name in plan.scored_classes if canonical[name] not in truth})

    names = declared or in_natural_order(seen)
    has_score = any(len(model.scores) == 1 for model in plan.models)
    if positive or has_score or (usual_pair(names) and not plan.scored_classes):
        names, positive = _binary_classes(names, canonical.get(positive), spec.label)
    position = {name: number for number, name in enumerate(names)}
    numbers = {spelling: position[name] for spelling, name in canonical.items()}
    if not positive:
        return Classes(names, None, numbers)
    return Classes(names, position[positive], numbers | {ABOVE: position[positive], BELOW: 1 - position[positive]})


def with_display_names(classes: Classes, class_names: Mapping[str, str]) -> Classes:
    names = list(classes.names)
    positions = [class_position(label, classes.names) for label in label_texts(class_names)]
    for position, name in zip(positions, class_names.values(), strict=True):
        if position is not None:
            names[position] = name
    is_askew = None in positions and len(set(positions) - {None}) < len(names)  # as 0, 1, 2 are for 1, 2, 3
    if is_askew or len(set(names)) < len(names):
        raise EvalcoreError(
            f"`class_names` is for {listing(class_names)}, and must give different names to the classes "
            f'{listing(classes.names)}. Give a name for each label, as in {{{classes.names[0]!r}: "cat"}}.'
        )
    return replace(classes, names=names)


def _boolean_synonyms(spellings: set[str], labels: Collection[str]) -> dict[str, str]:
    """Between files or columns, true may become 1. The label column's own style wins."""
    if not spellings <= {"false", "true", "0", "1"}:
        return {}
    synonyms = {"0": "false", "1": "true"} if set(labels) <= {"false", "true"} else {"false": "0", "true": "1"}
    return {spelling: name for spelling, name in synonyms.items() if spelling in spellings}


def _binary_classes(names: list[str], positive: str | None, column: str) -> tuple[list[str], str]:
    if len(names) > 2:
        raise EvalcoreError(
            f"A task with one `score` or a `positive` class is binary, but the column {column!r} and the predictions "
            f"hold {len(names):,} labels: {listing(names)}. Give `scores` for every class, leave rows out with "
            "`where`, or make a two-valued label with `derive`."
        )
    if positive is None:
        if not (pair := usual_pair(names)):
            raise EvalcoreError(
                f"The positive class is ambiguous: the column {column!r} holds {listing(names)}. "
                "Set `positive` (or --positive) to the label that high scores stand for."
            )
        positive = pair[1]
    if positive not in names and (len(names) == 2 or positive.casefold() == names[0].casefold()):
        raise EvalcoreError(
            f"The positive class {positive!r} is not in the column {column!r}, which holds {listing(names)}. "
            "Set `positive` to one of these."
        )
    if len(names) == 1:
        both = {*names, positive}
        names = list(usual_pair(both) or in_natural_order(both if len(both) == 2 else {positive, f"not {positive}"}))
    return names, positive
