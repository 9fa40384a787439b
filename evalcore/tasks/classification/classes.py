"""Which classes there are and which is positive, decided once all the labels have been seen."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import polars as pl

from evalcore.errors import EvalcoreError, listing, suggestion
from evalcore.labels import in_natural_order, label_texts, refuse_lookalikes
from evalcore.spec import ClassificationSpec
from evalcore.spelling import MISSING_WORDS
from evalcore.tasks.classification.outcomes import ABOVE, BELOW
from evalcore.tasks.classification.plan import Plan

USUAL_PAIRS = (("false", "true"), ("0", "1"), ("-1", "1"))
"""The negative and the positive label, where convention leaves no doubt."""


@dataclass(frozen=True)
class Classes:
    names: list[str]
    positive: int | None
    """None for a multiclass task."""
    numbers: Mapping[str, int]
    """The class of every spelling that a tally holds."""

    @property
    def scored(self) -> int:
        """How many of them have a series of their own."""
        return len(self.names) if self.positive is None else 1

    def number(self, labels: pl.Expr) -> pl.Expr:
        return labels.replace_strict(dict(self.numbers), return_dtype=pl.Int32)

    def name(self, numbers: pl.Expr) -> pl.Expr:
        return pl.lit(pl.Series(self.names, dtype=pl.String)).gather(numbers)


def decide_classes(
    spec: ClassificationSpec, plan: Plan, labels: Collection[str], predictions: Mapping[str, Collection[str]]
) -> Classes:
    """`predictions` holds the values of each column of hard predictions, by the column's name."""
    declared = label_texts(spec.classes or plan.scored_classes)
    [positive] = label_texts([spec.positive]) if spec.positive else [""]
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
    if not spec.classes:
        place = f"the column {' or '.join(map(repr, columns))}"
        refuse_lookalikes(seen, place)
        _refuse_words_for_missing(seen - set(declared), place)
    for column, values in columns.items():
        _refuse_unknown(column, values, declared, spec)
        if not declared and not values & truth and not _usual_pair(seen):
            raise EvalcoreError(
                f"The labels and the predictions share no class. {spec.label!r} holds "
                f"{listing(in_natural_order(truth))}, while {column!r} holds {listing(in_natural_order(values))}. "
                "Map one onto the other with `derive`; if these are scores, give them as `score`."
            )

    for column in predictions if not declared else ():
        _refuse_strays(spec.label, truth, column, columns[column])

    names = declared or in_natural_order(seen)
    has_score = any(len(model.scores) == 1 for model in plan.models)
    if positive or has_score or (_usual_pair(names) and not plan.scored_classes):
        names, positive = _binary_classes(names, canonical.get(positive), spec.label)
    position = {name: number for number, name in enumerate(names)}
    numbers = {spelling: position[name] for spelling, name in canonical.items()}
    if not positive:
        return Classes(names, None, numbers)
    return Classes(names, position[positive], numbers | {ABOVE: position[positive], BELOW: 1 - position[positive]})


def _boolean_synonyms(spellings: set[str], labels: Collection[str]) -> dict[str, str]:
    """Between files or columns, true may become 1. The label column's own style wins."""
    if not spellings <= {"false", "true", "0", "1"}:
        return {}
    synonyms = {"0": "false", "1": "true"} if set(labels) <= {"false", "true"} else {"false": "0", "true": "1"}
    return {spelling: name for spelling, name in synonyms.items() if spelling in spellings}


def _usual_pair(labels: Collection[str]) -> tuple[str, str] | None:
    return next((pair for pair in USUAL_PAIRS if set(labels) <= set(pair)), None)


def _refuse_words_for_missing(labels: set[str], place: str) -> None:
    """Among names, NA may be Namibia. Among numbers it is far more likely a missing value."""
    words = {label for label in labels if label.lower() in MISSING_WORDS}
    others = labels - words
    if words and len(others) > 1 and all(re.fullmatch(r"-?\d+|true|false", label) for label in others):
        raise EvalcoreError(
            f"Beside {listing(in_natural_order(others))}, {place} holds {listing(sorted(words))}. If that stands for a "
            "missing value, leave the cell empty or the row out with `where`. If not, list it in `classes`."
        )


def _refuse_unknown(column: str, values: set[str], declared: list[str], spec: ClassificationSpec) -> None:
    unknown = in_natural_order(values - set(declared)) if declared else []
    if not unknown:
        return
    if spec.classes:
        side, remedy = "`classes` lists", "Add what is missing to `classes`"
    else:
        side, remedy = ("the score columns are for", "Set `classes` to the label of each score column, in order")
    raise EvalcoreError(
        f"The column {column!r} holds the unknown labels {listing(unknown)}, while {side} {listing(declared)}."
        f"{suggestion(unknown[0], declared) if spec.classes else ''} {remedy}, or leave these rows out with `where`."
    )


def _refuse_strays(label: str, truth: set[str], column: str, predicted: set[str]) -> None:
    """Predicted labels may add classes of their own, but these would be no real ones."""
    if label != column and label in truth and column in predicted:
        raise EvalcoreError(
            f"The columns {label!r} and {column!r} hold their own names, as when files are joined with their "
            "headers. Remove those lines, or list the files as the source."
        )
    if len(truth) == 2 and _usual_pair(truth) and not predicted <= truth:
        raise EvalcoreError(
            f"{label!r} holds {listing(in_natural_order(truth))}, but {column!r} also predicts "
            f"{listing(in_natural_order(predicted - truth))}. Map them with `derive`, give scores as `score`, "
            "or list all the classes in `classes`."
        )


def _binary_classes(names: list[str], positive: str | None, column: str) -> tuple[list[str], str]:
    if len(names) > 2:
        raise EvalcoreError(
            f"A task with one `score` or a `positive` class is binary, but the column {column!r} and the predictions "
            f"hold {len(names):,} labels: {listing(names)}. Give `scores` for every class, leave rows out with "
            "`where`, or make a two-valued label with `derive`."
        )
    if positive is None:
        if not (pair := _usual_pair(names)):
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
        names = list(_usual_pair(both) or in_natural_order(both if len(both) == 2 else {positive, f"not {positive}"}))
    return names, positive
