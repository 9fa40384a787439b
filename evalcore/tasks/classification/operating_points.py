"""Thresholds that meet a goal, found on the ranked bins that the engine holds."""

import polars as pl

from evalcore.engine import Engine
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.merge import Extent


def find_operating_points(engine: Engine, spec: ClassificationSpec, extent: Extent) -> pl.DataFrame | None:
    asked = spec.operating_points
    listed = {
        "fpr": asked.fpr,
        "precision": asked.precision,
        "partial_auc": asked.partial_auc,
        "threshold": asked.thresholds,
    }
    switched = {"f1": asked.f1, "youden": asked.youden, "cost": asked.costs}
    requests: list[tuple[str, float | None]] = [(point, None) for point, is_on in switched.items() if is_on]
    requests += [(point, target) for point, targets in listed.items() for target in dict.fromkeys(targets)]
    if not requests:
        return None
    frame = pl.DataFrame(requests, {"point": pl.String, "target": pl.Float64}, orient="row")
    engine.register(
        requests=frame.with_row_index("request").with_columns(
            cut=pl.col("target").cast(pl.Float32 if extent.are_float32 else pl.Float64).cast(pl.Float64),
            fp_cost=pl.lit(asked.costs and asked.costs.fp, pl.Float64),
            fn_cost=pl.lit(asked.costs and asked.costs.fn, pl.Float64),
        )
    )
    found = engine.query("classification/operating_points")
    engine.register(found=found)
    return found


def doubts_about_points(engine: Engine, spec: ClassificationSpec) -> pl.DataFrame:
    """The bins that keep the points last found from being exact."""
    return engine.query("classification/operating_doubts", tolerance=spec.binning_tolerance)
