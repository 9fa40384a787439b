"""Turning our queries, which are written for DuckDB, into those of another engine."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import polars as pl
import sqlglot
from sqlglot import exp

from evalcore.engine import read_sql


def to_dialect(query: str, dialect: Any, verbatim_tables: Mapping[str, str]) -> str:
    """`verbatim_tables` are in that dialect already. Each takes the place of the table of its name."""
    tree = _without_macros(sqlglot.parse_one(query, "duckdb"))
    for select in tree.find_all(exp.Select):
        if (group := select.args.get("group")) and group.args.get("all"):  # few engines have `group by all`
            keys = (place for place, column in enumerate(select.selects, 1) if not column.find(exp.AggFunc))
            select.set("group", exp.Group(expressions=[exp.Literal.number(place) for place in keys]))
    for table in [table for table in tree.find_all(exp.Table) if table.name in verbatim_tables]:
        table.replace(exp.Var(this=verbatim_tables[table.name]).as_(table.name))
    return str(tree.sql(dialect, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE))


def table_name(name: str, dialect: Any) -> str:
    """Its schema and its catalog may come before it, with dots."""
    return ".".join(exp.to_identifier(part, quoted=True).sql(dialect) for part in name.split("."))


def text_literal(text: str) -> str:
    return exp.Literal.string(text).sql("duckdb")


def float_literal(number: float, dtype: Any = pl.Float64) -> str:
    """Engines take 0.1 for a decimal, and differ in how they compare that with a float."""
    return f"'{number!r}'::{'float' if dtype == pl.Float32 else 'double'}"


@cache
def _macros() -> dict[str, Any]:
    statements: Any = sqlglot.parse(read_sql("aggregate/bins"), "duckdb")
    return {macro.this.this.name: macro for macro in statements}


def _without_macros(tree: Any) -> Any:
    def body_of(call: Any) -> Any:
        if not (isinstance(call, exp.Anonymous) and (macro := _macros().get(call.name))):
            return call
        given = dict(zip((name.name for name in macro.this.expressions), call.expressions, strict=True))
        body = macro.expression.transform(
            lambda node: exp.paren(given[node.name]) if isinstance(node, exp.Column) else node
        )
        return exp.paren(_without_macros(body))

    return tree.transform(body_of)
