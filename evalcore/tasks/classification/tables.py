"""The rows of `metrics` and `comparisons` for a range of views, from their confusion counts and their series."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from evalcore.engine import Engine, shared_engine
from evalcore.metrics import CLASSIFICATION_METRICS, METRICS, Needs, names_of, z_score
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.aggregating.confusion import WHOLE_SET
from evalcore.tasks.classification.reading.classes import Classes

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
    top_k: pl.DataFrame | None
    within_groups: pl.DataFrame | None
    """Finished rows, by `view` and `metric`."""
    unavailable: dict[str, str]
    """Why the model has no such metric."""


def metrics_of(counts: ModelCounts, classes: Classes, spec: ClassificationSpec) -> pl.DataFrame:
    z, is_multiclass = z_score(spec.level), classes.positive is None
    series = pl.concat([NO_SERIES, counts.series], how="diagonal")
    reasons = pl.DataFrame(list(counts.unavailable.items()), {"metric": pl.String, "reason": pl.String}, orient="row")
    with shared_engine() as engine:
        names = pl.DataFrame({"name": classes.names}).with_row_index("class").cast({"class": pl.Int32})
        engine.register(confusion=counts.confusion, classes=names)
        if spec.is_multilabel:
            engine.register(class_counts=engine.query("classification/label_counts"))
            matrix_metrics = engine.query("metrics/label_sets", z=z, whole_set=WHOLE_SET)
        else:
            engine.register(class_counts=engine.query("classification/class_counts"))
            matrix_metrics = engine.query("metrics/matrix", z=z)
        engine.register(counts=engine.query("classification/judged_classes", positive=classes.positive))
        engine.register(
            rates=engine.query("metrics/counts", z=z),
            score_metric_names=SCORE_METRIC_NAMES.filter(pl.col("metric").is_in(names_of(spec.metrics))),
            score_metrics=_one_row_a_metric(series),
            matrix_metrics=matrix_metrics,
        )
        engine.register(class_metrics=(by_class := engine.query("classification/class_metrics")))
        engine.register(series=series, unnormalized=counts.unnormalized, unavailable=reasons)
        averages = [pl.DataFrame(schema={"average": pl.String})]
        if is_multiclass:
            averages = [engine.query("metrics/averages")] if spec.is_multilabel else _averages(engine)
        further = _further_metrics(engine, counts, spec, z)
        engine.register(numbers=pl.concat([by_class, *averages, *further], how="diagonal_relaxed"))
        return engine.query("classification/metrics", is_multiclass=is_multiclass)


def _further_metrics(engine: Engine, counts: ModelCounts, spec: ClassificationSpec, z: float) -> Iterator[pl.DataFrame]:
    """Those that only some specs ask for."""
    names = names_of(spec.metrics)
    if "kappa_quadratic" in names:
        yield engine.query("metrics/ordered_classes")
    if counts.top_k is not None:
        engine.register(top_k=counts.top_k)
        yield engine.query("metrics/top_k", z=z, ks=spec.ks)
    if counts.within_groups is not None:
        yield counts.within_groups
    elif counts.top_k is None and (
        lacking := [*names_of(spec.metrics, Needs.GROUPS), *(name for name in names if name.startswith("accuracy_at"))]
    ):
        yield counts.confusion.select(pl.col("view").unique()).join(pl.DataFrame({"metric": lacking}), how="cross")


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
