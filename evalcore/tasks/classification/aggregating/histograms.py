"""Making and merging the histograms of large cells.

Counts alone hide the order of the scores within a bin, which is what error bounds allow for. Where a bin is so crowded
that a bound would be too wide, its scores are kept too. That choice only saves a second pass: a series takes what it
needs by its own counts, so the results never depend on it.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from evalcore.aggregate.arrays import (
    Array,
    Columns,
    concatenate,
    length,
    run_lengths,
    run_starts,
    sort_order,
    sum_all_by,
    sum_by,
    take,
)
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import SUMS, Members
from evalcore.tasks.classification.aggregating.bins import FINEST_BITS, Bins
from evalcore.tasks.classification.aggregating.resolution import Resolution
from evalcore.tasks.classification.aggregating.stored_scores import (
    Kind,
    StoredScores,
    store_columns,
    stored_prefix,
    with_squares,
    with_sums,
)
from evalcore.tasks.classification.reading.plan import ModelPlan

SAMPLE_SIZE = 1 << 14
CROWDED_SHARE = 0.002
"""Ordinary probabilities put at most a twentieth of this share in one bin."""
CROWDED_ROWS = 20
MAX_TIES_PER_BIN = 4
CELLS_AT_ONCE = 4


def make_histograms(
    number: int,
    model: ModelPlan,
    rows: Columns,
    cell_rows: Array,
    resolution: Resolution,
    tolerance: float,
    scratch: Scratch,
) -> dict[str, Shuffled]:
    """`rows` has a `cell` and a matrix of `scores`, and may have any of `SUMS` and a `bucket`."""
    samples = rows["scores"][:, :: max(1, length(rows) // SAMPLE_SIZE)]
    is_narrow = any(_tie_share(Bins.of(model).number(sample)) / 2 > 0.8 * tolerance for sample in samples)
    bins, bucket_bins = (
        Bins.of(model, FINEST_BITS if is_narrow else resolution.bits),
        Bins.of(model, resolution.bucket_bits),
    )
    weights = with_squares({name: rows[name] for name in SUMS if name in rows})
    histograms, exact, buckets = [], [], []
    for scores, sample in zip(rows["scores"], samples, strict=True):
        keys = {"cell": rows["cell"], "bin": bins.number(scores)}
        histograms.append(histogram := sum_by(keys, weights))
        asked = resolution.exact_bins_of(number)
        is_kept = bins_to_keep(bins, histogram, cell_rows, Bins.of(model), asked, keeps_all=_are_discrete(sample))
        kept = keys | weights | {"score": scores}
        if is_kept is None or not is_kept.take(histogram["bin"]).all():
            kept = take(kept, slice(0) if is_kept is None else np.flatnonzero(is_kept.take(keys["bin"])))
        exact.append(_with_ties_counted(kept, histogram if length(kept) == len(scores) else None))
        if "bucket" in rows:
            amounts = weights | {name: rows[name] for name in ("spread",) if name in rows}
            buckets.append(sum_by(keys | {"bin": bucket_bins.number(scores), "bucket": rows["bucket"]}, amounts))
    return stored_histograms(
        number, len(cell_rows), scratch, (bins.bits, histograms), exact, (bucket_bins.bits, buckets)
    )


def merge_histograms(
    number: int,
    model: ModelPlan,
    members: Members,
    cell_count: int,
    resolution: Resolution,
    has_buckets: bool,
    part_size: int,
    scratch: Scratch,
) -> dict[str, Shuffled]:
    """The role `cell` of each member is the merged cell that it goes to."""
    columns = [StoredScores(members, number, model, range(n, n + 1), part_size) for n in range(len(model.scores))]
    # A few cells at a time, so that their sums fit the processor's cache.
    cells, by_cell = members.roles["cell"], sort_order(members.roles["cell"])
    distinct_before = (np.diff(cells[by_cell], prepend=-1) != 0).cumsum() - 1
    groups = list(map(members.subset, np.split(by_cell, run_starts(distinct_before // CELLS_AT_ONCE)[1:])))

    def merged(kind: Kind, keys: list[str], bits: int) -> tuple[int, list[Columns]]:
        bits = columns[0].finest_bits(kind) or bits
        parts = ((replace(column, members=some) for some in groups) for column in columns)
        return bits, [
            concatenate([sum_all_by(keys, some.histogram(bits, kind), part_size) for some in own]) for own in parts
        ]

    bits, histograms = merged("bins", ["cell", "bin"], resolution.bits)
    buckets = merged("buckets", ["cell", "bin", "bucket"], resolution.bucket_bits) if has_buckets else (0, [])
    bins, usual = Bins.of(model, bits), Bins.of(model)
    exact = []
    for column, histogram in zip(columns, histograms, strict=True):
        kept = [rows | {"bin": bins.number(rows["score"])} for rows in column.exact()]
        # The rows of cells that were small until now give their scores to the bins that keep theirs.
        sample = next(column.rows(), {"score": np.zeros(0)})["score"][:SAMPLE_SIZE]
        asked = np.concatenate([resolution.exact_bins_of(number), *(usual.number(rows["score"]) for rows in kept)])
        cell_rows = np.bincount(histogram["cell"], histogram["count"])
        is_kept = bins_to_keep(bins, histogram, cell_rows, usual, asked, keeps_all=_are_discrete(sample))
        if is_kept is not None:
            for rows in column.rows():
                rows["bin"] = bins.number(rows["score"])
                kept.append(take(with_sums(rows), np.flatnonzero(is_kept.take(rows["bin"]))))
        nothing = take(histogram, slice(0)) | {"score": np.zeros(0, np.float32)}
        exact.append(_with_ties_counted(concatenate([nothing, *kept])))
    return stored_histograms(number, cell_count, scratch, (bits, histograms), exact, buckets)


def stored_histograms(
    number: int,
    cell_count: int,
    scratch: Scratch,
    histograms: tuple[int, list[Columns]],
    exact: list[Columns],
    buckets: tuple[int, list[Columns]],
) -> dict[str, Shuffled]:
    parts: Iterable[tuple[Kind, int, list[Columns]]] = [
        ("bins", *histograms),
        ("exact", 0, exact),
        ("buckets", *buckets),
    ]
    return {
        f"{stored_prefix(kind, number)}{bits}": store_columns(by_column, cell_count, scratch)
        for kind, bits, by_column in parts
        if any(map(length, by_column))
    }


def _tie_share(bins: Array) -> float:
    """The share of pairs of rows that are in one bin, crowded bins apart."""
    counts = sum_by({"bin": bins}, {})["count"]
    counts = counts[counts < CROWDED_SHARE * len(bins)]
    return float((counts * (counts - 1)).sum() / len(bins) ** 2)


def bins_to_keep(
    bins: Bins, histogram: Columns, cell_rows: Array, usual: Bins, asked: Array, *, keeps_all: bool = False
) -> Array | None:
    """Whether each bin keeps its scores, or None if none does. `asked` are bins of `usual` that must."""
    full = take(histogram, np.flatnonzero(histogram["count"] >= CROWDED_ROWS))
    crowded = take(full, np.flatnonzero(full["count"] >= CROWDED_SHARE * cell_rows.take(full["cell"])))
    if not (length(crowded) or len(asked) or keeps_all):
        return None
    is_range = bins.edges[:-1] < bins.highest(np.arange(len(bins.edges) - 1))
    crowded = take(crowded, np.flatnonzero(is_range.take(crowded["bin"])))
    if keeps_all or crowded["count"].sum() > 0.9 * histogram["count"].sum():
        return np.ones_like(is_range)
    is_kept = np.zeros(len(usual.edges), np.bool_)
    is_kept[asked] = is_kept[usual.from_finer(bins, crowded["bin"])] = True
    return is_range & is_kept.take(usual.from_finer(bins, np.arange(len(is_range)))) if is_kept.any() else None


def _are_discrete(sample: Array) -> bool:
    """Whether most of these scores occur again, as rounded ones do."""
    scores = np.sort(sample[(sample != 0) & (sample != 1)])
    repeats = run_lengths(run_starts(scores), len(scores))
    return bool((repeats == 1).sum() < 0.3 * len(scores))


def _with_ties_counted(rows: Columns, histogram: Columns | None = None) -> Columns:
    """Rows by `cell` and `score`. In a crowded bin most rows usually share one score, and then become one row.

    `histogram` is that of these very rows, if it is at hand.
    """
    parts = []
    for _ in range(MAX_TIES_PER_BIN if length(rows) else 0):
        sample = take(rows, slice(None, None, max(1, length(rows) // SAMPLE_SIZE)))
        usual_score = np.full(rows["bin"].max() + 1, np.nan, rows["score"].dtype)
        usual_score[sample["bin"]] = sample["score"]
        if 10 * np.count_nonzero(usual_score.take(sample["bin"]) == sample["score"]) < length(sample):
            break
        is_tied = usual_score.take(rows["bin"]) == rows["score"]
        others = take(rows, np.flatnonzero(~is_tied))
        if histogram and not np.isfinite(usual_score.take(others["bin"])).any():
            sums = take(histogram, np.flatnonzero(np.isfinite(usual_score.take(histogram["bin"]))))
        else:
            tied = take(rows, np.flatnonzero(is_tied))
            sums = sum_by(
                {key: tied[key] for key in ("cell", "bin")}, {name: tied[name] for name in SUMS if name in tied}
            )
        parts.append(sums | {"score": usual_score.take(sums["bin"])})
        rows, histogram = others, None
        if not length(rows):
            break
    counted = concatenate([*parts, with_sums(rows)])
    return {name: counted[name] for name in counted if name != "bin"}
