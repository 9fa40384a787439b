"""The rows of `metrics` and `comparisons` for a range of views, from their confusion counts and their series."""

from dataclasses import dataclass
from statistics import NormalDist

import polars as pl

from evalcore.engine import Engine, shared_engine
from evalcore.metrics import CLASSIFICATION_METRICS, METRICS, Needs, names_of
from evalcore.tasks.classification.reading.classes import Classes

METRIC = pl.Enum(names_of(CLASSIFICATION_METRICS))
SCORE_METRICS = names_of(CLASSIFICATION_METRICS, Needs.RANKING, Needs.PROBABILITIES)
SCORE_METRIC_NAMES = pl.DataFrame(
    {"metric": SCORE_METRICS, "has_micro_average": ["micro" in METRICS[name].averages for name in SCORE_METRICS]}
)
NO_SERIES = pl.DataFrame(
    schema={"view": pl.Int32, "class": pl.Int32}
    | dict.fromkeys(["roc_auc_low", "roc_auc_high", "own_class_log_loss"], pl.Float64)
    | {f"{name}{suffix}": pl.Float64 for name in SCORE_METRICS for suffix in ("", "_bound")}
)


@dataclass(frozen=True)
class ModelCounts:
    """What is known of one model in some views."""

    confusion: pl.DataFrame
    series: pl.DataFrame
    """A row for each `view` and `class`, with a column for each metric of scores and one for its bound."""
    unnormalized: pl.DataFrame
    """For each `view` that has any, the `count` of rows whose scores do not sum to 1."""
    unavailable: dict[str, str]
    """Why the model has no such metric."""


def metrics_of(counts: ModelCounts, classes: Classes, level: float) -> pl.DataFrame:
    z, is_multiclass = NormalDist().inv_cdf((1 + level) / 2), classes.positive is None
    series = pl.concat([NO_SERIES, counts.series], how="diagonal")
    reasons = pl.DataFrame(list(counts.unavailable.items()), {"metric": pl.String, "reason": pl.String}, orient="row")
    with shared_engine() as engine:
        names = pl.DataFrame({"name": classes.names}).with_row_index("class").cast({"class": pl.Int32})
        engine.register(confusion=counts.confusion, classes=names)
        engine.register(class_counts=engine.query("classification/class_counts"))
        engine.register(counts=engine.query("classification/judged_classes", positive=classes.positive))
        engine.register(
            rates=engine.query("metrics/counts", z=z),
            score_metric_names=SCORE_METRIC_NAMES,
            score_metrics=_one_row_a_metric(series),
            matrix_metrics=engine.query("metrics/matrix", z=z),
        )
        engine.register(class_metrics=(by_class := engine.query("classification/class_metrics")))
        engine.register(series=series, unnormalized=counts.unnormalized, unavailable=reasons)
        averages = _averages(engine) if is_multiclass else [pl.DataFrame(schema={"average": pl.String})]
        engine.register(numbers=pl.concat([by_class, *averages], how="diagonal_relaxed"))
        metrics = engine.query("classification/metrics", is_multiclass=is_multiclass)
    return metrics.cast({"metric": METRIC}).sort("view", "metric", "class", "average", nulls_last=True)


def _averages(engine: Engine) -> list[pl.DataFrame]:
    # The weighted one-vs-one AUC is not the weighted mean of the classes'.
    plain = engine.query("metrics/averages").filter(
        (pl.col("metric") != "roc_auc_ovo") | (pl.col("average") == "macro")
    )
    engine.register(averages=plain)
    return [plain, engine.query("classification/multiclass_metrics")]


def _one_row_a_metric(series: pl.DataFrame) -> pl.DataFrame:
    def rows(name: str) -> pl.LazyFrame:
        low, high = (
            pl.col(end) if end in series else pl.lit(None, pl.Float64) for end in (f"{name}_low", f"{name}_high")
        )
        return series.lazy().select(
            "view", "class", metric=pl.lit(name), value=name, error_bound=f"{name}_bound", ci_low=low, ci_high=high
        )

    return pl.concat(map(rows, SCORE_METRICS), parallel=False).collect()


def accuracy_tests(pairs: pl.DataFrame, is_weighted: bool) -> pl.DataFrame:
    """`pairs` counts each `model`'s rows by `view`, `actual`, `predicted` and the `baseline`'s prediction."""
    with shared_engine() as engine:
        engine.register(pairs=pairs)
        return engine.query("classification/mcnemar", is_weighted=is_weighted)


def macro_curves(class_curves: pl.DataFrame, resolution: int) -> pl.DataFrame:
    with shared_engine() as engine:
        engine.register(class_curves=class_curves.select("view", "class", "fpr", "tpr"))
        curves = engine.query("classification/macro_curve", resolution=resolution, longest_whole=10 * resolution)
    return curves.sort("view", "fpr", "tpr").with_columns(average=pl.lit("macro"))
