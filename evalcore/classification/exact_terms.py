"""The score metrics of one series, added up from its raw scores one range at a time.

These are the formulas of `sql/formulas` for bins that each hold one score. They are repeated here because
SQL over a row for every score is ten times slower than NumPy over sorted arrays.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from evalcore.classification.bins import Floats

EPSILON = np.finfo(np.float64).eps
TENTHS = np.linspace(0, 1, 11)[1:-1]


class Side:
    """The positives or the negatives of a series within one range of scores."""

    def __init__(self, scores: Floats, weights: Floats | None) -> None:
        self.weights = None if weights is None else weights.take(scores.argsort())
        self.scores = np.sort(scores).astype(np.float64, copy=False)
        self._from_the_top = None if self.weights is None else np.append(self.weights[::-1].cumsum()[::-1], 0)
        self.total = float(len(scores) if self._from_the_top is None else self._from_the_top[0])

    def above_and_from(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """The weight strictly above each threshold, and the weight at or above it."""
        first = np.searchsorted(self.scores, thresholds)
        after = first.copy()
        if len(self.scores):
            tied = np.flatnonzero(self.scores.take(first, mode="clip") == thresholds)
            after[tied] = np.searchsorted(self.scores, thresholds[tied], "right")
        return self.weight_from(after), self.weight_from(first)

    def weight_from(self, places: np.ndarray) -> Floats:
        return self.total - places if self._from_the_top is None else self._from_the_top.take(places)

    def sum(self, values: Floats, rows: slice = slice(None)) -> float:
        return float(values.sum() if self.weights is None else (values * self.weights[rows]).sum())


class Stretch(NamedTuple):
    """What one range of scores adds to a series. The arrays have an entry for each distinct positive score."""

    positive: float
    negative: float
    tp_above: Floats
    tp: Floats
    fp_above: Floats
    fp: Floats
    balanced: float
    balanced_wins: float
    losses: Floats
    """The positives' and the negatives' log loss, the squared error, and label minus score in each tenth."""


def measure(positives: Side, negatives: Side, balanced: Side | None, *, probabilities: bool) -> Stretch:
    scores = positives.scores
    starts = np.flatnonzero(np.diff(scores, prepend=-np.inf))
    thresholds = scores.take(starts)
    tp = positives.weight_from(starts)
    tp_above = np.append(tp[1:], 0)[: len(tp)]
    wins = 0.0
    if balanced:
        above, reached = balanced.above_and_from(thresholds)
        wins = float(((tp - tp_above) * (balanced.total - (above + reached) / 2)).sum())
    return Stretch(
        positives.total,
        negatives.total,
        tp_above,
        tp,
        *negatives.above_and_from(thresholds),
        balanced.total if balanced else 0,
        wins,
        _losses(positives, 1) + _losses(negatives, 0) if probabilities else np.zeros(13),
    )


def _losses(side: Side, label: int) -> Floats:
    sums = np.zeros(13)
    truth = side.scores if label else 1 - side.scores
    sums[1 - label] = -side.sum(np.log(np.maximum(truth, EPSILON)))
    error = label - side.scores
    edges = np.concatenate([[0], np.searchsorted(side.scores, TENTHS, "right"), [len(error)]])
    for tenth in np.flatnonzero(np.diff(edges)):
        rows = slice(edges[tenth], edges[tenth + 1])
        sums[3 + tenth] = side.sum(error[rows], rows)
    sums[2] = side.sum(np.square(error, out=error))
    return sums


@dataclass
class ExactSeries:
    all_positive: float
    all_negative: float
    tp: float = 0
    fp: float = 0
    wins: float = 0
    balanced: float = 0
    balanced_wins: float = 0
    precisions: float = 0
    gap: float = 0
    losses: Floats = field(default_factory=lambda: np.zeros(13))

    def add(self, stretch: Stretch) -> None:
        """Stretches must come from the highest scores down."""
        weight = stretch.tp - stretch.tp_above
        tp, fp = self.tp + stretch.tp, self.fp + stretch.fp
        self.wins += self.tp * stretch.negative
        self.wins += float((weight * (stretch.negative - (stretch.fp_above + stretch.fp) / 2)).sum())
        self.balanced_wins += self.tp * stretch.balanced + stretch.balanced_wins
        self.precisions += float((weight * tp / (tp + fp)).sum())
        if len(weight) and self.all_negative:
            # TPR - FPR peaks just after a positive score, and bottoms out just before one.
            after = tp / self.all_positive - fp / self.all_negative
            before = (tp - weight) / self.all_positive - (self.fp + stretch.fp_above) / self.all_negative
            self.gap = max(self.gap, after.max(), -before.min())
        self.tp += stretch.positive
        self.fp += stretch.negative
        self.balanced += stretch.balanced
        self.losses += stretch.losses

    def metrics(self) -> dict[str, float | None]:
        total, has_both = self.tp + self.fp, self.tp > 0 and self.fp > 0
        auc = min(self.wins / (self.tp * self.fp), 1) if has_both else None
        return {
            "auc": auc,
            "ovo": min(self.balanced_wins / (self.tp * self.balanced), 1) if has_both and self.balanced else auc,
            "average_precision": min(self.precisions / self.tp, 1) if self.tp else None,
            "ks": min(self.gap, 1) if has_both else None,
            "positive_log_loss": self.losses[0] / total,
            "log_loss": self.losses[:2].sum() / total,
            "brier": self.losses[2] / total,
            "ece": np.abs(self.losses[3:]).sum() / total,
        }
