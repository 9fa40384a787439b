"""The rows that count: those with a label, valid scores and a positive weight."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

import polars as pl

from evalcore.errors import BadValue, EvalcoreError
from evalcore.labels import has_label
from evalcore.sources import Batch, DataFile, Kind
from evalcore.sources.columns import categories_of, has_categories
from evalcore.sources.times import period_starts
from evalcore.sources.vectors import has_labels
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.scores import with_plain_scores

LeftOut = Counter[tuple[str, datetime | None]]
"""Rows by the reason they were left out and by their period."""

ROW = "row"
"""The column with each row's place in its batch, from when the first row is left out."""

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


def usable_rows(batches: Iterable[Batch], plan: Plan, file: DataFile) -> Iterator[Rows]:
    refused: Counter[str] = Counter()
    first_fault: tuple[str, str] | None = None
    for frame, filtered, locate in batches:
        left_out: LeftOut = Counter({("filtered", None): filtered})
        if "period" in plan.columns and frame.height:
            frame = with_periods(frame, plan, file, locate)
        frame = _leave_out(frame, _is_blank(frame["label"]), "no_label", left_out)
        if plan.ignored:
            frame = _leave_out(frame, has_label(frame["label"], plan.ignored), "ignored", left_out)
        faults = {name: mask for name in plan.columns if (mask := _faults(frame[name], plan)) is not None}
        if faults and not plan.skips_invalid:
            refused.update({name: int(mask.sum()) for name, mask in faults.items()})
            if not first_fault:
                row, name = min((mask.arg_true()[0], name) for name, mask in faults.items())
                first_fault = name, locate(_row_in_batch(frame, row))
        if first_fault:
            continue  # only to count them all
        if faults:
            frame = _leave_out(frame, pl.select(pl.any_horizontal(faults.values())).to_series(), "invalid", left_out)
        if plan.is_weighted:
            frame = _leave_out(frame, frame["weight"] == 0, "zero_weight", left_out)
        for model in plan.models if frame.height else ():
            try:
                frame = with_plain_scores(frame, model, plan)
            except BadValue as bad:
                place = locate(_row_in_batch(frame, bad.row or 0))
                raise EvalcoreError(f"In {file}, {place}, the model {model.name!r} {bad.problem}.") from None
        yield Rows(frame.drop(ROW) if ROW in frame else frame, left_out)
    if first_fault:
        name, place = first_fault
        rows = f"1 row, at {place}" if refused[name] == 1 else f"{refused[name]:,} rows, the first at {place}"
        raise EvalcoreError(
            f"The column {plan.columns[name].name!r} of {file} has {INVALID[name.partition('_')[0]]} in {rows}. "
            'Mend them, or set on_invalid = "skip" to leave them out of every model. '
            "If they are padding, list their label in `ignore`."
        )


def _row_in_batch(frame: pl.DataFrame, row: int) -> int:
    return int(frame[ROW][row]) if ROW in frame else row


def with_periods(frame: pl.DataFrame, plan: Plan, file: DataFile, locate: Callable[[int], str]) -> pl.DataFrame:
    try:
        return frame.with_columns(period=period_starts(frame["period"], plan.period, plan.timezone, plan.date_order))
    except BadValue as bad:
        place = file if bad.row is None else f"{file}, {locate(bad.row)}"
        raise EvalcoreError(f"In {place}, the column {plan.columns['period'].name!r} {bad.problem}.") from None


def _leave_out(frame: pl.DataFrame, mask: pl.Series | None, reason: str, left_out: LeftOut) -> pl.DataFrame:
    if mask is None or not mask.any():
        return frame
    if "period" in frame.columns:
        for period, rows in frame["period"].filter(mask).value_counts().iter_rows():
            left_out[reason, period] += rows
    else:
        left_out[reason, None] += int(mask.sum())
    return (frame if ROW in frame else frame.with_row_index(ROW)).filter(~mask)


def _is_blank(labels: pl.Series) -> pl.Series | None:
    if has_categories(labels):
        texts = categories_of(labels)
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
        score = pl.element().struct.field("score") if has_labels(values) else pl.element()
        valid = values.list.eval(score.is_finite().fill_null(False)).list.all()
    elif values.name.startswith(("prediction", "period")):
        blank = _is_blank(values)
        return blank if blank is not None and blank.any() else None
    else:
        return None
    return None if valid.all() and not valid.has_nulls() else ~valid.fill_null(False)
