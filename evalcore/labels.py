"""One spelling for each label, whatever type a file gave it."""

from collections.abc import Collection, Iterable, Sequence

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.spelling import plain_whole_numbers, plain_words, value_text

MAX_CLASSES = 50_000
BOOLEAN_SYNONYMS = {"0": "false", "1": "true", "false": "0", "true": "1"}


def label_text(values: pl.Series) -> pl.Series:
    """1, 1.0 and "1" are one label, and so are true and TRUE. 007, 1.1 and 1.10 stay as they are."""
    if values.dtype.is_integer() or values.dtype == pl.Boolean:
        return values.cast(pl.String)
    return plain_words(plain_whole_numbers(value_text(values)))


def label_texts(values: Iterable[str]) -> list[str]:
    return label_text(pl.Series(list(values), dtype=pl.String)).to_list()


def spellings_of(label: str) -> set[str]:
    """Between files or columns, true may become 1."""
    return {label, BOOLEAN_SYNONYMS.get(label, label)}


def has_label(values: pl.Series, labels: Collection[str]) -> pl.Series:
    """Which values are one of `labels`, whatever their type. Only the distinct values are turned into text."""
    distinct = values.drop_nulls().unique()
    return values.is_in(distinct.filter(label_text(distinct).is_in(list(labels))).implode()).fill_null(False)


def class_position(label: str, classes: Sequence[str]) -> int | None:
    """Where `label` is among `classes`: as it is spelled, or else in the one other spelling or letter case."""
    if label in classes:
        return classes.index(label)
    spellings = spellings_of(label.casefold())
    alike = [position for position, name in enumerate(classes) if name.casefold() in spellings]
    return alike[0] if len(alike) == 1 else None


def in_natural_order(labels: Iterable[str]) -> list[str]:
    frame = pl.DataFrame({"label": list(labels)}, schema={"label": pl.String})
    number = pl.col("label").cast(pl.Float64, strict=False)
    return frame.sort(number, "label", nulls_last=True)["label"].to_list()


def refuse_lookalikes(labels: Iterable[str], place: str) -> None:
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(" ".join(label.casefold().split()), []).append(label)
    for alike in spellings.values():
        if len(alike) > 1:
            raise EvalcoreError(
                f"The labels {listing(sorted(alike))} in {place} differ only by case or spaces. If they are one "
                "class, unify them with `derive`, as in lower(label). If not, list them all in `classes`."
            )
