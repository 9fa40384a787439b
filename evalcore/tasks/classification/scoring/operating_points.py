"""The operating points that a spec asks for."""

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.engine import shared_engine
from evalcore.spec.operating_points import OperatingPoints


def requests_of(asked: OperatingPoints) -> pl.DataFrame:
    """A row for each point that is searched for along a curve."""
    costs = (asked.costs.fp, asked.costs.fn) if asked.costs else (None, None)
    schema = {"request": pl.Int32, "point": pl.String} | dict.fromkeys(["target", "fp_cost", "fn_cost"], pl.Float64)
    return pl.DataFrame(
        [(number, *request, *costs) for number, request in enumerate(asked.requests)], schema, orient="row"
    )


def points_at_thresholds(counts: pl.DataFrame, asked: OperatingPoints, positive: int | None) -> pl.DataFrame:
    """`counts` has rows by `view`, score `column`, `actual` class and the number of thresholds `reached`."""
    targets: Array = np.array(list(dict.fromkeys(asked.thresholds)))
    requests = pl.DataFrame({"target": targets, "rank": targets.argsort().argsort() + 1})
    own_class = pl.col("column") if positive is None else pl.lit(positive, pl.Int32)
    with shared_engine() as engine:
        engine.register(
            counts=counts.with_columns(own_class.alias("class")),
            requests=requests.with_row_index("request", requests_of(asked).height).cast({"request": pl.Int32}),
        )
        return engine.query("classification/fixed_thresholds")
