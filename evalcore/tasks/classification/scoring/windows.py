"""Tallies of rolling windows, at a cost that does not depend on their length.

Consecutive windows share their middle periods. Each window is those, plus a running sum of the periods before them,
taken backwards, and one of the periods after them. Nothing is subtracted, so weights keep their precision.
"""

from collections.abc import Iterator

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, length, run_lengths, run_starts, sum_all_by
from evalcore.aggregate.state import SUMS
from evalcore.tasks.classification.scoring.series import SeriesSet

MIN_WINDOWS_TOGETHER = 3


def sliding_windows(series: SeriesSet, bits: int, bins_in_use: Array) -> tuple[Iterator[Columns], Array]:
    """The tallies of the views that gain by being summed together, and the places of the other views."""
    views = series.views
    labels = len(series.scoring.model.scores) if series.has_one_vs_one else 2
    fitting = 2 * series.scoring.sizes.scores_per_step // (labels * int(bins_in_use.max()))
    together = min(series.periods, fitting)
    if together < MIN_WINDOWS_TOGETHER:
        return iter(()), np.arange(length(views))
    starts = run_starts(views["slice"], views["end"] // together)
    sizes = run_lengths(starts, length(views))
    is_worthwhile = sizes >= MIN_WINDOWS_TOGETHER
    blocks = (
        series.subset(slice(start, start + size), columns)
        for start, size in zip(starts[is_worthwhile], sizes[is_worthwhile], strict=True)
        for columns in ([series.columns] if series.is_micro else (range(n, n + 1) for n in series.columns))
    )
    return (_tally(block, bits, labels) for block in blocks), np.flatnonzero(~np.repeat(is_worthwhile, sizes))


def _tally(block: SeriesSet, bits: int, labels: int) -> Columns:
    offsets = block.views["end"] - block.views["end"][0]
    middle = int(offsets[-1])
    sums = sum_all_by(["slot", "bin", "label"], _rows_by_slot(block, bits, middle), block.scoring.sizes.scores_per_step)
    is_used = np.zeros(sums["bin"].max() - (lowest := sums["bin"].min()) + 1, np.bool_)
    is_used[sums["bin"] - lowest] = True
    bins = np.flatnonzero(is_used)[::-1] + lowest
    column = len(bins) - is_used.cumsum().take(sums["bin"] - lowest)
    place = (sums["slot"] * labels + sums["label"]) * len(bins) + column

    own = block.columns.start if block.has_one_vs_one else 1
    sides: Columns = {}
    for name, suffix in zip(SUMS, ("s", "_weight", "_weight_squares"), strict=True):
        if name in sums:
            slots = np.zeros((2 * middle + 1, labels, len(bins)), sums[name].dtype)
            slots.reshape(-1)[place] = sums[name]
            for slot in range(middle - 1, -1, -1):
                slots[slot] += slots[slot + 1]
            for slot in range(middle + 2, 2 * middle + 1):
                slots[slot] += slots[slot - 1]
            slots[1 : middle + 1] += slots[middle + 1 :]
            windows = slots[offsets]
            sides[f"positive{suffix}"] = windows[:, own].copy()
            windows[:, own] = 0
            sides[f"negative{suffix}"] = windows.sum(axis=1)
            if block.has_one_vs_one and name != "weight_squares":
                sides["balanced_weight"] = np.einsum("vlb,lv->vb", windows, block.views["balance"])
    is_filled = (sides["positives"] > 0) | (sides["negatives"] > 0)
    filled, sizes = np.flatnonzero(is_filled), np.count_nonzero(is_filled, axis=1)
    keys = {"series": np.repeat(block.numbers, sizes), "bin": np.tile(bins, len(offsets)).take(filled)}
    return keys | {name: values.take(filled) for name, values in sides.items()}


def _rows_by_slot(block: SeriesSet, bits: int, middle: int) -> Iterator[Columns]:
    """Each period has a slot, but for those that all the windows share, which have the `middle` one."""
    places = np.arange(block.views["first"][0], block.views["last"][-1])
    after_first_end = block.members.roles["number"][places] - block.views["end"][0]
    slot = np.where(
        after_first_end > 0, middle + after_first_end, np.minimum(after_first_end + block.periods - 1, middle)
    )
    roles = {"slot": slot.astype(np.int16), "actual": block.members.roles["actual"][places]}
    for stored in block.read(block.members.subset(places, roles)):
        for rows in stored.histogram(bits):
            if block.has_one_vs_one:
                rows["label"] = rows.pop("actual")
            else:
                rows = block.in_series(rows, stored)[1]
                rows["label"] = rows.pop("positive")
            yield rows
