"""Looking up a row's placement: the share of the other class that it is ranked rightly against."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.classification.bin_pile import merge_bins
from evalcore.classification.bins import MANTISSA_BITS, Bins, Floats
from evalcore.classification.running_totals import as_published, from_the_top, with_running_totals
from evalcore.classification.scoring import Scorer
from evalcore.classification.summaries import Scored

MOST_ENTRIES = 4_000_000
"""Past this many, neighbouring bins share a placement, which can only overstate a variance a little."""


@dataclass(frozen=True)
class Placements:
    bins: Bins
    edges: NDArray[np.float64]
    """The lowest score of each bin."""
    step: int
    """How many neighbouring bins share a place."""
    columns: int
    keys: NDArray[np.int64] | None
    """The sorted keys that `values` has entries for, or None if it has one for every key."""
    values: NDArray[np.float64]
    """For negatives and for positives, in turn."""

    @property
    def places(self) -> int:
        return -(-len(self.edges) // self.step)

    def place(self, scores: Floats) -> NDArray[Any]:
        if self.bins.has_zones or len(self.bins.cuts) > 3:
            return (np.searchsorted(self.edges, scores, "right") - 1) // self.step
        return self._place_of_bin.take(self._compact_key(scores))

    def look_up(
        self, place: NDArray[Any], views: NDArray[Any], column: int, sides: NDArray[Any], sizes: NDArray[Any]
    ) -> Any:
        """`views` and `sides` are given for each segment of rows, and `sizes` are the segments' lengths."""
        firsts = (views * self.columns + column) * self.places
        if self.keys is None:
            return self.values.take(np.repeat(2 * firsts + sides, sizes) + 2 * place, mode="clip")
        entry = np.searchsorted(self.keys, np.repeat(firsts, sizes) + place)
        return self.values.take(2 * entry + np.repeat(sides, sizes), mode="clip")

    def _compact_key(self, scores: Floats) -> NDArray[Any]:
        key = self.bins.keys(scores)["bin"]
        compact: NDArray[Any] = key >> (MANTISSA_BITS - self.bins.bits - 2) | key & 3
        return compact

    @cached_property
    def _place_of_bin(self) -> NDArray[np.int32]:
        table = np.zeros(1 << (32 - MANTISSA_BITS + self.bins.bits + 2), np.int32)
        table[self._compact_key(self.edges)] = np.arange(len(self.edges)) // self.step
        return table


def build_placements(scorer: Scorer, scored: Scored, views: int) -> Placements:
    """For the first `views` views, which are those over all time."""
    parts = [as_published(group.numbered(part)) for group, part in scored.tallies if group.periods is None]
    overall = pl.concat(parts).filter(view=0).select("bin", "sub_bin", "score_min", "score_max")
    edges = merge_bins(overall).collect()["score_min"].sort()
    engine, columns = scorer.summariser.engine, scorer.views.classes.scored
    rows = pl.concat(parts).select(pl.len()).collect().item()
    step = 1 if rows <= MOST_ENTRIES else -(-len(edges) // max(1, MOST_ENTRIES // (views * columns)))
    places = -(-len(edges) // step)

    found = []
    for part in parts:
        place = (pl.lit(edges).search_sorted(pl.col("score_min"), "right").cast(pl.Int64) - 1) // step
        series = pl.col("view").cast(pl.Int64) * columns + pl.col("class") % columns
        grouped = part.select("^score_m..$", "^(positive|negative)(s|_weight)$", series=series, place=place)
        engine.register(grouped=with_running_totals(from_the_top(merge_bins(grouped, "series", "place").collect())))
        found.append(engine.query("classification/placements"))
    table = pl.concat(found).select("negative", "positive", key=pl.col("series") * places + pl.col("place")).sort("key")
    keys, values = table["key"].to_numpy(), table.select("negative", "positive").to_numpy(order="c")
    if views * columns * places > MOST_ENTRIES:
        return Placements(scored.bins, edges.to_numpy(), step, columns, keys, values.ravel())
    dense = np.zeros((views * columns * places, 2))
    dense[keys] = values
    return Placements(scored.bins, edges.to_numpy(), step, columns, None, dense.ravel())
