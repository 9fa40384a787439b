"""Handing `where`, `derive` and `lookback` to a database, as far as it is sure to give DuckDB's answer.

Engines differ in quiet ways: how they order text, divide integers, round a cast, or compare a float with 0.7. So only
the operations below are handed over, DuckDB computes their constants, and each operand gets the type that it has there.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import duckdb
import polars as pl
import sqlglot
from sqlglot import exp

from evalcore.engine import ArrowStream
from evalcore.sources.columns import matching_names
from evalcore.sources.databases.dialects import text_literal
from evalcore.sources.databases.table import DatabaseTable
from evalcore.sources.expressions import Expressions
from evalcore.sources.pruning import WantedPeriods
from evalcore.sources.syntax import CLOCK_WORDS

LOGIC = (exp.And, exp.Or, exp.Not, exp.Paren)
EQUALITIES = (exp.EQ, exp.NEQ, exp.In, exp.NullSafeEQ, exp.NullSafeNEQ)
ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs)
INSTANT = "TIMESTAMP WITH TIME ZONE"
TIMES = ("DATE", "TIMESTAMP", INSTANT)
INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
FLOATS = ("FLOAT", "DOUBLE")
DAYS_IN_PERIOD = {"hour": 1, "day": 1, "week": 7, "month": 31}


class NotPortable(Exception):
    """Another engine might give another value."""


def push_down(table: DatabaseTable, expressions: Expressions) -> tuple[DatabaseTable, Expressions]:
    """The table with all that it can take over, and the expressions that are left for its rows."""
    if not (table.takes_expressions and expressions):
        return table, expressions
    with expressions.connect() as connection:
        derived, derives_all = table, True
        try:
            for name, part in expressions.derive.items():
                derived = _Translator(derived, connection, expressions.timezone).with_column(name, part.text)
        except NotPortable:
            derived, derives_all = table, False
        translator, left = _Translator(derived, connection, expressions.timezone), []
        for condition in expressions.conditions:
            try:
                if condition.derived and not derives_all:
                    raise NotPortable
                derived = derived.where(translator.condition(condition.text))
            except NotPortable:
                left.append(condition._replace(derived=()) if derives_all else condition)
    return derived, expressions.only(left, () if derives_all else expressions.derive)


def within_periods(table: DatabaseTable, periods: WantedPeriods) -> DatabaseTable:
    """With a day to spare on both sides, for the zone. Its rows are cut to the periods afterwards, as a file's are."""
    names = matching_names(periods.column.name, table.names)
    if not names or table.types[names[0]] not in (pl.Date, pl.Datetime):
        return table
    time, margin = table.columns[names[0]], timedelta(days=1)
    ranges = [f"{time} is null"]
    for first, last, _ in periods.timeframes:
        ends = ["true"]
        with suppress(OverflowError):
            ends.append(f"{time} >= date '{(first - margin).date()}'")
        with suppress(OverflowError):
            ends.append(f"{time} < date '{(last + margin * (1 + DAYS_IN_PERIOD[periods.column.period])).date()}'")
        ranges.append(" and ".join(ends))
    return table.where(" or ".join(ranges))


class _Translator:
    def __init__(self, table: DatabaseTable, connection: duckdb.DuckDBPyConnection, zone: str) -> None:
        self._table, self._connection, self._zone = table, connection, zone
        plain: Mapping[str, Any] = {
            name: dtype for name, dtype in table.types.items() if dtype not in (pl.Object, pl.Null)
        }
        connection.register("no_rows", ArrowStream(pl.DataFrame(schema=plain)))

    def with_column(self, name: str, text: str) -> DatabaseTable:
        node, table = _parsed(text), self._table
        expression = f"({self._typed(node, self._type(node)).sql('duckdb')})"
        others = [own for own in table.names if own.lower() != name.lower()]
        return replace(
            table,
            columns={own: table.columns[own] for own in others} | {name: expression},
            types={own: table.types[own] for own in others} | {name: pl.DataFrame(self._select(node)).dtypes[0]},
        )

    def condition(self, text: str) -> str:
        return str(self._typed(_parsed(text), "BOOLEAN").sql("duckdb"))

    def _typed(self, node: Any, dtype: str) -> Any:
        """The portable form of a node, in this type of DuckDB's."""
        if not any(column.name.lower() not in CLOCK_WORDS for column in node.find_all(exp.Column)):
            return self._constant(node, dtype)
        own, portable = self._type(node), self._portable(node.copy())
        if own == dtype:
            return portable
        if own == "BOOLEAN" and _is_number(dtype):
            return exp.cast(exp.case(portable).when("true", "1").when("false", "0"), dtype, dialect="duckdb")
        is_widened = _is_number(own) and (dtype in FLOATS or (own in INTEGERS and dtype.startswith("DECIMAL")))
        is_widened |= own in INTEGERS and dtype in INTEGERS[INTEGERS.index(own) :]
        is_in_utc = self._zone == "UTC" and not self._table.database.backend  # whose session may have any zone
        keeps_clock = own in TIMES and dtype in TIMES and (is_in_utc or INSTANT not in (own, dtype))
        if is_widened or keeps_clock:
            return exp.cast(portable, dtype, dialect="duckdb")
        raise NotPortable

    def _portable(self, node: Any) -> Any:
        if isinstance(node, exp.Column):
            if node.table or len(names := matching_names(node.name, self._table.names)) != 1:
                raise NotPortable
            return _parsed(self._table.columns[names[0]])
        if type(node) is exp.Cast:
            return self._typed(node.this, self._type(node))
        for operand, dtype in self._operands(node):
            portable = self._typed(operand, dtype)
            operand.replace(portable if isinstance(operand, exp.Paren) else exp.paren(portable))
        return node

    def _operands(self, node: Any) -> list[tuple[Any, str]]:
        """Each with the type that DuckDB gives it there."""
        operands, dtype = list(node.iter_expressions()), self._type(node)
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null | exp.Boolean):
            return [(node.this, self._type(node.this) if isinstance(node.expression, exp.Null) else "BOOLEAN")]
        if isinstance(node, exp.Case | exp.If) and not (isinstance(node, exp.Case) and node.this):
            branches = node.args.get("ifs") or [node]
            values = [*(branch.args["true"] for branch in branches), node.args.get("default") or node.args.get("false")]
            return [(branch.this, "BOOLEAN") for branch in branches] + [(value, dtype) for value in values if value]
        if isinstance(node, exp.Like):
            is_portable = node.expression.is_string and "\\" not in node.expression.name
            dtype = "VARCHAR"
        elif isinstance(node, (*EQUALITIES, *ORDERINGS)):
            dtype = self._type(exp.Coalesce(this=operands[0].copy(), expressions=[own.copy() for own in operands[1:]]))
            is_portable = not node.args.get("field") and (isinstance(node, EQUALITIES) or dtype != "VARCHAR")
        elif isinstance(node, exp.Div | exp.Mod):
            is_by_constant = node.expression.is_number and float(node.expression.to_py()) != 0
            is_portable = is_by_constant and dtype in (FLOATS if isinstance(node, exp.Div) else INTEGERS)
        elif isinstance(node, ARITHMETIC):
            is_portable = dtype in (*INTEGERS, *FLOATS)
        else:
            is_portable = isinstance(node, (*LOGIC, exp.Coalesce))
        if not is_portable:
            raise NotPortable
        return [(operand, dtype) for operand in operands]

    def _constant(self, node: Any, dtype: str) -> Any:
        if not (_is_number(dtype) or dtype in (*TIMES, "BOOLEAN", "VARCHAR")) or node.find(exp.Rand, exp.Uuid):
            raise NotPortable
        typed = f"({node.sql('duckdb')})::{dtype}"
        if dtype == INSTANT:
            typed = f"timezone('UTC', {typed}) || '+00:00'"
        try:
            [(text,)] = self._connection.sql(f"select ({typed})::text").fetchall()
        except duckdb.Error:
            raise NotPortable from None
        literal = "null" if text is None else text_literal(text)
        return _parsed(literal if dtype == "VARCHAR" and text is not None else f"{literal}::{dtype}")

    def _type(self, node: Any) -> str:
        return str(self._select(node).types[0])

    def _select(self, node: Any) -> duckdb.DuckDBPyRelation:
        try:
            return self._connection.sql(f"select {node.sql('duckdb')} from no_rows")
        except duckdb.Error:
            raise NotPortable from None  # and the rows will show the user what is wrong


def _is_number(dtype: str) -> bool:
    return dtype in (*INTEGERS, *FLOATS) or dtype.startswith("DECIMAL")


def _parsed(text: str) -> Any:
    try:
        return sqlglot.parse_one(text, "duckdb")
    except sqlglot.errors.SqlglotError:
        raise NotPortable from None
