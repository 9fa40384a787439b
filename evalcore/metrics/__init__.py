"""Every metric, declared once. Tables, gates, summaries and the report follow from these lists.

A metric's formula and error bound are in the file of `sql/metrics` that is named after what it needs.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

ALL_AVERAGES = ("macro", "weighted", "micro")


class Needs(Enum):
    COUNTS = "counts"
    """One class's true and false positives and negatives."""
    MATRIX = "matrix"
    """The whole confusion matrix."""
    RANKING = "ranking"
    """Scores, of which only the order matters."""
    PROBABILITIES = "probabilities"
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
    Metric("mcc", "Matthews correlation", Needs.MATRIX, averages=()),
    Metric("kappa", "Cohen's kappa", Needs.MATRIX, averages=()),
    Metric("roc_auc", "ROC AUC", Needs.RANKING),
    Metric("roc_auc_ovo", "One-vs-one ROC AUC", Needs.RANKING, averages=("macro", "weighted")),
    Metric("average_precision", "Average precision", Needs.RANKING),
    Metric("ks", "Kolmogorov–Smirnov", Needs.RANKING, merge="max"),
    Metric("log_loss", "Log loss", Needs.PROBABILITIES, higher_is_better=False),
    Metric("brier", "Brier score", Needs.PROBABILITIES, higher_is_better=False),
    Metric("ece", "Expected calibration error", Needs.PROBABILITIES, higher_is_better=False),
    Metric("coverage", "Coverage", Needs.ROWS, averages=()),
    Metric("psi", "Population stability index", Needs.SCORES, higher_is_better=False, averages=("macro",)),
)

_COCO_TITLES = {
    "ap": "AP",
    "ap_50": "AP50",
    "ap_75": "AP75",
    **{f"ap_{size}": f"AP, {size} boxes" for size in ("small", "medium", "large")},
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


def names_of(metrics: tuple[Metric, ...], *needs: Needs) -> list[str]:
    """Of those that have one of these needs, or else of all."""
    return [metric.name for metric in metrics if not needs or metric.needs in needs]
