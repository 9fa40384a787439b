"""The rows that count: those with a label, valid scores and a positive weight."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.periods import period_starts
from evalcore.sources import Block, DataFile, Kind
from evalcore.tasks.classification.plan import ModelPlan, Plan

LeftOut = Counter[tuple[str, datetime | None]]
"""Rows by the reason they were left out and by their period."""

INVALID = {
    "score": "null, NaN or infinite scores",
    "vector": "null, NaN or infinite scores",
    "weight": "null, negative or infinite weights",
    "prediction": "missing predictions",
    "period": "missing times",
}


class Rows(NamedTuple):
    frame: pl.DataFrame
    left_out: LeftOut


def usable_rows(blocks: Iterable[Block], plan: Plan, file: DataFile) -> Iterator[Rows]:
    refused: Counter[str] = Counter()
    for frame, filtered, _ in blocks:
        left_out: LeftOut = Counter({("filtered", None): filtered})
        if "period" in plan.columns and frame.height:
            starts = period_starts(frame["period"], plan.period, plan.timezone, plan.time_in(file))
            frame = frame.with_columns(period=starts)
        frame = _leave_out(frame, _is_blank(frame["label"]), "no_label", left_out)
        faults = {name: mask for name in plan.columns if (mask := _faults(frame[name], plan)) is not None}
        if not plan.skips_invalid:
            refused.update({name: int(mask.sum()) for name, mask in faults.items()})
        if refused:
            continue  # only to count them all
        if faults:
            frame = _leave_out(frame, pl.select(pl.any_horizontal(faults.values())).to_series(), "invalid", left_out)
        if plan.is_weighted:
            frame = _leave_out(frame, frame["weight"] == 0, "zero_weight", left_out)
        for model in plan.models:
            if model.vector and frame.height:
                frame = _with_vector_spread(frame, model, model.vector, plan, file)
        yield Rows(frame, left_out)
    if refused:
        [(name, count)] = refused.most_common(1)
        raise EvalcoreError(
            f"The column {plan.columns[name].name!r} of {file} has {INVALID[name.partition('_')[0]]} in "
            f'{count:,} {"row" if count == 1 else "rows"}. Mend them, or set on_invalid = "skip" to leave '
            "them out of every model."
        )


def _leave_out(frame: pl.DataFrame, mask: pl.Series | None, reason: str, left_out: LeftOut) -> pl.DataFrame:
    if mask is None or not mask.any():
        return frame
    if "period" in frame.columns:
        for period, rows in frame["period"].filter(mask).value_counts().iter_rows():
            left_out[reason, period] += rows
    else:
        left_out[reason, None] += int(mask.sum())
    return frame.filter(~mask)


def _is_blank(labels: pl.Series) -> pl.Series | None:
    if isinstance(labels.dtype, pl.Categorical | pl.Enum):
        known = labels.dtype.categories
        texts = known if isinstance(known, pl.Series) else known.to_series()
        blanks = texts.filter(texts.str.strip_chars() == "")
        if len(blanks):
            return labels.cast(pl.String).is_in(blanks.to_list()).fill_null(True)
    return labels.is_null() if labels.has_nulls() else None


def _faults(values: pl.Series, plan: Plan) -> pl.Series | None:
    """Which values are invalid, or None if none is."""
    kind = plan.columns[values.name].kind
    if kind is Kind.NUMBER:
        if values.name != "weight" and not values.has_nulls() and math.isfinite(values.sum()):
            return None  # the usual case, and a sum is the quickest way to see it
        valid = values.is_finite() & (values >= 0) if values.name == "weight" else values.is_finite()
    elif kind is Kind.VECTOR:
        valid = values.list.eval(pl.element().is_finite().fill_null(False)).list.all()
    elif values.name.startswith(("prediction", "period")):
        blank = _is_blank(values)
        return blank if blank is not None and blank.any() else None
    else:
        return None
    return None if valid.all() and not valid.has_nulls() else ~valid.fill_null(False)


def _with_vector_spread(frame: pl.DataFrame, model: ModelPlan, vector: str, plan: Plan, file: DataFile) -> pl.DataFrame:
    lengths = frame[vector].list.len().unique().sort().to_list()
    if lengths != [len(model.scores)]:
        raise EvalcoreError(
            f"The lists in the column {plan.columns[vector].name!r} of {file} have {listing(lengths)} scores, "
            f"but `classes` has {len(model.scores)}: {listing(plan.scored_classes)}. Give one score a class."
        )
    matrix = frame[vector].list.to_array(len(model.scores)).to_numpy()
    return frame.drop(vector).hstack(pl.from_numpy(matrix, list(model.scores), orient="row"))
