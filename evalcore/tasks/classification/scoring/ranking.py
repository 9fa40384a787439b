"""The rows of some series in rank order, and the tallies that can be cut from them."""

from functools import cached_property

import numpy as np

from evalcore.aggregate.arrays import Array, Columns
from evalcore.tasks.classification.aggregating.bins import Bins
from evalcore.tasks.classification.scoring.depths import Depths, decile_starts
from evalcore.tasks.classification.scoring.losses import losses_of_rows
from evalcore.tasks.classification.scoring.ordering import flip_negatives, in_rank_order
from evalcore.tasks.classification.scoring.tally import SIDES, RangeOfSeries, weight_of

SEARCH_COST = 32
"""A binary search takes about as long as looking at this many rows."""


class Ranking:
    """`rows` have a `score` and are `positive` or not. They may have any of `SUMS`, and a `balance`."""

    def __init__(self, places: Array, rows: Columns, numbers: Array) -> None:
        """`places` says which of the series `numbers` each row is in."""
        found, self._edges, self._rows = in_rank_order(places, rows)
        self._series = numbers.take(found)
        self._scores, self._is_positive = self._rows["score"], self._rows["positive"]

    @property
    def has_counts(self) -> bool:
        """Whether a row may stand for several."""
        return "count" in self._rows

    def distinct_scores(self) -> Columns:
        """A tally with a bin for each."""
        return self._tally(np.flatnonzero(self._is_new_score))

    def steps(self, longest_whole: int, apart: Array) -> Columns:
        """What `with_fewer_bins` would make of `distinct_scores`, in far less time."""
        distinct = np.flatnonzero(self._is_new_score)
        series_edges = np.searchsorted(distinct, self._edges)
        is_short = np.diff(series_edges) <= longest_whole
        begins = np.append(np.repeat(is_short, np.diff(series_edges)), True)
        # A score that has a positive is a bin of its own, so one begins there and one at the next score.
        following = self._is_new_score.cumsum(dtype=np.int32).take(self._positives)
        begins[following - 1] = begins[following] = begins[series_edges] = True
        begins[np.searchsorted(distinct, apart, "right") - 1] = True
        edges = distinct.take(np.flatnonzero(begins))
        return self._tally(edges, are_ties=True) | {"is_short": self._by_bin(is_short, edges)}

    def in_bins(self, bins: Bins, max_rows: float | None = None) -> Columns:
        """A bin of more than `max_rows` is split at powers of 2, so that the parts of different series nest."""
        keys = [bins.number(self._scores)]
        if max_rows:
            edges = np.flatnonzero(self._begins(*keys))
            rows = np.add.reduceat(self._rows["count"], edges[:-1]) if "count" in self._rows else np.diff(edges)
            ordinals = flip_negatives((self._scores.astype(np.float64) + 0.0).view(np.int64))
            width = np.frexp(ordinals[edges[:-1]].astype(np.float64) - ordinals[edges[1:] - 1])[1]
            ignored_bits = np.where(rows > max_rows, width - np.frexp(rows / max_rows)[1], 63).clip(0, 63)
            keys.append(ordinals >> np.repeat(ignored_bits, np.diff(edges)))
        return self._tally(np.flatnonzero(self._begins(*keys)))

    def losses(self) -> Columns:
        return losses_of_rows(self._series, self._edges, self._scores, self._positives, self._rows.get("weight"))

    def depths(self, within: RangeOfSeries | None) -> Depths:
        """Of rows that have no counts."""
        return Depths(self._rows.get("weight"), self._edges, np.diff(self._edges), within)

    def deciles(self, within: RangeOfSeries | None) -> Columns:
        """What `deciles_of_bins` would make of `distinct_scores`, in far less time."""
        cuts, _ = self.depths(within).deciles()
        if not self._is_new_score.take(cuts).all():  # equal scores stay together
            distinct = np.flatnonzero(self._is_new_score)
            cuts = distinct.take(np.searchsorted(distinct, cuts, "right") - 1)
        starts, decile = decile_starts(self._edges, cuts)
        tally, scores = self._tally(np.append(starts, len(self._scores))), self._scores.clip(0, 1)
        positive, negative = (weight_of(tally, side).astype(np.float64) for side in SIDES)
        weighted = scores * self._rows["weight"] if "weight" in self._rows else scores
        return {
            "series": tally["series"],
            "decile": decile,
            "score_low": tally["score_min"],
            "score_high": tally["score_max"],
            "count": np.add(tally["positives"], tally["negatives"], dtype=np.float64),
            "weight": positive + negative,
            "positive_weight": positive,
            "score_sum": np.add.reduceat(weighted, starts, dtype=np.float64),
            "error": np.zeros(len(starts)),
        }

    def placements(self) -> Array:
        """For each row, in the order of its `row`, the share of the other class that it is ranked rightly against."""
        edges = np.flatnonzero(self._is_new_score)
        tally, placed = self._tally(edges), np.empty(len(self._scores))
        bin_edges = np.searchsorted(edges, self._edges)
        above = {}
        for side in ("positive", "negative"):
            weights = tally.get(f"{side}_weight", tally[f"{side}s"])
            totals = np.add.reduceat(weights, bin_edges[:-1])
            shares = weights / self._by_bin(np.where(totals > 0, totals, 1), edges)
            before = shares.cumsum() - shares
            above[side] = np.repeat(before - self._by_bin(before[bin_edges[:-1]], edges) + shares / 2, np.diff(edges))
        placed[self._rows["row"]] = np.where(self._is_positive, 1 - above["negative"], above["positive"])
        return placed

    @cached_property
    def _is_new_score(self) -> Array:
        return self._begins(self._scores)

    @cached_property
    def _positives(self) -> Array:
        return np.flatnonzero(self._is_positive)

    def _begins(self, *keys: Array) -> Array:
        """Whether each row, and the end, differs from the row before in its series or a key."""
        begins = np.zeros(len(self._scores) + 1, np.bool_)
        for key in keys:
            begins[1:-1] |= key[1:] != key[:-1]
        begins[self._edges] = True
        return begins

    def _tally(self, edges: Array, *, are_ties: bool = False) -> Columns:
        """A bin for each stretch of rows between `edges`."""
        rows, starts = self._rows, edges[:-1]
        positives_above = self._positives_above(edges)
        positives = np.diff(positives_above)
        lowest = np.add(self._scores.take(edges[1:] - 1), 0, dtype=np.float64)  # -0.0 becomes 0.0
        tally = {
            "series": self._by_bin(self._series, edges),
            "score_min": lowest,
            "score_max": lowest if are_ties else np.add(self._scores.take(starts), 0, dtype=np.float64),
            "positives": positives,
            "negatives": np.diff(edges) - positives,
        }
        sums = {"s": rows["count"].astype(np.int64)} if "count" in rows else {}
        if "weight" in rows:
            sums["_weight"] = rows["weight"]
            sums["_weight_squares"] = rows["weight_squares"] if "weight_squares" in rows else np.square(rows["weight"])
        filled = np.flatnonzero(positives) if sums else None
        for suffix, values in sums.items():
            tally[f"positive{suffix}"] = np.zeros(len(starts), values.dtype)
            tally[f"positive{suffix}"][filled] = np.add.reduceat(values.take(self._positives), positives_above[filled])
            tally[f"negative{suffix}"] = self._sum_of_negatives(values, starts)
        if "balance" in rows:
            weight = rows.get("weight", rows.get("count"))
            balanced = rows["balance"] if weight is None else rows["balance"] * weight
            tally["balanced_weight"] = self._sum_of_negatives(balanced, starts)
        return tally

    def _positives_above(self, edges: Array) -> Array:
        if len(edges) * SEARCH_COST < len(self._scores):
            return np.searchsorted(self._positives, edges)
        counts = np.zeros(len(self._scores) + 1, np.int32)
        np.cumsum(self._is_positive, dtype=np.int32, out=counts[1:])
        return counts.take(edges).astype(np.intp)

    def _sum_of_negatives(self, values: Array, starts: Array) -> Array:
        # Hiding the positives for a moment is quicker than a masked copy.
        hidden = values.take(self._positives)
        values[self._positives] = 0
        sums: Array = np.add.reduceat(values, starts)
        values[self._positives] = hidden
        return sums

    def _by_bin(self, by_series: Array, edges: Array) -> Array:
        return np.repeat(by_series, np.diff(np.searchsorted(edges, self._edges)))
