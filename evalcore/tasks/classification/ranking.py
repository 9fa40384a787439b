"""The rows of some series in rank order, and the one-vs-rest tallies that can be cut from them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.tasks.classification.arrays import Columns, Floats, beginnings
from evalcore.tasks.classification.bins import Bins, cuts_reached, margins
from evalcore.tasks.classification.ordering import in_rank_order

EPSILON = np.finfo(np.float64).eps
# A tenth includes its upper edge, and a margin is measured from 1 once the score reaches a half.
CALIBRATION_CUTS = sorted([0.5, *np.nextafter(np.linspace(0, 1, 11)[1:-1], 1).tolist()])

SEARCH_COST = 32
"""A binary search takes about as long as looking at this many rows."""


class TooCoarse(Exception):
    """The input was read on bins that cannot be merged into the ones now wanted."""


class Ranking:
    """`rows` has `score` and `positive`, and may have `weight`, `count` and `balance`.

    Rows that come from a tally have its sums and its `score_max` too, and `score` is their lowest.
    """

    def __init__(self, series: NDArray[Any], rows: Columns) -> None:
        self._series, self._edges, self._rows = in_rank_order(series, rows)
        self._scores, self._is_positive = self._rows["score"], self._rows["positive"]

    def in_bins(self, bins: Bins) -> pl.DataFrame:
        margin = margins(self._scores)
        keys = bins.keys(self._scores, margin)
        if "score_max" in self._rows:
            high_keys = bins.keys(self._rows["score_max"])
            if any((keys[name] != high_keys[name]).any() for name in keys):
                raise TooCoarse
        edges = np.flatnonzero(self._begins(*keys.values()))
        weighted = self._rows["margin"] if "margin" in self._rows else self._weighted(margin)
        bin_keys = {name: key.take(edges[:-1]) for name, key in keys.items()}
        return pl.DataFrame(self._tally(edges, margin=weighted) | bin_keys | {"score_max": self._highest(edges)})

    def in_steps(self, cuts: Sequence[float], keep_all_up_to: int) -> pl.DataFrame:
        """The shortest tally with the same ROC curve as the scores: each run of negatives becomes one tie.

        A series of few distinct scores keeps them all. `points` says how many it has.
        """
        is_new = self._begins(self._scores)
        points = np.diff(self._edges - np.searchsorted(np.flatnonzero(~is_new), self._edges))
        begins = self._begins(cuts_reached(self._scores, cuts)) if cuts else self._begins()
        begins[:-1] |= self._is_positive
        begins[1:] |= self._is_positive
        if len(within_ties := np.flatnonzero(begins > is_new)):
            ties = np.flatnonzero(is_new)
            after = np.searchsorted(ties, within_ties)
            begins[ties[after - 1]] = begins[ties[after]] = True
        if points.min() <= keep_all_up_to:
            begins[:-1] |= np.repeat(points <= keep_all_up_to, np.diff(self._edges))
        edges = np.flatnonzero(begins & is_new)
        tally = self._tally(edges)
        return pl.DataFrame(tally | {"score_max": tally["score_min"], "points": self._by_bin(points, edges)})

    def in_tenths(self) -> pl.DataFrame:
        """Probabilities by the tenth of their range, with the exact sums of their losses."""
        edges = np.flatnonzero(self._begins(cuts_reached(self._scores, CALIBRATION_CUTS)))
        # As if every row were negative, and then the other way round for the positives.
        error, at = self._scores.astype(np.float64), self._positives
        chance_of_truth = 1 - error
        margin = np.minimum(error, chance_of_truth)
        error[at], chance_of_truth[at] = chance_of_truth[at], error[at]
        chance_of_truth[chance_of_truth < EPSILON] = EPSILON
        tally = self._tally(
            edges,
            margin=self._weighted(margin),
            log_likelihood=self._weighted(np.log(chance_of_truth, out=chance_of_truth)),
            squared_error=self._weighted(np.square(error, out=error)),
        )
        return pl.DataFrame(tally | {"score_max": self._highest(edges)})

    def _begins(self, *keys: NDArray[Any]) -> NDArray[np.bool_]:
        """Whether each row, and the end, differs from the row before in its series or a key."""
        return beginnings(len(self._scores), self._edges, keys)

    @np.errstate(over="ignore", invalid="ignore")  # margins matter only for scores from 0 to 1
    def _tally(self, edges: NDArray[np.intp], **amounts: Floats) -> Columns:
        """A row for each stretch between `edges`, with each side's count, weights and `amounts`."""
        rows, starts = self._rows, edges[:-1]
        positives_above = self._positives_above(edges)
        positives = np.diff(positives_above)
        tally = {
            "series": self._by_bin(self._series, edges),
            "score_min": np.add(self._scores.take(edges[1:] - 1), 0, dtype=np.float64),  # -0.0 becomes 0.0
            "positives": positives,
            "negatives": np.diff(edges) - positives,
        }
        sums = {f"_{name}": values for name, values in amounts.items()}
        if "count" in rows:
            sums["s"] = rows["count"]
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

    def _positives_above(self, edges: NDArray[np.intp]) -> NDArray[np.intp]:
        if len(edges) * SEARCH_COST < len(self._scores):
            return np.searchsorted(self._positives, edges)
        gaps = np.diff(self._positives, prepend=-1, append=len(self._scores))
        return np.repeat(np.arange(len(gaps), dtype=np.int32), gaps).take(edges).astype(np.intp)

    def _sum_of_negatives(self, values: NDArray[Any], starts: NDArray[np.intp]) -> NDArray[Any]:
        # Hiding the positives for a moment is quicker than a masked copy.
        hidden = values.take(self._positives)
        values[self._positives] = 0
        sums: NDArray[Any] = np.add.reduceat(values, starts)
        values[self._positives] = hidden
        return sums

    @cached_property
    def _positives(self) -> NDArray[np.intp]:
        return np.flatnonzero(self._is_positive)

    def _weighted(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):  # these sums matter only for scores from 0 to 1
            return values * self._rows["weight"] if "weight" in self._rows else values.astype(np.float64, copy=False)

    def _highest(self, edges: NDArray[np.intp]) -> Floats:
        if "score_max" in self._rows:
            return np.asarray(np.maximum.reduceat(self._rows["score_max"], edges[:-1]), np.float64)
        return self._scores.take(edges[:-1]).astype(np.float64, copy=False)

    def _by_bin(self, by_series: NDArray[Any], edges: NDArray[np.intp]) -> NDArray[Any]:
        return np.repeat(by_series, np.diff(np.searchsorted(edges, self._edges)))
