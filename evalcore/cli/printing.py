"""Printing a query's rows."""

import csv
import json
import math
import shutil
import sys
from collections.abc import Iterator
from typing import Any

import duckdb
import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.results.csv_fields import csv_field
from evalcore.results.store.reading import connect

MAX_TABLE_ROWS = 1_000
ROWS_PER_BATCH = 10_000


def print_query(output: str, sql: str, style: str) -> None:
    with connect(output) as connection:
        try:
            relation = connection.sql(sql)
            if relation is not None:
                {"table": _print_table, "csv": _print_csv, "json": _print_json}[style](relation)
        except duckdb.Error as error:
            raise EvalcoreError(str(error)) from None


def _print_table(relation: duckdb.DuckDBPyRelation) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
    relation.show(max_width=width, max_rows=MAX_TABLE_ROWS)


def _print_csv(relation: duckdb.DuckDBPyRelation) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(csv_field, relation.columns))
    writer.writerows(map(csv_field, row.values()) for row in _rows(relation))


def _print_json(relation: duckdb.DuckDBPyRelation) -> None:
    print("[", end="")
    for number, row in enumerate(_rows(relation)):
        # JSON has no infinity, which is the threshold at a curve's origin.
        finite = {k: str(v) if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
        print(",\n " if number else "", json.dumps(finite, default=_json_value, ensure_ascii=False), sep="", end="")
    print("]")


def _json_value(value: Any) -> Any:
    if hasattr(value, "as_integer_ratio"):  # DuckDB's sums and literals arrive as decimals
        return int(value) if value == int(value) else float(value)
    return str(value)


def _rows(relation: duckdb.DuckDBPyRelation) -> Iterator[dict[str, Any]]:
    # Selecting again makes repeated column names distinct.
    distinct: Any = relation.query("answer", "from answer")
    for batch in distinct.to_arrow_reader(ROWS_PER_BATCH):
        yield from pl.DataFrame(batch).iter_rows(named=True)
