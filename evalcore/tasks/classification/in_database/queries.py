"""Filling in the queries of `sql/aggregate/` for one table, plan and entry of `by`."""

import sys
from collections.abc import Mapping, Sequence
from string import Template

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.engine import read_sql
from evalcore.metrics.resampling import BUCKETS
from evalcore.sources import Kind
from evalcore.sources.columns import find_column
from evalcore.sources.databases.dialects import float_literal, text_literal
from evalcore.sources.databases.table import DatabaseTable
from evalcore.tasks.classification.aggregating.bins import ENDS_OF_PROBABILITY, Bins
from evalcore.tasks.classification.aggregating.confusion import sum_tolerance, threshold_of
from evalcore.tasks.classification.reading.plan import ModelPlan, Plan
from evalcore.tasks.classification.reading.scores import ROUNDING

LARGEST = float_literal(sys.float_info.max)
ONE_BIN = {"score": "0::double", "thresholds_reached": "0"}
HASH_FACTORS = np.random.RandomState(0).randint(1 << 20, 1 << 31, 100, np.int64).tolist()


class Queries:
    def __init__(self, table: DatabaseTable, plan: Plan, slice_columns: Sequence[str]) -> None:
        self._table, self._plan = table, plan
        self._values = {fixed: table.expression(column) for fixed, column in plan.columns.items()}
        self.types = {
            fixed: table.types[find_column(name, table.names, table.database)]
            for fixed, (name, _) in plan.columns.items()
        }
        self.keys = [name for name in ("arm", *slice_columns, "period", "label") if name in plan.columns]
        """The columns of a cell, before their values are checked and spelled alike."""
        self._keys = {name: self._period() if name == "period" else self._values[name] for name in self.keys}
        self._weights = ["weight", "weight_squares"] if plan.is_weighted else []

    def predictions(self, limit: int, tallied: tuple[str, Bins] | None) -> str:
        """A row for the rows of a cell that all models predict alike, and that are all `usable` or not.

        It has its `cell_name` and the range of its scores. It may also have one score column's tally, as lists.
        """
        predictions, ranges = {"usable": self._is_usable}, dict[str, tuple[str, str]]()
        if self.types.get("period") == pl.Datetime:
            ranges["time"] = self._values["period"], self._values["period"]
        for number, model in enumerate(self._plan.models):
            predictions |= self._predictions_of(number, model)
        for number, model in self._plan.scoring_models:
            scores = [self._score(name) for name in model.scores]
            low, high = (f"{end}({', '.join(scores)})" if scores[1:] else scores[0] for end in ("least", "greatest"))
            lowest, highest = (float_literal(end, self.type_of(model)) for end in (-ROUNDING, 1 + ROUNDING))
            predictions[f"is_outside_{number}"] = f"{low} < {lowest} or {high} > {highest}"
            ranges[f"score_{number}"] = low, high
        ends = {f"min_{name}": low for name, (low, _) in ranges.items()}
        ends |= {f"max_{name}": high for name, (_, high) in ranges.items()}
        cell = ", ".join(
            [
                *self.keys,
                *predictions,
                *(f"{end}({end}_{name}) as {end}_{name}" for end in ("min", "max") for name in ranges),
            ]
        )
        scored, bits = (self._scored(*tallied), tallied[1].bits) if tallied else (ONE_BIN, 0)
        query = self._filled("tally", self._table, predictions | ends | scored, cell=cell, bins_per_doubling=1 << bits)
        columns = {"group_rows": "sum(row_count)::bigint"} | {f"group_{name}": f"sum({name})" for name in self._weights}
        columns |= self._lists(["bin"]) if tallied else {}
        groups = f"select {cell}, {_named(columns)} from ({query}) as tally group by all limit {limit}"
        return f"select *, {self._cell_name({key: key for key in self.keys})} as cell_name from ({groups}) as grouped"

    def tally(self, name: str, bins: Bins) -> str:
        """The tally of one score column."""
        query = self._filled("tally", self._usable_rows, self._scored(name, bins), bins_per_doubling=1 << bins.bits)
        return self._as_lists(query, ["bin"])

    def exact_scores(self, name: str, bins: Bins, wanted: Array, limit: int) -> str:
        settings = {"bins_per_doubling": 1 << bins.bits, "bins": ", ".join(map(str, wanted)), "limit": limit}
        return self._as_lists(
            self._filled("exact_scores", self._usable_rows, self._scored(name, bins), **settings), ["score"]
        )

    def buckets(self, bits: int) -> str:
        """The coarse tallies of all score columns, which count from 0 through one model after another."""
        scored = (self._scored(name, Bins.of(model, bits)) for model in self._plan.models for name in model.scores)
        bins = {
            f"bin_{n}": f"score_bin({own['score']}, {1 << bits}) + {own['thresholds_reached']}"
            for n, own in enumerate(scored)
        }
        query = self._filled(
            "buckets",
            self._usable_rows,
            bins,
            bins=", ".join(bins),
            weighted_sum_of_bins=" + ".join(f"{name}::bigint * {HASH_FACTORS[n]}" for n, name in enumerate(bins)),
            bin_of_column=f"case score_column {' '.join(f'when {n} then {name}' for n, name in enumerate(bins))} end",
            score_columns=" union all ".join(f"select {n} as score_column" for n in range(len(bins))),
            buckets=BUCKETS,
        )
        return self._as_lists(query, ["score_column", "bin", "bucket", "spread"])

    def other_rows(self, cell_names: Sequence[str]) -> DatabaseTable:
        """The rows that are not usable as they are, and the rows of these cells."""
        named = (
            f" or {self._cell_name(self._keys)} in ({', '.join(map(text_literal, cell_names))})" if cell_names else ""
        )
        return self._table.where(f"not {self._is_usable}{named}")

    def type_of(self, model: ModelPlan) -> type[pl.DataType]:
        return pl.Float32 if all(self.types[name] == pl.Float32 for name in model.scores) else pl.Float64

    @property
    def _usable_rows(self) -> DatabaseTable:
        return self._table.where(self._is_usable)

    @property
    def _is_usable(self) -> str:
        """Whether nothing is missing from a row but perhaps its label or a slice, and its numbers are finite."""
        conditions = [f"{self._values['weight']} > 0"] if self._weights else ["true"]
        for fixed, column in self._plan.columns.items():
            if column.kind is Kind.NUMBER:
                conditions.append(f"abs({self._values[fixed]}) <= {LARGEST}")
            elif not fixed.startswith(("label", "slice")):
                value = self._values[fixed]
                conditions.append(f"abs({value}) <= {LARGEST}" if self._is_float(fixed) else f"{value} is not null")
        return f"coalesce({' and '.join(conditions)}, false)"

    def _period(self) -> str:
        time, dtype = self._values["period"], self.types["period"]
        if not isinstance(dtype, pl.Datetime) and (dtype != pl.Date or self._plan.period in ("hour", "day")):
            return time
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            time += f" at time zone {text_literal(self._plan.timezone)}"
        return f"date_trunc('{self._plan.period}', {time})::{'date' if dtype == pl.Date else 'timestamp'}"

    def _predictions_of(self, number: int, model: ModelPlan) -> dict[str, str]:
        scores, dtype = [self._values[name] for name in model.scores], self.type_of(model)
        if model.prediction:
            found = {model.prediction: self._values[model.prediction]}
        elif len(scores) == 1:
            with np.errstate(over="ignore"):
                threshold = float(np.float32(threshold_of(model))) if dtype == pl.Float32 else threshold_of(model)
            found = {f"choice_{number}": f"{scores[0]} >= {float_literal(threshold)}"}
        else:
            earliest = " ".join(f"when {score} then {place}" for place, score in enumerate(scores))
            found = {f"choice_{number}": f"case greatest({', '.join(scores)}) {earliest} end"}
        if len(scores) > 1:
            one, limit = (float_literal(value, dtype) for value in (1.0, sum_tolerance(len(scores))))
            found[f"is_unnormalized_{number}"] = f"abs({' + '.join(scores)} - {one}) > {limit}"
        return found

    def _score(self, name: str) -> str:
        return f"({self._values[name]})::double"

    def _scored(self, name: str, bins: Bins) -> dict[str, str]:
        thresholds = [cut for cut in bins.cuts if cut not in ENDS_OF_PROBABILITY]
        return {"score": self._score(name), "thresholds_reached": _reached(self._score(name), thresholds)}

    def _cell_name(self, keys: Mapping[str, str]) -> str:
        """A text that the rows of a slice and period share, if they have a label. Adding 0 turns -0 into 0."""
        parts = [f"({key}{' + 0' * self._is_float(name)})::text" for name, key in keys.items() if name != "label"]
        is_labelled = f"case when {keys['label']} is null then '' else 'labelled' end" if "label" in keys else "''"
        return f"concat_ws('|', {', '.join([*parts, is_labelled])})"

    def _is_float(self, key: str) -> bool:
        return self.types[key].is_float() and self._values[key] not in self._table.exact_texts.values()

    def _filled(self, name: str, table: DatabaseTable, columns: Mapping[str, str], **parts: object) -> str:
        weight = f"({self._values['weight']})::double" if self._weights else "1::double"
        query = Template(read_sql(f"aggregate/{name}")).substitute({"cell": ", ".join(self.keys)} | parts)
        scored_rows = table.select({**self._keys, **columns, "weight": weight})
        return f"with scored_rows as ({scored_rows}) select * from ({query}) as found"

    def _as_lists(self, query: str, columns: Sequence[str]) -> str:
        """A row for each cell, so that its keys cross the wire once."""
        return f"select {', '.join(self.keys)}, {_named(self._lists(columns))} from ({query}) as grouped group by all"

    def _lists(self, columns: Sequence[str]) -> dict[str, str]:
        return {f"list_{name}": f"array_agg({name})" for name in (*columns, "row_count", *self._weights)}


def _named(expressions: Mapping[str, str]) -> str:
    return ", ".join(f"{expression} as {name}" for name, expression in expressions.items())


def _reached(score: str, thresholds: Sequence[float], below: int = 0) -> str:
    """How many of these sorted thresholds the score has reached, as a binary search."""
    if not thresholds:
        return str(below)
    middle = len(thresholds) // 2
    lower, upper = (
        _reached(score, thresholds[:middle], below),
        _reached(score, thresholds[middle + 1 :], below + middle + 1),
    )
    return f"case when {score} < {float_literal(thresholds[middle])} then {lower} else {upper} end"
