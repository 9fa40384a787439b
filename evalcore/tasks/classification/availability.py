"""Which metrics a model's scores allow, and why it lacks the others."""

from collections.abc import Sequence
from typing import NamedTuple

from evalcore.metrics import Metric, Needs, names_of
from evalcore.tasks.classification.reading.plan import ModelPlan


class ScoreRange(NamedTuple):
    """Of all of a model's scores."""

    low: float = 0
    high: float = 1
    outside: int = 0
    """The rows with a score that lies outside [0, 1] by more than rounding."""


def are_probabilities(model: ModelPlan, scores: ScoreRange) -> bool:
    return bool(model.scores) and model.scale != "raw" and not scores.outside


def unavailable_metrics(
    metrics: Sequence[Metric], model: ModelPlan, scores: ScoreRange, *, with_figures: bool
) -> dict[str, str]:
    """The reasons, by metric. A period's rows go without figures, since those change as the log grows."""

    def because(reason: str, *needs: Needs) -> dict[str, str]:
        return dict.fromkeys(names_of(metrics, *needs), reason)

    if not model.scores:
        return because("the model has no scores", Needs.RANKING, Needs.PROBABILITIES, Needs.GROUPS)
    if are_probabilities(model, scores):
        return {}
    cause = 'the scale is "raw"' if model.scale == "raw" else "some scores lie outside [0, 1]"
    if model.scale != "raw" and with_figures:
        extreme = scores.low if -scores.low > scores.high - 1 else scores.high
        cause += f" (in {scores.outside:,} {'row' if scores.outside == 1 else 'rows'}, as far as {extreme:.7g})"
    reasons = because(f"the scores are not probabilities: {cause}", Needs.PROBABILITIES)
    if model.predicts_by_threshold and model.threshold is None:
        reasons |= because(f"needs a threshold, since {cause}", Needs.COUNTS, Needs.MATRIX)
    if len(model.scores) > 1 and model.scale is None and not model.is_multilabel:
        # A softmax changes the order within a column, so the two readings give different curves.
        reasons |= because(f'needs the model\'s `scale`, "logits" or "raw", since {cause}', Needs.RANKING)
    return reasons
