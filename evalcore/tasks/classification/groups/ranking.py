"""Ranking the rows within each group, and summing up what the ranks of the positives give."""

from collections.abc import Sequence

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, is_first, positions, run_lengths, run_starts
from evalcore.tasks.classification.scoring.ordering import in_rank_order


def in_group_order(hashes: Array) -> tuple[Array, Array]:
    """An order that puts equal hashes side by side, and whether each place in it starts a group."""
    row_bits = np.uint64(len(hashes).bit_length())
    packed = hashes << row_bits | np.arange(len(hashes), dtype=np.uint64)
    packed.sort()  # several times as fast as `argsort`
    order = (packed & (np.uint64(1) << row_bits) - np.uint64(1)).view(np.int64)
    begins = is_first(hashes.take(order))
    if begins.sum() != np.count_nonzero(np.diff(packed >> row_bits)) + 1:  # the bits that did not fit tell some apart
        order = np.argsort(hashes)
        begins = is_first(hashes.take(order))
    return order, begins


def hits_of(group: Array, rows: Columns, ks: Sequence[int]) -> Columns:
    """A row for each score that a positive has in its `group`, as sql/metrics/groups.sql takes them.

    Groups count from 0. `rows` have a `score`, are `positive` or not, and may have a `gain`.
    The result counts the `positives` with that score and their `gain`, the `positives_above` it in the group, and the
    group's own rows and positives. For each k, it has the DCG of the group's best order.
    """
    _, edges, rows = in_rank_order(group, rows)
    begins = np.append(is_first(rows["score"]), True)
    begins[edges] = True
    positives, ties = np.flatnonzero(rows["positive"]), np.flatnonzero(begins)
    tie_of, group_of = begins.cumsum(dtype=np.int32).take(positives) - 1, np.sort(group).take(positives)
    starts, firsts = run_starts(tie_of), run_starts(group_of)
    counts = run_lengths(firsts, len(positives))
    group_positives, place_in_group = np.repeat(counts, counts), positions(np.zeros_like(counts), counts)
    gains = rows["gain"].take(positives) if "gain" in rows else np.ones(len(positives))
    own, tie = group_of.take(starts), tie_of.take(starts)
    hits = {
        "group": own,
        "above": ties.take(tie) - edges.take(own),
        "through": ties.take(tie + 1) - edges.take(own),
        "positives": run_lengths(starts, len(positives)),
        "positives_above": place_in_group.take(starts),
        "gain": np.add.reduceat(gains, starts),
        "group_rows": np.diff(edges).take(own),
        "group_positives": group_positives.take(starts),
    }
    best_first = gains.take(np.lexsort((-gains, group_of))) if "gain" in rows else gains
    discounted = best_first / np.log2(2 + place_in_group) if ks else best_first
    for k in ks:
        hits[f"ideal_dcg_{k}"] = np.bincount(group_of, discounted * (place_in_group < k)).take(own)
    return hits | {"reciprocal_rank": _reciprocal_ranks(hits)}


def discounts(k: int) -> list[float]:
    return [0.0, *np.cumsum(1 / np.log2(np.arange(2, k + 2))).tolist()]


def _reciprocal_ranks(hits: Columns) -> Array:
    """Of the first positive among equal scores, as a mean over all their orders."""
    found = 1 / (hits["above"] + 1)
    sizes = hits["through"] - hits["above"]
    if len(tied := np.flatnonzero((sizes > hits["positives"]) & (hits["positives_above"] == 0))):
        places = sizes[tied] - hits["positives"][tied] + 1
        owner, passed = np.repeat(np.arange(len(tied)), places), positions(np.zeros_like(places), places)
        size, positives = sizes[tied][owner], hits["positives"][tied][owner]
        log_factorial = np.append(0, np.log(np.arange(1, size.max() + 1)).cumsum())

        def log_choices(of: Array, chosen: Array) -> Array:
            return np.asarray(log_factorial[of] - log_factorial[chosen] - log_factorial[of - chosen])

        chance = np.exp(log_choices(size - passed - 1, positives - 1) - log_choices(size, positives))
        found[tied] = np.bincount(owner, chance / (hits["above"][tied][owner] + passed + 1))
    return np.asarray(found)
