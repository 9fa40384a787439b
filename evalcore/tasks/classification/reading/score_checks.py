"""Refusing scores that mean something other than the spec says.

What a run has counted can only raise the suspicion. In that rare case, the columns are read again to settle it.
"""

from collections.abc import Collection, Mapping

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.labels import has_label, spellings_of
from evalcore.sources import Column, Kind, Source
from evalcore.sources.columns import CLASS_PLACEHOLDER
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.score_columns import SUM_TOLERANCE, sample_batches

MIN_ROWS_NEVER_POSITIVE = 20
"""With fewer, an honest model may well have no score below 0.5 and none above its threshold."""


def refuse_stray_columns(spec: ClassificationSpec, plan: Plan, source: Source, unseen: Collection[str]) -> None:
    """A pattern such as p_{class} also fits p_max. `unseen` are the classes from it that no row has as its label."""
    name, model = next((name, model) for name, model in spec.models.items() if model.scores)
    if not unseen or not isinstance(model.scores, str) or CLASS_PLACEHOLDER not in model.scores:
        return
    classes = plan.logged_classes
    if any(set(classes) == set(map(str, range(first, first + len(classes)))) for first in (0, 1)):
        return
    fixed = dict(zip(classes, plan.models[spec.model_names.index(name)].logged, strict=True))
    is_word_among_numbers = all(label.isdigit() != (label in unseen) for label in classes)
    if is_word_among_numbers or not _add_up_to_one(source, {key: plan.columns[key] for key in fixed.values()}):
        strays = [plan.columns[fixed[label]].name for label in classes if label in unseen]
        raise EvalcoreError(
            f"The pattern {model.scores!r} fits {listing(strays)}, which may be no class's scores: no row has the "
            f"label {listing(label for label in classes if label in unseen)}. List the real classes in `classes`."
        )


def _add_up_to_one(source: Source, columns: Mapping[str, Column]) -> bool:
    for frame in sample_batches(source, columns):
        sums = frame.sum_horizontal(ignore_nulls=False).drop_nulls().drop_nans()
        if len(sums):
            return bool(((sums - 1).abs() <= SUM_TOLERANCE).all())
    return False


def refuse_confidence_as_score(
    spec: ClassificationSpec, source: Source, name: str, positive: str, lowest_score: float
) -> None:
    """The confidence in a binary prediction is never below 0.5, and is high for sure negatives too."""
    model = spec.models[name]
    if not (model.score and model.prediction) or model.scale or lowest_score < 0.5:
        return
    by_prediction = _scores_by_prediction(source, model.score, model.prediction, positive)
    negatives, positives = by_prediction.get(False), by_prediction.get(True)
    if not negatives or negatives["high"] == 0.5:
        return
    if positives:
        # Any one threshold keeps the two apart. Thresholds that differ by slice let them overlap, but only in part.
        is_confidence = negatives["high"] > positives["low"] and (
            negatives["high"] > positives["mean"] or positives["low"] < (negatives["low"] + negatives["mean"]) / 2
        )
    else:
        is_confidence = negatives["rows"] >= MIN_ROWS_NEVER_POSITIVE and negatives["low"] < negatives["high"]
    if is_confidence:
        raise EvalcoreError(
            f"The column {model.score!r} seems to be the confidence in {model.prediction!r}, not a score for the class "
            f"{positive!r}: it is never below 0.5, and reaches {negatives['high']:g} where the other class is "
            f'predicted. If so, give the model {name!r} scale = "confidence". If not, give the score and the '
            "prediction as two models."
        )


def _scores_by_prediction(source: Source, score: str, prediction: str, positive: str) -> dict[bool, dict[str, float]]:
    """The range and the mean of the scores from 0.5 to 1, by whether the prediction is positive."""
    columns = {"score": Column(score, Kind.NUMBER), "prediction": Column(prediction, Kind.KEY)}
    scores, parts = pl.col("score").cast(pl.Float64), []
    for partition in source.partitions():
        for batch in source.reading.batches(partition, columns):
            frame = batch.frame.filter(scores.is_between(0.5, 1), pl.col("prediction").is_not_null())
            groups = frame.group_by(is_positive=has_label(frame["prediction"], spellings_of(positive)))
            parts.append(groups.agg(low=scores.min(), high=scores.max(), total=scores.sum(), rows=pl.len().cast(int)))
    totals = pl.concat(parts).group_by("is_positive").agg(pl.min("low"), pl.max("high"), pl.sum("total", "rows"))
    return {row["is_positive"]: row for row in totals.with_columns(mean=pl.col("total") / pl.col("rows")).to_dicts()}
