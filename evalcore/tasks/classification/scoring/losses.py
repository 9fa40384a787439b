"""The sums behind log loss, the Brier score and calibration, for each series and tenth of the range from 0 to 1.

A score that is known only by its bin counts as the bin's middle. Each `_error` says how far a sum may then be off.
"""

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, run_lengths, run_starts
from evalcore.tasks.classification.aggregating.bins import cuts_reached
from evalcore.tasks.classification.scoring.tally import weight_of

EPSILON = np.finfo(np.float64).eps
"""scikit-learn clips probabilities to this."""
MAX_LOG_LOSS = -np.log(EPSILON)
TENTHS = np.nextafter(np.linspace(0, 1, 11)[1:-1], 1).tolist()
"""Where each but the first starts. As in scikit-learn, a tenth includes its upper edge."""
FACTORS_PER_LOG = 19
"""A product of this many clipped probabilities still fits a float64."""
ERRORS = ("score_error", "log_loss_error", "squared_error_error", "tenth_error")


def losses_of_bins(tally: Columns) -> Columns:
    low, high = tally["score_min"].clip(0, 1), tally["score_max"].clip(0, 1)
    positive, negative = (weight_of(tally, side).astype(np.float64, copy=False) for side in ("positive", "negative"))
    tenth = cuts_reached(low, TENTHS)
    starts = run_starts(tally["series"], tenth)
    half = (high - low) / 2
    middle = low + half
    chances = middle.clip(EPSILON, 1), (1 - middle).clip(EPSILON, 1)
    weight = positive + negative

    def total(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    # Only a tenth's highest bin can reach into the next. Its rows may belong there, which would change both.
    top_edge = np.append(TENTHS, np.inf).take(tenth.take(starts))
    carried = 2 * np.maximum(positive[starts] * (1 - low[starts]), negative[starts] * high[starts])
    errors = positive * (1 - middle), negative * middle
    return {
        "series": tally["series"].take(starts),
        "tenth": tenth.take(starts),
        "count": total(tally["positives"]) + total(tally["negatives"]),
        "weight": total(weight),
        "positive_weight": total(positive),
        "score_sum": total(weight * middle),
        "positive_log_loss": -total(positive * np.log(chances[0])),
        "negative_log_loss": -total(negative * np.log(chances[1])),
        "squared_error": total(errors[0] * (1 - middle) + errors[1] * middle),
        "score_error": total(weight * half),
        "log_loss_error": total(_log_loss_errors(low, high, positive, negative)),
        "squared_error_error": total(half * (2 * (errors[0] + errors[1]) + weight * half)),
        "tenth_error": np.where(high[starts] >= top_edge, carried, 0),
    }


def log_loss_errors(tally: Columns) -> Array:
    """Each bin's part of `log_loss_error`."""
    low, high = tally["score_min"].clip(0, 1), tally["score_max"].clip(0, 1)
    return _log_loss_errors(low, high, weight_of(tally, "positive"), weight_of(tally, "negative"))


def _log_loss_errors(low: Array, high: Array, positive: Array, negative: Array) -> Array:
    # A loss changes fastest where the true class's probability is lowest.
    steepest = positive / low.clip(EPSILON, 1) + negative / (1 - high).clip(EPSILON, 1)
    return np.asarray(np.minimum((high - low) / 2 * steepest, MAX_LOG_LOSS * (positive + negative)))


def losses_of_rows(series: Array, edges: Array, scores: Array, positives: Array, weights: Array | None) -> Columns:
    """The exact sums. Each series' rows lie between two `edges` in rank order, and `positives` are row numbers."""
    tenth = cuts_reached(scores, TENTHS)
    starts = np.union1d(run_starts(tenth), edges[:-1])
    sizes = run_lengths(starts, len(scores))
    firsts = np.searchsorted(positives, starts)
    filled = np.flatnonzero(run_lengths(firsts, len(positives)))
    own_weights = None if weights is None else weights.take(positives)

    def of_positives(values: Array) -> Array:
        sums = np.zeros(len(starts))  # `bincount` would add one by one, and lose digits
        sums[filled] = np.add.reduceat(values if own_weights is None else values * own_weights, firsts[filled])
        return sums

    def of_negatives(values: Array) -> Array:
        return np.add.reduceat(values if weights is None else values * weights, starts)

    negative = scores.clip(0, 1).astype(np.float64, copy=False)
    positive = negative.take(positives)
    negative[positives] = 0  # a negative with this score adds nothing to any sum
    score_sum = of_negatives(negative) + of_positives(positive)
    work = np.square(negative)
    squared_error = of_negatives(work) + of_positives(np.square(1 - positive))
    np.subtract(1, negative, out=work).clip(EPSILON, 1, out=work)
    return {
        "series": series.take(np.searchsorted(edges, starts, "right") - 1),
        "tenth": tenth.take(starts),
        "count": sizes,
        "weight": sizes.astype(np.float64) if weights is None else np.add.reduceat(weights, starts),
        "positive_weight": of_positives(np.ones(len(positives))),
        "score_sum": score_sum,
        "positive_log_loss": -of_positives(np.log(positive.clip(EPSILON, 1))),
        "negative_log_loss": -(_sums_of_logs(work, starts) if weights is None else of_negatives(np.log(work))),
        "squared_error": squared_error,
    } | dict.fromkeys(ERRORS, np.zeros(len(starts)))


def _sums_of_logs(values: Array, starts: Array) -> Array:
    """Of each run that begins at one of `starts`. Multiplying is far quicker than taking a logarithm."""
    is_first = np.zeros(len(values), np.bool_)
    is_first[::FACTORS_PER_LOG] = is_first[starts] = True
    firsts = np.flatnonzero(is_first)
    return np.asarray(np.add.reduceat(np.log(np.multiply.reduceat(values, firsts)), np.searchsorted(firsts, starts)))
