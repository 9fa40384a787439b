"""Every metric, declared once. Tables, gates, summaries and the report follow from these lists.

A metric's formula and error bound are in the file of `sql/metrics` that is named after what it needs.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from statistics import NormalDist
from typing import Literal

ALL_AVERAGES = ("macro", "weighted", "micro")
POSITIVE, SIGNED = (0, math.inf), (-1, 1)
NOISE_OF_TEN_BINS = 2.5
"""Even a calibrated model has 0.8 of a standard error in each bin, and those add up to 0.8 √10 of the whole's."""


class Needs(Enum):
    COUNTS = "counts"
    """One class's true and false positives and negatives."""
    LABELS = "labels"
    """Only the true classes."""
    MATRIX = "matrix"
    """The whole confusion matrix."""
    RANKING = "ranking"
    """Scores, of which only the order matters."""
    PROBABILITIES = "probabilities"
    GROUPS = "groups"
    """The order of the scores within each `group`."""
    SCORES = "scores"
    """Scores by period, with or without their labels."""
    ROWS = "rows"
    """Only how many rows a model scored."""
    BOXES = "boxes"


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    needs: Needs
    higher_is_better: bool = True
    averages: tuple[str, ...] = ALL_AVERAGES
    merge: Literal["sum", "max"] = "sum"
    """How a ranking metric's values and bounds for ranges of scores make those of the whole series."""
    limits: tuple[float, float] = (0, 1)
    """Its interval stays between these."""
    bias: float = 0.0
    """By how many standard errors a sample's value may lie too high on average."""


PRECISION = Metric("precision", "Precision", Needs.COUNTS)
RECALL = Metric("recall", "Recall", Needs.COUNTS)
F1 = Metric("f1", "F1", Needs.COUNTS)

CLASSIFICATION_METRICS = (
    Metric("accuracy", "Accuracy", Needs.MATRIX, averages=()),
    Metric("balanced_accuracy", "Balanced accuracy", Needs.MATRIX, averages=()),
    PRECISION,
    RECALL,
    Metric("specificity", "Specificity", Needs.COUNTS),
    F1,
    Metric("npv", "Negative predictive value", Needs.COUNTS),
    Metric("lr_positive", "Positive likelihood ratio", Needs.COUNTS, limits=POSITIVE),
    Metric("lr_negative", "Negative likelihood ratio", Needs.COUNTS, higher_is_better=False, limits=POSITIVE),
    Metric("jaccard", "Jaccard index", Needs.COUNTS),
    Metric("mcc", "Matthews correlation", Needs.MATRIX, averages=(), limits=SIGNED),
    Metric("kappa", "Cohen's kappa", Needs.MATRIX, averages=(), limits=SIGNED),
    Metric("kappa_quadratic", "Quadratic kappa", Needs.MATRIX, averages=(), limits=SIGNED),
    Metric("roc_auc", "ROC AUC", Needs.RANKING),
    Metric("roc_auc_ovo", "One-vs-one ROC AUC", Needs.RANKING, averages=("macro", "weighted")),
    Metric("average_precision", "Average precision", Needs.RANKING),
    Metric("ks", "Kolmogorov–Smirnov", Needs.RANKING, merge="max"),
    Metric("log_loss", "Log loss", Needs.PROBABILITIES, higher_is_better=False, limits=POSITIVE),
    Metric("normalized_entropy", "Normalized entropy", Needs.PROBABILITIES, higher_is_better=False, limits=POSITIVE),
    Metric("brier", "Brier score", Needs.PROBABILITIES, higher_is_better=False, limits=(0, 2)),
    Metric("ece", "Expected calibration error", Needs.PROBABILITIES, higher_is_better=False, bias=NOISE_OF_TEN_BINS),
    Metric(
        "adaptive_ece",
        "Calibration error over deciles",
        Needs.PROBABILITIES,
        higher_is_better=False,
        bias=NOISE_OF_TEN_BINS,
    ),
    Metric("calibration_ratio", "Calibration ratio", Needs.PROBABILITIES, limits=POSITIVE),
    Metric("base_rate", "Base rate", Needs.LABELS),
    Metric("group_auc", "AUC within groups", Needs.GROUPS, averages=()),
    Metric("mrr", "Mean reciprocal rank", Needs.GROUPS, averages=()),
    Metric("coverage", "Coverage", Needs.ROWS, averages=()),
    Metric("psi", "Population stability index", Needs.SCORES, higher_is_better=False, averages=("macro",)),
)
METRICS_AT_K = {
    "accuracy": Metric("accuracy", "Accuracy", Needs.RANKING, averages=()),
    "ndcg": Metric("ndcg", "NDCG", Needs.GROUPS, averages=()),
    "precision": Metric("precision", "Precision", Needs.GROUPS, averages=()),
    "recall": Metric("recall", "Recall", Needs.GROUPS, averages=()),
}
"""There is one of each for each `k`, such as ndcg_at_10."""

_COCO_TITLES = {
    "ap": "AP",
    "ap_50": "AP50",
    "ap_75": "AP75",
    **{f"ap_{size}": f"AP, {size} boxes" for size in ("small", "medium", "large")},
    "ar": "AR",
    **{f"ar_{limit}": f"AR at {limit}" for limit in (1, 10, 100)},
    **{f"ar_{size}": f"AR, {size} boxes" for size in ("small", "medium", "large")},
}
DETECTION_METRICS = (
    *(Metric(name, title, Needs.BOXES, averages=("macro", "weighted")) for name, title in _COCO_TITLES.items()),
    PRECISION,
    RECALL,
    F1,
)

METRICS = {metric.name: metric for metric in (*CLASSIFICATION_METRICS, *DETECTION_METRICS)}


def metric_named(name: str) -> Metric | None:
    if (match := re.fullmatch(r"(\w+)_at_([1-9]\d*)", name)) and (family := METRICS_AT_K.get(match[1])):
        return replace(family, name=name, title=f"{family.title} at {match[2]}")
    if match := re.fullmatch(r"ap_([1-9]\d?)", name):
        return replace(METRICS["ap_50"], name=name, title=f"AP{match[1]}")
    return METRICS.get(name)


def classification_metrics(ks: Sequence[int]) -> list[Metric]:
    at_k = (metric_named(f"{family}_at_{k}") for family in METRICS_AT_K for k in ks)
    return [*CLASSIFICATION_METRICS, *filter(None, at_k)]


def z_score(level: float) -> float:
    """How many standard errors a normal interval of this level reaches to each side."""
    return NormalDist().inv_cdf((1 + level) / 2)


def names_of(metrics: Sequence[Metric], *needs: Needs) -> list[str]:
    """Of those that have one of these needs, or else of all."""
    return [metric.name for metric in metrics if not needs or metric.needs in needs]
