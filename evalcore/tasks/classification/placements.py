"""Looking up a row's placement: the share of the other class that it is ranked rightly against."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.tasks.classification.arrays import Floats
from evalcore.tasks.classification.bin_pile import merge_bins
from evalcore.tasks.classification.bins import MANTISSA_BITS, Bins
from evalcore.tasks.classification.running_totals import as_published, with_running_totals
from evalcore.tasks.classification.scoring import Scorer
from evalcore.tasks.classification.summaries import Scored

MOST_DENSE_ENTRIES = 4_000_000


@dataclass(frozen=True)
class Placements:
    """The table is on disk, since it can be as long as the tallies."""

    bins: Bins
    edges: NDArray[np.float64]
    """The lowest score of each bin."""
    firsts: NDArray[np.int64]
    """By view and score column, the key of that series' lowest bin. A key adds the bin's place in `edges`."""
    folder: Path
    """Holds the sorted `keys`, and their `values`: the placement of negatives and of positives, in turn."""

    def place(self, scores: Floats) -> NDArray[Any]:
        if self.bins.has_zones or len(self.bins.cuts) > 3:
            return np.searchsorted(self.edges, scores, "right") - 1
        return self._place_of_bin.take(self._compact_key(scores))

    def look_up(
        self, place: NDArray[Any], views: NDArray[Any], column: int, sides: NDArray[Any], sizes: NDArray[Any]
    ) -> Any:
        """`views` and `sides` are given for each segment of rows, and `sizes` are the segments' lengths."""
        firsts = self.firsts[views, column]
        if self._dense is not None:
            return self._dense.take(np.repeat(2 * firsts + sides, sizes) + 2 * place, mode="clip")
        keys, values = self._table()
        entry = np.searchsorted(keys, np.repeat(firsts, sizes) + place)
        return values.take(2 * entry + np.repeat(sides, sizes), mode="clip")

    def _table(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        return np.memmap(self.folder / "keys", np.int64, "r"), np.memmap(self.folder / "values", np.float64, "r")

    @cached_property
    def _dense(self) -> NDArray[np.float64] | None:
        """The values of every key, which spares the search, if there are few enough."""
        if (entries := self.firsts.size * len(self.edges)) > MOST_DENSE_ENTRIES:
            return None
        keys, values = self._table()
        dense = np.zeros((entries, 2))
        dense[keys] = values.reshape(-1, 2)
        return dense.ravel()

    def _compact_key(self, scores: Floats) -> NDArray[Any]:
        key = self.bins.keys(scores)["bin"]
        compact: NDArray[Any] = key >> (MANTISSA_BITS - self.bins.bits - 2) | key & 3
        return compact

    @cached_property
    def _place_of_bin(self) -> NDArray[np.int32]:
        table = np.zeros(1 << (32 - MANTISSA_BITS + self.bins.bits + 2), np.int32)
        table[self._compact_key(self.edges)] = np.arange(len(self.edges))
        return table


def build_placements(scorer: Scorer, scored: Scored, folder: Path) -> Placements:
    """For the views over all time."""
    parts = [(group, as_published(group.numbered(part))) for group, part in scored.tallies if group.periods is None]
    overall = pl.concat(part.select("^(sub_)?bin$", "^score_m..$") for group, part in parts if group.is_overall)
    edges = merge_bins(overall).collect()["score_min"].sort().to_numpy()
    engine, columns = scorer.summariser.engine, scorer.views.classes.scored
    firsts = np.zeros(len(scorer.views.over_all_time) * columns, np.int64)
    series_so_far = 0
    folder.mkdir()
    with (folder / "keys").open("wb") as keys, (folder / "values").open("wb") as values:
        for _, part in parts:
            series = pl.col("view").cast(pl.Int64) * columns + pl.col("class") % columns
            tally = part.select("^score_m..$", "^(positive|negative)(s|_weight)$", series=series).collect()
            engine.register(tally=with_running_totals(tally))
            found = engine.query("classification/placements").sort("series", "score_min")
            # Series are numbered in the order of their arrival, so that the keys are sorted as they are written.
            numbers, position = np.unique(found["series"].to_numpy(), return_inverse=True)
            firsts[numbers] = (series_so_far + np.arange(len(numbers))) * len(edges)
            series_so_far += len(numbers)
            place = np.searchsorted(edges, found["score_min"].to_numpy(), "right") - 1
            keys.write((firsts[numbers][position] + place).data)
            values.write(found.select("negative", "positive").to_numpy(order="c").data)
    return Placements(scored.bins, edges, firsts.reshape(-1, columns), folder)
