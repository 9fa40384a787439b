"""One model's rows of the result tables."""

from collections.abc import Iterator

import polars as pl

from evalcore.engine import Engine
from evalcore.metric_names import CLASSIFICATION_METRICS, NEEDS_PROBABILITIES, NEEDS_RANKING, NEEDS_THRESHOLD
from evalcore.tasks.classification.classes import Classes
from evalcore.tasks.classification.plan import ModelPlan
from evalcore.tasks.classification.score_checks import refuse_confidence_as_score
from evalcore.tasks.classification.series import MICRO
from evalcore.tasks.classification.summaries import LOSS_COLUMNS, Scored, Summariser
from evalcore.tasks.classification.views import Views

_RANKING_COLUMNS = [
    f"{name}{suffix}" for name in ("auc", "ovo", "average_precision", "ks") for suffix in ("", "_bound")
]
_NO_SERIES = pl.DataFrame(
    schema={"view": pl.Int32, "class": pl.Int32, "positive_rows": pl.Int64}
    | dict.fromkeys(
        ["positive_weight", "negative_weight", "auc_standard_error", *_RANKING_COLUMNS, *LOSS_COLUMNS], pl.Float64
    )
)


def model_tables(
    summariser: Summariser, views: Views, model: ModelPlan, outcomes: pl.DataFrame, scored: Scored
) -> Iterator[tuple[str, pl.LazyFrame]]:
    """Parts of the tables, in which views and classes are still numbers."""
    if (positive := views.classes.positive) is not None:
        refuse_confidence_as_score(summariser.spec, model.name, views.classes.names[positive], summariser.extent.lowest)
    confusion = views.confusion(outcomes)
    unavailable = unavailable_metrics(model, summariser.extent.are_probabilities)
    yield "metrics", _metrics(summariser, views.classes, confusion, scored, unavailable).lazy()
    if "accuracy" not in unavailable:
        yield "confusion", confusion.lazy()
    if "roc_auc" in unavailable:
        return
    is_micro = pl.col("class") == MICRO
    named = {"class": pl.when(~is_micro).then("class"), "average": pl.when(is_micro).then(pl.lit("micro"))}
    for table, parts in scored.tables.items():
        for part in parts:
            yield table, part.with_columns(**named)
    if views.classes.positive is None:
        for curve in _macro_curves(summariser.engine, views, pl.concat(scored.tables["curves"]).filter(~is_micro)):
            yield "curves", curve.lazy().with_columns(average=pl.lit("macro"))


def unavailable_metrics(model: ModelPlan, are_probabilities: bool) -> dict[str, str]:
    if not model.scores:
        return dict.fromkeys(NEEDS_RANKING + NEEDS_PROBABILITIES, "the model has no scores")
    if are_probabilities and model.scale != "raw":
        return {}
    cause = 'the scale is "raw"' if model.scale == "raw" else "some scores lie outside [0, 1]"
    reasons = dict.fromkeys(NEEDS_PROBABILITIES, f"the scores are not probabilities: {cause}")
    if model.predicts_by_threshold and model.threshold is None:
        reasons |= dict.fromkeys(NEEDS_THRESHOLD, f"needs a threshold, since {cause}")
    if len(model.scores) > 1 and model.scale is None:
        # A softmax changes the order within a column, so the two readings give different curves.
        reasons |= dict.fromkeys(NEEDS_RANKING, f'needs the model\'s `scale`, "logits" or "raw", since {cause}')
    return reasons


def _metrics(
    summariser: Summariser, classes: Classes, confusion: pl.DataFrame, scored: Scored, unavailable: dict[str, str]
) -> pl.DataFrame:
    engine, z = summariser.engine, summariser.spec.z
    engine.register(
        confusion=confusion,
        classes=pl.DataFrame({"name": classes.names}).with_row_index("class").cast({"class": pl.Int32}),
        series=pl.concat([_NO_SERIES, *scored.series], how="diagonal"),
        unavailable=pl.DataFrame(list(unavailable.items()), {"metric": pl.String, "reason": pl.String}, orient="row"),
    )
    engine.create("classification/class_counts")
    engine.create("classification/class_metrics", positive=classes.positive, z=z)
    engine.create("classification/matrix_metrics", z=z)
    metrics = engine.query("classification/metrics", multiclass=classes.positive is None)
    return metrics.sort(
        "view", pl.col("metric").cast(pl.Enum(CLASSIFICATION_METRICS)), "class", "average", nulls_last=True
    )


def _macro_curves(engine: Engine, views: Views, class_curves: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    for group in views.groups:
        if not group.is_pool:
            curves = class_curves.filter(pl.col("view").is_between(*group.members["view"].sort()[[0, -1]]))
            engine.register(class_curves=curves.select("view", "class", "fpr", "tpr").collect())
            yield engine.query(
                "classification/macro_curve", resolution=group.curve_resolution, longest_whole=group.longest_whole_curve
            ).sort("view", "fpr", "tpr")
