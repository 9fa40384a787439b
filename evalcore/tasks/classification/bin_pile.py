"""Merging score tallies by bin."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore import spill
from evalcore.tasks.classification.arrays import Columns, as_columns, changes

KEYS = ("column", "cell", "bin")
CELL_BITS = 19
COMBINE: dict[str, np.ufunc] = {"score_min": np.minimum, "score_max": np.maximum}
"""The score range widens, and all else adds up."""
EMPTY = {"key": np.iinfo(np.uint64).max, "score_min": np.inf, "score_max": -np.inf}


def merge_bins(rows: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
    """One row for each bin within `keys`."""
    grouped = [*keys, *(name for name in ("bin", "sub_bin") if name in rows.collect_schema())]
    return rows.group_by(grouped).agg(
        pl.col("score_min").min(), pl.col("score_max").max(), pl.exclude(*grouped, "score_min", "score_max").sum()
    )


class BinPile:
    """Tally rows by `column`, `cell` and bin, fed by any number of threads.

    It is a `Pile` with a short cut. Rows are kept sorted by one packed key, and a row whose bin is there is added
    in place. After the first few chunks nearly every bin is, and the search costs far less than a group-by.
    """

    def __init__(self, family: Callable[[pl.DataFrame], pl.Series]) -> None:
        self._family = family
        self._overflow = spill.Pile(lambda rows: merge_bins(rows, "column", "cell"), family)
        self._lock = threading.Lock()
        self._known: Columns = {}
        """Its last row is a spare one, with the highest key."""
        self._new: list[Columns] = []

    def add(self, frame: pl.DataFrame) -> None:
        if "sub_bin" in frame or (frame["cell"] >= 1 << CELL_BITS).any():  # too long a key
            self._overflow.add(frame)
            return
        rows = as_columns(frame)
        column, cell, bin_ = (rows.pop(name) for name in KEYS)
        rows["key"] = (column.astype(np.uint64) << CELL_BITS | cell) << 32 | bin_
        with self._lock:
            self._known = self._known or {name: np.full(1, EMPTY.get(name, 0), rows[name].dtype) for name in rows}
            for name in COMBINE:  # float32 scores may be followed by float64 ones
                self._known[name] = self._known[name].astype(np.result_type(self._known[name], rows[name]), copy=False)
            self._new.append(self._add_in_place(rows))
            if sum(len(new["key"]) for new in self._new) > len(self._known["key"]) // 2:
                self._absorb_new()
            if len(self._known["key"]) > 2 * spill.ROWS_IN_MEMORY:
                self._absorb_new()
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
        new = np.flatnonzero(self._known["key"].take(places) != rows["key"])
        places[new] = -1  # which is cheaper than filtering every column
        for name in rows.keys() - {"key"}:
            total = self._known[name]
            COMBINE.get(name, np.add).at(total, places, rows[name].astype(total.dtype, copy=False))
        return {name: values.take(new) for name, values in rows.items()}

    def _absorb_new(self) -> None:
        if not self._new:
            return
        parts, self._new = self._new, []
        keys = np.sort(np.concatenate([part["key"] for part in parts]))
        if not len(keys):
            return
        keys = keys[changes(keys)]
        places = np.searchsorted(self._known["key"], keys)
        for name, values in self._known.items():
            self._known[name] = np.insert(values, places, keys if name == "key" else EMPTY.get(name, 0))
        for part in parts:
            self._add_in_place(part)

    def _as_frame(self) -> pl.DataFrame:
        rows = {name: values[:-1] for name, values in self._known.items()}
        keys: NDArray[Any] = rows.pop("key")
        column = (keys >> 32 + CELL_BITS).astype(np.uint16)
        cell = (keys >> 32).astype(np.uint32) & (1 << CELL_BITS) - 1
        return pl.DataFrame({"column": column, "cell": cell, **rows, "bin": keys.astype(np.uint32)})
