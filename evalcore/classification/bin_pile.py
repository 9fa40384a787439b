"""Merging score tallies by bin."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore import spill
from evalcore.classification.arrays import Columns, as_columns, changes

KEYS = ("column", "cell", "bin")
CELL_BITS = 19
COMBINE: dict[str, np.ufunc] = {"score_min": np.minimum, "score_max": np.maximum}
"""The score range widens, and all else adds up."""


def merge_bins(rows: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
    """One row for each bin within `keys`."""
    grouped = [*keys, *(name for name in ("bin", "sub_bin") if name in rows.collect_schema())]
    return rows.group_by(grouped).agg(
        pl.col("score_min").min(), pl.col("score_max").max(), pl.exclude(*grouped, "score_min", "score_max").sum()
    )


class BinPile:
    """Tally rows by `column`, `cell` and bin, fed by any number of threads.

    It is a `Pile` with a short cut. Rows are kept sorted by one packed key, and a row whose bin is there is added
    in place. After the first few chunks nearly every bin is, and the search costs a fifth of a group-by.
    """

    def __init__(self, family: Callable[[pl.DataFrame], pl.Series]) -> None:
        self._family = family
        self._overflow = spill.Pile(lambda rows: merge_bins(rows, "column", "cell"), family)
        self._lock = threading.Lock()
        self._known: Columns = {}
        self._new: list[Columns] = []

    def add(self, frame: pl.DataFrame) -> None:
        if "sub_bin" in frame or (frame["cell"] >= 1 << CELL_BITS).any():  # too long a key
            self._overflow.add(frame)
            return
        rows = as_columns(frame)
        column, cell, bin_ = (rows.pop(name) for name in KEYS)
        rows["key"] = (column.astype(np.uint64) << CELL_BITS | cell) << 32 | bin_
        with self._lock:
            fits = self._known and np.can_cast(rows["score_min"].dtype, self._known["score_min"].dtype)
            self._new.append(self._add_in_place(rows) if fits else rows)
            if sum(len(new["key"]) for new in self._new) > len(self._known.get("key", ())) // 2:
                self._absorb_new()
            if len(self._known.get("key", ())) > 2 * spill.ROWS_IN_MEMORY:
                self._overflow.add(self._as_frame())
                self._known = {}

    def parts(self) -> Iterator[pl.DataFrame]:
        """Each holds whole families, and may repeat a bin."""
        self._absorb_new()
        if self._overflow.is_empty:
            return spill.by_family(self._as_frame(), self._family) if self._known else iter(())
        if self._known:
            self._overflow.add(self._as_frame())
            self._known = {}
        return self._overflow.loose_parts()

    def _add_in_place(self, rows: Columns) -> Columns:
        """Return the rows whose bins are new."""
        places = np.searchsorted(self._known["key"], rows["key"])
        new = np.flatnonzero(self._known["key"].take(places, mode="clip") != rows["key"])
        # They land on a spare last row, which is cheaper than filtering every column.
        places[new] = len(self._known["key"])
        for name in rows.keys() - {"key"}:
            total = self._known[name]
            COMBINE.get(name, np.add).at(total, places, rows[name].astype(total.dtype, copy=False))
        return {name: values.take(new) for name, values in rows.items()}

    def _absorb_new(self) -> None:
        if not self._new:
            return
        parts, self._new = [self._without_spare_row(), *self._new] if self._known else self._new, []
        keys = np.concatenate([part.pop("key") for part in parts])
        order = keys.argsort(kind="stable")  # quick, since the parts are made of sorted runs
        keys = keys.take(order)
        starts = changes(keys)
        self._known = {"key": keys.take(starts)}
        for name in list(parts[0]):
            values = np.concatenate([part.pop(name) for part in parts]).take(order)
            self._known[name] = np.zeros(len(starts) + 1, values.dtype)
            COMBINE.get(name, np.add).reduceat(values, starts, out=self._known[name][:-1])

    def _without_spare_row(self) -> Columns:
        return {name: values if name == "key" else values[:-1] for name, values in self._known.items()}

    def _as_frame(self) -> pl.DataFrame:
        rows = self._without_spare_row()
        keys: NDArray[Any] = rows.pop("key")
        column = (keys >> 32 + CELL_BITS).astype(np.uint16)
        cell = (keys >> 32).astype(np.uint32) & (1 << CELL_BITS) - 1
        return pl.DataFrame({"column": column, "cell": cell, **rows, "bin": keys.astype(np.uint32)})
