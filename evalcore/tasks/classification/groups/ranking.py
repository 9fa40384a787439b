"""Ranking the rows within each group, and summing up what the ranks of the positives give."""

from collections.abc import Sequence

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, is_first, positions, run_lengths, run_starts
from evalcore.tasks.classification.scoring.ordering import in_rank_order


def number_groups(hashes: Array) -> tuple[Array, int]:
    """A small number for each row's hash, and a limit on those numbers. A hash table is quicker here than a sort."""
    size = 2 << len(hashes).bit_length()
    numbers, table = (hashes & np.uint64(size - 1)).view(np.int64), np.empty(size, np.uint64)
    table[numbers] = hashes
    displaced = np.flatnonzero(table.take(numbers) != hashes)
    distinct, numbers[displaced] = np.unique(hashes.take(displaced), return_inverse=True)
    numbers[displaced] += size
    return numbers, size + len(distinct)


def hits_of(group: Array, rows: Columns, ks: Sequence[int]) -> Columns:
    """A row for each score that a positive has in its `group`, as sql/metrics/groups.sql takes them.

    `rows` have a `score`, are `positive` or not, and may have a `gain`.
    The result counts the `positives` with that score and their `gain`, the `positives_above` it in the group, and the
    group's own rows and positives. For each k, it has the DCG of the group's best order.
    """
    numbers, edges, rows = in_rank_order(group, rows)
    is_tied = np.append(~is_first(rows["score"]), False)
    is_tied[edges] = False
    positives, tied = np.flatnonzero(rows["positive"]), np.flatnonzero(is_tied)
    # Distinct scores are numbered by way of the rows that repeat one, which are mostly few.
    tie_of, distinct_before = positives - np.searchsorted(tied, positives, "right"), tied - np.arange(len(tied))
    group_of = np.arange(len(numbers)).repeat(np.diff(np.searchsorted(positives, edges)))
    starts, firsts = run_starts(tie_of), run_starts(group_of)
    counts = run_lengths(firsts, len(positives))
    group_positives, place_in_group = np.repeat(counts, counts), positions(np.zeros_like(counts), counts)
    gains = rows["gain"].take(positives) if "gain" in rows else np.ones(len(positives))
    own, tie = group_of.take(starts), tie_of.take(starts)
    hits = {
        "group": numbers.take(own),
        "above": tie + np.searchsorted(distinct_before, tie, "right") - edges.take(own),
        "through": tie + 1 + np.searchsorted(distinct_before, tie + 1, "right") - edges.take(own),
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
