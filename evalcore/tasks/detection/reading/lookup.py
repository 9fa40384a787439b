"""From the ways in which files name an image or a class, to its number."""

import copy
import sys
from typing import Self

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.scratch import Scratch
from evalcore.labels import label_text

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif")
UNKNOWN = -1
DENSE_SPAN = 1 << 22


def key_text(values: pl.Series) -> pl.Series:
    return values.cast(pl.String) if values.dtype.is_integer() else label_text(values)


def stems(names: pl.Series) -> pl.Series:
    """File names without their folders and picture suffixes."""
    suffix = "|".join(suffix[1:] for suffix in PICTURE_SUFFIXES)
    return names.str.replace(r"^.*[/\\]", "").str.replace(rf"(?i)\.({suffix})$", "")


class Lookup:
    """A key that would stand for two numbers stands for neither."""

    def __init__(self, keys: pl.Series, numbers: Array | None = None, *, by_stem: bool = False) -> None:
        self.by_stem = by_stem
        numbers = np.arange(len(keys)) if numbers is None else numbers
        entries = pl.DataFrame({"key": self._spelled(keys) if by_stem else keys, "number": numbers.astype(np.int32)})
        if by_stem:  # Ultralytics writes the stem 000139 as the number 139
            short = entries.with_columns(pl.col("key").str.extract(r"^0+(\d+)$"))
            entries = pl.concat([entries, short.join(entries, on="key", how="anti")])
        entries = entries.drop_nulls()
        if entries["key"].n_unique() < entries.height:
            entries = entries.unique().unique("key", keep="none")
        self._store(entries, _dense_table(entries), Scratch(memory=sys.maxsize))

    def stored_in(self, scratch: Scratch) -> Self:
        """A copy that a job can carry to a cluster's worker, however many keys there are."""
        stored = copy.copy(self)
        stored._store(self._entries.read(), self._by_integer.read() if self._by_integer else None, scratch)
        return stored

    def _store(self, entries: pl.DataFrame, by_integer: Array | None, scratch: Scratch) -> None:
        self._entries = scratch.put_frame(entries)
        self._by_integer = None if by_integer is None else scratch.put(by_integer)

    def find(self, values: pl.Series) -> Array:
        """Each value's number, or `UNKNOWN`."""
        integers = _as_integers(values)
        if integers is not None and self._by_integer is not None:
            found: Array = self._by_integer.read().take(integers, mode="clip")
            return found
        distinct = values.unique().drop_nulls()
        if distinct.is_empty():
            return np.full(len(values), UNKNOWN, np.int32)
        text = self._spelled(distinct)
        numbers = text.to_frame("key").join(self._entries.read(), "key", "left", maintain_order="left")["number"]
        found_or_null = values.to_physical().replace_strict(distinct.to_physical(), numbers, default=None)
        return found_or_null.fill_null(UNKNOWN).to_numpy()

    def _spelled(self, values: pl.Series) -> pl.Series:
        return key_text(stems(values.cast(pl.String)) if self.by_stem else values)


def _as_integers(values: pl.Series) -> Array | None:
    """The values as integers from 0 up, unless that would lose something, as it does in 007."""
    if not (values.dtype.is_integer() or values.dtype == pl.String):
        return None
    cast = values.cast(pl.Int64, strict=False)
    if cast.has_nulls() or (integers := cast.to_numpy()).min(initial=0) < 0:
        return None
    if values.dtype == pl.String:
        longest = len(str(integers.max(initial=0)))
        digits = len(integers) + sum(np.count_nonzero(integers >= 10**power) for power in range(1, longest))
        if digits != values.str.len_bytes().sum():
            return None
    return integers


def _dense_table(entries: pl.DataFrame) -> Array | None:
    """Numbers by integer key, ending in `UNKNOWN` for all larger ones. None if the keys are too far apart."""
    integer = pl.col("key").cast(pl.UInt64, strict=False)
    whole = entries.filter(integer.cast(pl.String) == pl.col("key")).select(integer, "number")
    keys = whole["key"].to_numpy()
    if keys.max(initial=0) > DENSE_SPAN:
        return None
    table = np.full(int(keys.max(initial=0)) + 2, UNKNOWN, np.int32)
    table[keys] = whole["number"].to_numpy()
    return table
