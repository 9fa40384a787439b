"""Refusing labels and predictions that are unlikely to be classes."""

import re
from collections.abc import Collection

from evalcore.errors import EvalcoreError, listing, suggestion
from evalcore.labels import in_natural_order
from evalcore.spec import ClassificationSpec
from evalcore.spelling import MISSING_WORDS

USUAL_PAIRS = (("false", "true"), ("0", "1"), ("-1", "1"))
"""The negative and the positive label, where convention leaves no doubt."""


def usual_pair(labels: Collection[str]) -> tuple[str, str] | None:
    return next((pair for pair in USUAL_PAIRS if set(labels) <= set(pair)), None)


def refuse_words_for_missing(labels: set[str], place: str) -> None:
    """Among names, NA may be Namibia. Among numbers it is far more likely a missing value."""
    words = {label for label in labels if label.lower() in MISSING_WORDS}
    others = labels - words
    if words and len(others) > 1 and all(re.fullmatch(r"-?\d+|true|false", label) for label in others):
        raise EvalcoreError(
            f"Beside {listing(in_natural_order(others))}, {place} holds {listing(sorted(words))}. If that stands for a "
            "missing value, leave the cell empty or list it in `ignore`. If not, list it in `classes`."
        )


def refuse_padding(column: str, truth: set[str], named: set[str], predicted: set[str]) -> None:
    """PyTorch pads labels with -100, and segmentation masks with 255. `named` are classes beyond doubt."""
    others = truth - {"-100", "255"}
    # 255 is also the foreground of a two-valued mask, and an ordinary class among hundreds.
    is_apart = len(others) > 1 and all(re.fullmatch(r"1?\d?\d", label) for label in others)
    for value in ("-100", "255") if is_apart and "255" not in predicted else ("-100",):
        if value in truth and value not in named:
            raise EvalcoreError(
                f"The column {column!r} holds {value}, which usually pads rows that have no label. Leave those rows "
                f"out with ignore = [{value}] (or --ignore={value}). If it is a class, list it in `classes`."
            )


def refuse_regression_values(column: str, predicted: set[str], truth: set[str]) -> None:
    """Classes may be fractions, as half stars are, but then most of the predicted ones are true ones too."""
    fractions = {label for label in predicted | truth if re.fullmatch(r"-?(\d*[.,]\d+(e.\d+)?|\de-\d+)", label)}
    strays = fractions - truth
    if strays and (not fractions & truth or len(strays) > len(predicted & truth)):
        raise EvalcoreError(
            f"The column {column!r} holds numbers that are no label: {listing(in_natural_order(strays), 5)}. A "
            "`prediction` is a class. Round a regression's values with `derive`, give scores as `score`, or list "
            "all the classes in `classes`."
        )


def refuse_unknown(column: str, values: set[str], declared: list[str], spec: ClassificationSpec) -> None:
    unknown = in_natural_order(values - set(declared)) if declared else []
    if not unknown:
        return
    if spec.classes:
        side, remedy = "`classes` lists", "Add what is missing to `classes`"
    else:
        side, remedy = "the score columns are for", "Set `classes` to the label of each score column, in order"
    raise EvalcoreError(
        f"The column {column!r} holds the unknown labels {listing(unknown)}, while {side} {listing(declared)}."
        f"{suggestion(unknown[0], declared) if spec.classes else ''} {remedy}, map the labels with `derive`, "
        f"or leave these rows out with {'`ignore`' if column == spec.label else '`where`'}."
    )


def refuse_strays(label: str, truth: set[str], column: str, predicted: set[str]) -> None:
    """Predicted labels may add classes of their own, but these would be no real ones."""
    if label != column and label in truth and column in predicted:
        raise EvalcoreError(
            f"The columns {label!r} and {column!r} hold their own names, as when files are joined with their "
            "headers. Remove those lines, or list the files as the source."
        )
    if len(truth) == 2 and usual_pair(truth) and not predicted <= truth:
        raise EvalcoreError(
            f"{label!r} holds {listing(in_natural_order(truth))}, but {column!r} also predicts "
            f"{listing(in_natural_order(predicted - truth))}. Map them with `derive`, give scores as `score`, "
            "or list all the classes in `classes`."
        )
