"""The labels of a multilabel task. A row's set of classes is its one label, so cells and states need nothing new."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.cells import number_values
from evalcore.errors import BadValue, listing
from evalcore.labels import class_position, label_text
from evalcore.sources.columns import categorical

MARK = "="
"""A set is spelled like =0110, which no rule for labels takes for a number."""


def with_label_sets(frame: pl.DataFrame, columns: Sequence[str], classes: Sequence[str]) -> pl.DataFrame:
    """These columns become the one `label`: one of 0 and 1 for each class, or else one of lists."""
    if len(columns) == 1:
        flags, is_known = _from_lists(frame[columns[0]], classes), frame[columns[0]].is_not_null().to_numpy()
    else:
        flags, is_known = _from_numbers(frame.select(columns).to_numpy())
    packed = np.packbits(flags, axis=1, bitorder="little")
    words = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.int64)
    keys = (
        pl.Series(words[:, 0]) if words.shape[1] == 1 else pl.DataFrame(words, orient="row").to_struct().rank("dense")
    )
    codes, values = number_values(keys)
    example = np.zeros(len(values), np.intp)
    example[codes] = np.arange(len(codes))
    digits = np.ascontiguousarray(flags[example].view(np.uint8) + ord("0")).view(f"S{len(classes)}").ravel()
    sets = (MARK + pl.Series(digits).cast(pl.String)).cast(categorical()).gather(codes)
    return frame.drop(columns).with_columns(label=pl.when(pl.Series(is_known)).then(sets))


def members_of(sets: pl.Series, class_count: int) -> Array:
    """By set and class, whether it has that class. A null has none."""
    digits = "".join(sets.fill_null(MARK + "0" * class_count)).encode()
    return np.asarray(np.frombuffer(digits, np.uint8).reshape(len(sets), -1)[:, 1:] == ord("1"))


def _from_numbers(numbers: Array) -> tuple[Array, Array]:
    """With whether each row has a label at all."""
    flags, is_known = numbers == 1, ~np.isnan(numbers).all(axis=1)
    if len(wrong := np.flatnonzero(is_known & ~(flags | (numbers == 0)).all(axis=1))):
        raise BadValue(int(wrong[0]), "must be 0 or 1 for every class, or missing for all. Mend it with `derive`")
    return np.ascontiguousarray(flags), np.asarray(is_known)


def _from_lists(lists: pl.Series, classes: Sequence[str]) -> Array:
    if not isinstance(lists.dtype, pl.List | pl.Array):
        raise BadValue(None, f"holds {lists.dtype}, not lists. Split text with `derive`, as in string_split(tags, ',')")
    lists = lists.arr.to_list() if isinstance(lists.dtype, pl.Array) else lists
    sizes, entries = lists.list.len().fill_null(0).to_numpy(), lists.drop_nulls().explode(empty_as_null=False)
    rows, flags = np.repeat(np.arange(len(lists)), sizes), np.zeros((len(lists), len(classes)), np.bool_)
    codes, values = number_values(entries) if len(entries) else (np.zeros(0, np.intp), entries)
    texts, is_known = label_text(values), lists.is_not_null().to_numpy()
    if (sizes[is_known] == len(classes)).all() and set(texts.gather(np.unique(codes))) <= {"0", "1", "false", "true"}:
        flags[is_known] = texts.is_in(["1", "true"]).to_numpy().take(codes).reshape(-1, len(classes))
        return flags
    places = np.array(
        [-1 if (own := class_position(text or "", classes)) is None else own for text in texts], np.intp
    ).take(codes)
    if len(wrong := np.flatnonzero(places < 0)):
        raise BadValue(
            int(rows[wrong[0]]),
            f"holds {entries[int(wrong[0])]!r}, but the classes are {listing(classes)}. Set `classes`",
        )
    flags[rows, places] = True
    return flags
