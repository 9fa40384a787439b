"""`where` and `derive`: the user's DuckDB expressions, each over a single row."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb
import polars as pl

from evalcore.engine import ArrowStream, open_duckdb, quote
from evalcore.errors import EvalcoreError, first_line
from evalcore.sources.text_types import Use

ROW = "__evalcore_row"
# These read the clock, although they look like columns or DuckDB lists them as consistent.
CLOCK_WORDS = frozenset(
    {"age", "ago", "current_localtime", "current_localtimestamp"}
    | {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
)


@dataclass(frozen=True)
class Expressions:
    where: str | None
    derive: Mapping[str, str]
    timezone: str
    names: Mapping[str, Use]
    """What may be a column of the source. Some turn out to be a struct's field or a lambda's parameter."""
    is_repeatable: bool
    """False if the same row may give another value in another run."""

    def apply(self, connection: duckdb.DuckDBPyConnection, block: pl.DataFrame, place: object) -> pl.DataFrame:
        """The derived columns of the rows that pass the filter. `block` numbers its rows in `ROW`."""
        connection.register("block", ArrowStream(block))
        query = "from block"
        present = {name.lower() for name in block.columns}
        for name, text in self.derive.items():
            others = f"* exclude ({quote(name)})" if name.lower() in present else "*"
            query = f"select {others}, ({text}\n) as {quote(name)} from ({query})"
        outputs = ", ".join(map(quote, [ROW, *self.derive]))
        try:
            return pl.DataFrame(connection.sql(f"select {outputs} from ({query}) where ({self.where or True}\n)"))
        except (duckdb.Error, pl.exceptions.ComputeError) as error:
            raise EvalcoreError(
                f"`where` or `derive` fails on {place}: {first_line(error)}. Each must be a DuckDB expression "
                "over one row of that file. 'Text' takes single quotes, a \"column\" double ones, "
                "and cast() changes a type."
            ) from None

    def connect(self) -> duckdb.DuckDBPyConnection:
        connection = open_duckdb(threads=1)
        connection.execute("set TimeZone = $zone", {"zone": self.timezone})
        return connection


def parse_expressions(where: str | None, derive: Mapping[str, str], timezone: str) -> Expressions | None:
    texts = {f"derive.{name}": text for name, text in derive.items()} | ({"where": where} if where else {})
    if not texts:
        return None
    with open_duckdb() as connection:
        nodes = [node for key, text in texts.items() for node in _parse(connection, key, text)]
    names = {name for node in nodes for name in node.get("column_names", [])}
    uses = dict.fromkeys(sorted(names), Use.UNKNOWN) | dict(use for node in nodes for use in _uses(node))
    calls = {node["function_name"].lower() for node in nodes if "function_name" in node}
    reads_clock = (calls | ({name.lower() for name in names} - {"age", "ago"})) & CLOCK_WORDS
    is_repeatable = not reads_clock and not calls & _unstable_functions()
    return Expressions(where, derive, timezone, uses, is_repeatable)


def _parse(connection: duckdb.DuckDBPyConnection, key: str, text: str) -> list[dict[str, Any]]:
    # Parsed bare as well as in brackets, so that the text cannot close the brackets that it is put in.
    for query in (f"select {text}", f"select ({text}\n)"):
        [(tree,)] = connection.sql("select json_serialize_sql($query::text)", params={"query": query}).fetchall()
        parsed = json.loads(tree)
        if parsed["error"]:
            problem = parsed["error_message"].partition("\n")[0]
            raise EvalcoreError(f"`{key}` is not a DuckDB expression: {problem}. Mend {text!r}.")
    nodes = list(_nodes(parsed["statements"]))
    if any(
        node.get("class") in ("SUBQUERY", "WINDOW", "STAR") or node.get("function_name") in ("unnest", "unlist")
        for node in nodes
    ):
        raise EvalcoreError(
            f"`{key}` must give one value from one row, but {text!r} has a subquery, a window, * or unnest. "
            "Compute it beforehand, or pass a DuckDB relation as the source."
        )
    return nodes


def _uses(node: dict[str, Any]) -> Iterator[tuple[str, Use]]:
    """What a node says of the columns directly below it: `zip = '10'` wants text, and `month > 9` a number."""
    operands = [node[key] for key in ("left", "right", "input", "lower", "upper") if isinstance(node.get(key), dict)]
    operands += [*node.get("children", []), *node.get("select_list", [])]
    operands += [argument["expression"] for argument in node.get("arguments", [])]
    constants = [operand["literal"]["kind"] for operand in operands if "literal" in operand]
    is_ordering = any(word in str(node.get("type")) for word in ("THAN", "BETWEEN"))
    if "select_list" in node or ("STRING" in constants and not is_ordering):
        use = Use.AS_TEXT
    elif set(constants) - {"STRING"} and (node.get("class") != "FUNCTION" or node["is_operator"]):
        use = Use.AS_NUMBER
    else:
        return
    yield from ((operand["column_names"][-1], use) for operand in operands if "column_names" in operand)


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


@cache
def _unstable_functions() -> frozenset[str]:
    query = "select function_name from duckdb_functions() where stability <> 'CONSISTENT'"
    with open_duckdb() as connection:
        return frozenset(name for (name,) in connection.sql(query).fetchall())
