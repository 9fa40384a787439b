"""A tally: for some series, the positives and negatives in each of their bins, from the highest scores down.

Its columns are `series`, `score_min`, `score_max`, `positives` and `negatives`. With weights, it also has each side's
`_weight` and `_weight_squares`. For one-vs-one AUC, it has the negatives' `balanced_weight`.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, length, run_starts

SIDES = ("positive", "negative")
ROWS_PER_LOOP = 100
"""A turn of a Python loop takes about as long as this many rows."""


class RangeOfSeries(NamedTuple):
    """Where a tally that holds only some of a series' scores lies within that series, in sums of weights."""

    tp_above: float
    fp_above: float
    all_positive: float
    all_negative: float
    all_rows: int


def weight_of(tally: Columns, side: str) -> Array:
    return tally.get(f"{side}_weight", tally[f"{side}s"])


def series_edges(tally: Columns) -> Array:
    """Where each series starts, and where the last one ends."""
    return np.append(run_starts(tally["series"]), length(tally))


def with_running_totals(tally: Columns, within: RangeOfSeries | None = None) -> Columns:
    """What the SQL macro `running_totals` gives, but sooner."""
    edges = series_edges(tally)
    sizes = np.diff(edges)
    added: Columns = {}
    for number, (side, running) in enumerate(zip(SIDES, ("tp", "fp"), strict=True)):
        totals = running_total(weight_of(tally, side), tally["series"], edges)
        if within:
            added |= {running: totals + within[number], f"all_{side}": np.full(len(totals), within[2 + number])}
        else:
            added |= {running: totals, f"all_{side}": np.repeat(totals[edges[1:] - 1], sizes)}
    return tally | added


def running_total(amounts: Array, series: Array, edges: Array) -> Array:
    if len(edges) == 2:
        return (
            np.cumsum(amounts, dtype=np.float64) if amounts.dtype.kind == "f" else amounts.cumsum().astype(np.float64)
        )
    if amounts.dtype.kind == "f":  # summed apart, lest a heavy series swamp a light one
        if len(edges) * ROWS_PER_LOOP < len(amounts):
            return np.concatenate([part.cumsum() for part in np.split(amounts, edges[1:-1])])
        frame = pl.DataFrame({"amount": amounts, "series": series})
        return frame.select(pl.col("amount").cum_sum().over("series")).to_series().to_numpy()
    totals = amounts.cumsum()
    before = np.repeat(totals[edges[:-1]] - amounts[edges[:-1]], np.diff(edges))
    return np.asarray(np.subtract(totals, before, dtype=np.float64))


def with_fewer_bins(tally: Columns, longest_whole: int, apart: Array, strides: Array | None = None) -> Columns:
    """Join each run of bins that have no positives, which changes no ranking metric. Those at `apart` stay as they are.

    With `strides`, one for each series, also join the bins within each such stride along its ROC curve. The AUC's
    error bound is then about a fifth of the stride. A series of up to `longest_whole` bins keeps them all.
    """
    edges = series_edges(tally)
    sizes, has_positives = np.diff(edges), tally["positives"] > 0
    begins = has_positives.copy()
    begins[1:] |= has_positives[:-1]
    if strides is not None:
        own = np.add(*(_in_strides(weight_of(tally, side), edges, strides) for side in SIDES))
        stride = (running_total(own, tally["series"], edges) - own).astype(np.int32)
        is_new = own > 1
        is_new[1:] |= stride[1:] != stride[:-1]
        begins = is_new
    is_short = sizes <= longest_whole
    if is_short.any():
        begins |= np.repeat(is_short, sizes)
    begins[edges[:-1]] = True
    begins[np.append(apart, apart + 1).clip(max=len(begins) - 1)] = True
    starts = np.flatnonzero(begins)
    ends = np.append(starts[1:], len(begins))
    joined = {
        "series": tally["series"].take(starts),
        "score_min": tally["score_min"].take(ends - 1),
        "score_max": tally["score_max"].take(starts),
        "is_short": np.repeat(is_short, np.diff(np.searchsorted(starts, edges))),
    }
    return joined | {name: sum_runs(tally[name], starts, ends) for name in tally if name not in joined}


def thinned(running: Columns, resolution: int) -> Columns:
    """The bins whose points a curve keeps: about `resolution` along each axis, and those at its ends."""
    tp, fp, all_positive, all_negative = (running[name] for name in ("tp", "fp", "all_positive", "all_negative"))
    along_roc = (tp / all_positive.clip(1e-300) + fp / all_negative.clip(1e-300)) * resolution
    # Precision cannot change by more than the number of predicted positives does.
    along_precision = np.log(tp + fp) * (resolution / 4)
    is_kept = running["is_short"].copy()
    for stretch in (np.floor(along_roc), np.floor(along_precision)):
        is_kept[1:] |= stretch[1:] != stretch[:-1]
    edges = series_edges(running)
    is_kept[edges[:-1]] = is_kept[edges[1:] - 1] = True
    kept = np.flatnonzero(is_kept)
    return {
        name: running[name].take(kept) for name in ("series", "score_min", "tp", "fp", "all_positive", "all_negative")
    }


def _in_strides(weights: Array, edges: Array, strides: Array) -> Array:
    totals = np.add.reduceat(weights, edges[:-1])
    return np.asarray(weights * np.repeat(1 / (np.where(totals > 0, totals, 1) * strides), np.diff(edges)))


def sum_runs(values: Array, starts: Array, ends: Array) -> Array:
    if values.dtype.kind == "f":
        return np.add.reduceat(values, starts)
    return np.asarray(np.diff(values.cumsum(dtype=np.int64).take(ends - 1), prepend=0))
