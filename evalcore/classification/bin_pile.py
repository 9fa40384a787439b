"""Merging score tallies by bin."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.spill import Pile

KEYS = ("column", "cell", "bin")
CELL_BITS = 19


def merge_bins(rows: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
    """One row for each bin within `keys`: the score range widens, and all else adds up."""
    grouped = [*keys, *(name for name in ("bin", "sub_bin") if name in rows.collect_schema())]
    return rows.group_by(grouped).agg(
        pl.col("score_min").min(), pl.col("score_max").max(), pl.exclude(*grouped, "score_min", "score_max").sum()
    )


class BinPile(Pile):
    """A pile of tally rows with a short cut: a row whose bin is already there is added in place.

    After the first few chunks nearly every bin is, and a search in sorted keys costs a third of a group-by.
    """

    def __init__(self, family: Callable[[pl.DataFrame], pl.Series]) -> None:
        super().__init__(lambda rows: merge_bins(rows, "column", "cell"), family)
        self._known: dict[str, NDArray[Any]] = {}
        self._keys = np.empty(0, np.uint64)

    def add(self, frame: pl.DataFrame) -> None:
        with self._lock:
            if self._known and _has_short_keys(frame) and self._is_as_wide_as(frame):
                frame = self._add_in_place(frame)
            super().add(frame)
            if not self._known and self._is_one_merged_frame and _has_short_keys(self._frames[0]):
                keys = _packed(merged := self._frames.pop())
                order = keys.argsort()
                self._keys = keys[order]
                self._known = {column.name: column.to_numpy().take(np.append(order, 0)) for column in merged}

    def loose_parts(self) -> Iterator[pl.DataFrame]:
        self._release()
        return super().loose_parts()

    def _compact(self) -> None:
        self._release()
        super()._compact()

    def _release(self) -> None:
        if self._known:
            self._frames.append(pl.DataFrame(self._known).head(-1))
            self._known = {}

    def _is_as_wide_as(self, frame: pl.DataFrame) -> bool:
        return self._known["score_min"].dtype == np.float64 or frame["score_min"].dtype == pl.Float32

    def _add_in_place(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the rows whose bins are new."""
        keys = _packed(frame)
        places = np.searchsorted(self._keys, keys)
        is_known = self._keys.take(places, mode="clip") == keys
        places[~is_known] = len(self._keys)  # a spare row, which is cheaper than filtering every column
        for name in self._known.keys() - KEYS:
            combine: Any = {"score_min": np.minimum, "score_max": np.maximum}.get(name, np.add)
            total = self._known[name]
            combine.at(total, places, frame[name].to_numpy().astype(total.dtype, copy=False))
        return frame.filter(~is_known)


def _has_short_keys(rows: pl.DataFrame) -> bool:
    return "sub_bin" not in rows and bool((rows["cell"] < 1 << CELL_BITS).all())


def _packed(rows: pl.DataFrame) -> NDArray[np.uint64]:
    column, cell, bin_ = (rows[name].to_numpy().astype(np.uint64) for name in KEYS)
    packed: NDArray[Any] = (column << CELL_BITS | cell) << 32 | bin_
    return packed
