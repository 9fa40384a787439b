"""The rows that count: those with valid scores and a positive weight, and with a label unless drift is measured."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

import polars as pl

from evalcore.aggregate.units import id_hashes
from evalcore.errors import BadValue, EvalcoreError
from evalcore.labels import has_label
from evalcore.sources import Batch, DataFile
from evalcore.sources.times import period_starts
from evalcore.tasks.classification.reading.counts import with_counts
from evalcore.tasks.classification.reading.faults import INVALID, blanks_of, faults_of
from evalcore.tasks.classification.reading.grades import with_gains
from evalcore.tasks.classification.reading.label_sets import with_label_sets
from evalcore.tasks.classification.reading.plan import ModelPlan, Plan
from evalcore.tasks.classification.reading.scores import with_plain_scores

LeftOut = Counter[tuple[datetime | None, str]]
"""Rows by their period and the reason that they were left out."""

ROW = "row"
"""The column with each row's place in its batch, from when the first row is left out."""


class Rows(NamedTuple):
    frame: pl.DataFrame
    left_out: LeftOut
    skipped: pl.DataFrame | None = None
    """The invalid rows that are no error, and for each model whether it scored them validly."""


def valid_name(model: int) -> str:
    return f"valid_{model}"


def usable_rows(batches: Iterable[Batch], plan: Plan, file: DataFile) -> Iterator[Rows]:
    refused: Counter[str] = Counter()
    first_fault: tuple[str, str] | None = None
    for batch in batches:
        rows = _Sieve(batch, plan, file)
        faults = rows.faults()
        if not plan.skips_invalid and (errors := rows.with_labels(faults)):
            refused.update({name: rows.places(mask).n_unique() for name, mask in errors.items()})
            if not first_fault:
                row, name = min((rows.places(mask).sort()[0], name) for name, mask in errors.items())
                first_fault = name, batch.locate(row)
        if not first_fault:  # after one, the rest are read only to count them all
            yield rows.usable(faults)
    if first_fault:
        name, place = first_fault
        count = f"1 row, at {place}" if refused[name] == 1 else f"{refused[name]:,} rows, the first at {place}"
        is_required = any(name in model.inputs and not model.seen for model in plan.models)
        raise EvalcoreError(
            f"The column {plan.columns['label' if name == 'positives' else name].name!r} of {file} has "
            f"{INVALID[name.partition('_')[0]]} in {count}. "
            'Mend them, or set on_invalid = "skip" to leave them out of every model. '
            + "If the model sees only some rows, give it optional = true. " * is_required
            + "If they are padding, list their label in `ignore`."
        )


class _Sieve:
    """Takes the rows out of one batch that cannot be used, and counts them."""

    def __init__(self, batch: Batch, plan: Plan, file: DataFile) -> None:
        self._plan, self._file, self._locate = plan, file, batch.locate
        self._frame, self._left_out = batch.frame, LeftOut({(None, "filtered"): batch.filtered})
        self._kinds = {name: column.kind for name, column in plan.columns.items() if not name.startswith("label")}
        if plan.label_columns:
            self._frame = _with_label_sets(batch, plan, file)
        if "period" in plan.columns and batch.frame.height:
            self._frame = with_periods(self._frame, plan, file, batch.locate)
        if plan.columns.keys() & {"repeats", "trials"}:
            self._frame = with_counts(self._frame.with_row_index(ROW))
            self._kinds |= {"positives": plan.columns["trials"].kind} if "trials" in plan.columns else {}
        for model in plan.models:
            if model.seen:
                self._frame = self._frame.with_columns(self._is_seen_by(model).alias(model.seen))
        if plan.has_labels:
            self._set_unlabelled_aside()
        else:
            self._frame = self._frame.with_columns(label=pl.repeat(None, self._frame.height, dtype=pl.Boolean))
        if plan.ignored:
            self._leave_out(has_label(self._frame["label"], plan.ignored), "ignored")

    def faults(self) -> dict[str, pl.Series]:
        """By column, the rows whose value is invalid. An optional model has none in the rows that it did not see."""
        frame, seen = self._frame, {name: model.seen for model in self._plan.models for name in model.inputs}
        found = {}
        for name, kind in self._kinds.items():
            mask = faults_of(frame, name, kind)
            if mask is not None and (mask := mask & frame[own] if (own := seen.get(name)) else mask).any():
                found[name] = mask
        return found

    def with_labels(self, faults: dict[str, pl.Series]) -> dict[str, pl.Series]:
        """A row is no error for as long as it waits for its label."""
        return {name: own for name, mask in faults.items() if (own := mask & self._are_due()).any()}

    def places(self, mask: pl.Series) -> pl.Series:
        """Where these rows are in the batch."""
        return self._frame[ROW].filter(mask) if ROW in self._frame else mask.arg_true()

    def usable(self, faults: dict[str, pl.Series]) -> Rows:
        plan, skipped = self._plan, None
        of_optional = {name for model in plan.models if model.seen for name in model.inputs}
        for model in plan.models:
            if model.seen:  # its invalid score costs the row to this model alone
                is_faulty = reduce(
                    or_, (pl.lit(faults[name]) for name in model.inputs if name in faults), pl.lit(False)
                )
                self._frame = self._frame.with_columns(pl.col(model.seen) & ~is_faulty, is_faulty.alias(model.faulty))
        if others := [mask for name, mask in faults.items() if name not in of_optional]:
            is_invalid = reduce(or_, others)
            skipped = self._frame.with_columns(
                reduce(and_, self._validity(model, faults), pl.lit(True)).alias(valid_name(number))
                for number, model in enumerate(plan.models)
            ).filter(is_invalid)
            skipped = skipped.drop(ROW, *(name for model in plan.models for name in model.inputs), strict=False)
            self._leave_out(is_invalid, "invalid")
        if plan.is_weighted:
            self._leave_out(self._frame["weight"] == 0, "zero_weight")
        for model in plan.models if self._frame.height else ():
            self._make_scores_plain(model)
        for name in plan.columns.keys() & {"unit", "group"} if self._frame.height else ():
            hashes = id_hashes(self._frame[name].alias(plan.columns[name].name), plan.timezone, self._file)
            self._frame = self._frame.with_columns(pl.Series(name, hashes))
        if plan.has_grades and self._frame.height and self._frame["label"].dtype != pl.Boolean:
            self._frame = with_gains(self._frame)
        spent = {ROW, "repeats", "trials", "positives"}.intersection(self._frame.columns)
        return Rows(self._frame.drop(spent) if spent else self._frame, self._left_out, skipped)

    def _is_seen_by(self, model: ModelPlan) -> pl.Series:
        blanks = [blanks_of(self._frame[name]) for name in model.inputs]
        if any(blank is None for blank in blanks):
            return pl.repeat(True, self._frame.height, eager=True)
        return ~reduce(and_, (blank for blank in blanks if blank is not None))

    def _set_unlabelled_aside(self) -> None:
        """They are left out of every metric but `psi`."""
        if (is_unlabelled := blanks_of(self._frame["label"])) is None:
            return
        self._count(is_unlabelled, "no_label")
        if "period" not in self._frame:
            self._drop(is_unlabelled)
            return
        self._frame = self._frame.with_columns(label=pl.when(~is_unlabelled).then("label"))
        if self._plan.has_late_weights:
            self._frame = self._frame.with_columns(weight=pl.when(is_unlabelled).then(1.0).otherwise("weight"))

    def _are_due(self) -> pl.Series:
        """Which rows the spec is about. The others have been counted as having no label."""
        return self._frame["label"].is_not_null() | (not self._plan.has_labels)

    def _validity(self, model: ModelPlan, faults: dict[str, pl.Series]) -> list[pl.Expr]:
        return (
            [pl.col(model.seen)] if model.seen else [pl.lit(~faults[name]) for name in model.inputs if name in faults]
        )

    def _make_scores_plain(self, model: ModelPlan) -> None:
        frame = self._frame
        if model.seen and not (seen := frame[model.seen]).any():
            fillers = (pl.lit(0, pl.Float32).alias(name) for name in model.scores)
            self._frame = frame.drop(set(model.inputs) - {model.prediction}).with_columns(fillers)
            return
        rows = None
        if model.seen and (model.vector or model.scale or model.logged != model.scores):
            # A row that it did not see takes another's values for now, so that every row passes the checks.
            rows = pl.select(pl.when(seen).then(pl.int_range(len(seen))).otherwise(seen.arg_true()[0])).to_series()
            frame = frame.with_columns(pl.col(model.inputs).gather(rows))
        try:
            self._frame = with_plain_scores(frame, model, self._plan)
        except BadValue as bad:
            row = (bad.row or 0) if rows is None else rows[bad.row or 0]
            place = self._locate(frame[ROW][row] if ROW in frame else row)
            raise EvalcoreError(f"In {self._file}, {place}, the model {model.name!r} {bad.problem}.") from None

    def _leave_out(self, mask: pl.Series, reason: str) -> None:
        if mask.any():
            self._count(mask & self._are_due(), reason)
            self._drop(mask)

    def _count(self, mask: pl.Series, reason: str) -> None:
        frame = self._frame
        rows = frame.select(
            period=pl.col("period") if "period" in frame else pl.repeat(None, frame.height),
            count=pl.col("count") if "count" in frame else pl.lit(1, pl.Int64),
        )
        for period, count in rows.filter(mask).group_by("period").sum().iter_rows():
            self._left_out[period, reason] += count

    def _drop(self, mask: pl.Series) -> None:
        self._frame = (self._frame if ROW in self._frame else self._frame.with_row_index(ROW)).filter(~mask)


def with_periods(frame: pl.DataFrame, plan: Plan, file: DataFile, locate: Callable[[int], str]) -> pl.DataFrame:
    try:
        return frame.with_columns(period=period_starts(frame["period"], plan.period, plan.timezone, plan.date_order))
    except BadValue as bad:
        place = bad.place(file, locate)
        raise EvalcoreError(f"In {place}, the column {plan.columns['period'].name!r} {bad.problem}.") from None


def _with_label_sets(batch: Batch, plan: Plan, file: DataFile) -> pl.DataFrame:
    if batch.frame.is_empty():
        return batch.frame.with_columns(label=pl.repeat(None, 0, dtype=pl.Boolean))
    try:
        return with_label_sets(batch.frame, plan.label_columns, plan.logged_classes)
    except BadValue as bad:
        place = bad.place(file, batch.locate)
        raise EvalcoreError(f"In {place}, the label {plan.column_names['label']!r} {bad.problem}.") from None
