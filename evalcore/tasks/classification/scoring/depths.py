"""Cutting ranked series at a depth: the weight of the rows above. Deciles and review budgets are such cuts."""

from typing import NamedTuple, Self

import numpy as np

from evalcore.aggregate.arrays import Array, Columns
from evalcore.spec.operating_points import OperatingPoints
from evalcore.tasks.classification.scoring.tally import SIDES, RangeOfSeries, series_edges, weight_of

ROUNDING = 1e-11
"""As a share of a series' weight. A row that ends just at a cut must fall on the same side however it was summed."""


class Depths(NamedTuple):
    """The rows or the bins of some series, from the highest scores down."""

    weights: Array | None
    """None if each is one row that weighs 1."""
    edges: Array
    rows: Array
    """Of each series."""
    within: RangeOfSeries | None

    @classmethod
    def of_tally(cls, tally: Columns, within: RangeOfSeries | None = None) -> Self:
        edges = series_edges(tally)
        rows = np.add.reduceat(tally["positives"] + tally["negatives"], edges[:-1])
        return cls(np.add(*(weight_of(tally, side) for side in SIDES)), edges, rows, within)

    def deciles(self) -> tuple[Array, Array]:
        """For each series, where each decile but the first starts, and whether that cut lies among these rows.

        As in scikit-learn's `calibration_curve`, the k-th cut from below has k tenths of all rows but one below it.
        """
        whole, rows = self._whole, self.within.all_rows if self.within else self.rows[:, None]
        return self._cut(whole - np.arange(9, 0, -1) / 10 * (whole - whole / rows) - ROUNDING * whole)

    def budgets(self, asked: OperatingPoints) -> Array:
        """The places before which a `flag_rate` or a `top` is used up."""
        if not (asked.flag_rate or asked.top):
            return self.edges[:0]
        whole = self._whole
        depths = np.hstack([whole * np.array(asked.flag_rate), np.ones_like(whole) * np.array(asked.top)])
        places, are_here = zip(*(self._cut(depths + sign * ROUNDING * whole) for sign in (-1, 1)), strict=True)
        return np.unique(np.hstack(places)[np.hstack(are_here)])

    @property
    def _totals(self) -> Array:
        totals = np.diff(self.edges) if self.weights is None else np.add.reduceat(self.weights, self.edges[:-1])
        return totals[:, None].astype(np.float64)

    @property
    def _whole(self) -> Array:
        return np.full((1, 1), self.within.all_positive + self.within.all_negative) if self.within else self._totals

    def _cut(self, depths: Array) -> tuple[Array, Array]:
        """For each series and each of its depths, the first place that reaches below it."""
        totals, starts, ends = self._totals, self.edges[:-1, None], self.edges[1:, None]
        depths = depths - (self.within.tp_above + self.within.fp_above if self.within else 0)
        are_here = (depths >= 0) & (depths < totals)
        if self.weights is None:
            return starts + depths.clip(0, totals).astype(np.intp), are_here
        weights = self.weights
        if weights.dtype.kind == "f":  # lest a heavy series swamp a light one
            weights, depths = weights / np.repeat(totals, np.diff(self.edges)), depths / totals
        else:
            depths = np.floor(depths).astype(np.int64)
        running = weights.cumsum(dtype=depths.dtype)
        before = running.take(starts) - weights.take(starts)
        return np.searchsorted(running, before + depths, "right").clip(starts, ends), are_here


def decile_starts(edges: Array, cuts: Array) -> tuple[Array, Array]:
    """Where each decile that has any rows starts, and its number, which is 1 for the highest scores."""
    bounds = np.hstack([edges[:-1, None], cuts, edges[1:, None]])
    series, decile = np.nonzero(np.diff(bounds) > 0)
    return bounds[series, decile], decile + 1


def deciles_of_bins(tally: Columns, within: RangeOfSeries | None = None) -> Columns:
    """A score that is known only by its bin counts as the bin's middle. `error` says how far calibration may be off."""
    depths = Depths.of_tally(tally, within)
    cuts, are_here = depths.deciles()
    starts, decile = decile_starts(depths.edges, cuts)
    low, high = tally["score_min"].clip(0, 1), tally["score_max"].clip(0, 1)
    positive, negative = (weight_of(tally, side) for side in SIDES)
    errors = (positive + negative) * (high - low) / 2
    # The rows of a bin that a cut runs through may belong on either side, which would change both.
    cut = np.unique(cuts[are_here].clip(max=len(low) - 1))
    cut = cut[tally["score_min"][cut] < tally["score_max"][cut]]
    errors[cut] += 2 * (positive[cut] * (1 - low[cut]) + negative[cut] * high[cut])
    sums = {
        "count": tally["positives"] + tally["negatives"],
        "weight": positive + negative,
        "positive_weight": positive,
    }
    sums |= {"score_sum": sums["weight"] * (low + high) / 2, "error": errors}
    return {
        "series": tally["series"].take(starts),
        "decile": decile,
        "score_low": tally["score_min"].take(np.append(starts[1:], len(low)) - 1),
        "score_high": tally["score_max"].take(starts),
    } | {name: np.add.reduceat(values, starts, dtype=np.float64) for name, values in sums.items()}
