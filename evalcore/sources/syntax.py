"""What the syntax of a user's expression says: the names that it uses, and the conditions that it is made of."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from evalcore.engine import shared_engine
from evalcore.errors import EvalcoreError

CLOCK_WORDS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
"""These read the clock, although they look like columns."""
CLOCK_FUNCTIONS = CLOCK_WORDS | {
    *("now", "today", "age", "ago", "transaction_timestamp"),
    *("get_current_time", "get_current_timestamp", "current_localtime", "current_localtimestamp"),
}
ORDERINGS = {
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}


class Parsed(NamedTuple):
    text: str
    nodes: list[dict[str, Any]]

    @property
    def names(self) -> set[str]:
        """What may be a column. Some turn out to be a struct's field or a lambda's parameter."""
        return {name for node in self.nodes for name in node.get("column_names", [])}

    @property
    def columns(self) -> set[str]:
        """The first name of each reference, in lower case."""
        return {node["column_names"][0].lower() for node in self.nodes if "column_names" in node} - CLOCK_WORDS

    @property
    def reads_clock(self) -> bool:
        return bool(self._functions & CLOCK_FUNCTIONS or {name.lower() for name in self.names} & CLOCK_WORDS)

    @property
    def is_random(self) -> bool:
        return bool(self._functions) and bool(self._functions & _volatile())

    @property
    def _functions(self) -> set[str]:
        return {node["function_name"].lower() for node in self.nodes if "function_name" in node}


def parse(key: str, text: str) -> Parsed:
    """`key` is the spec's key that holds the text."""
    # Parsed bare as well as in brackets, so that the text cannot close the brackets that it is put in.
    for query in (f"select {text}", f"select ({text}\n)"):
        if (tree := _tree(query))["error"]:
            problem = tree["error_message"].partition("\n")[0]
            raise EvalcoreError(f"`{key}` is not a DuckDB expression: {problem}. Mend {text!r}.")
    nodes = list(_nodes(tree["statements"]))
    if any(
        node.get("class") in ("SUBQUERY", "WINDOW", "STAR") or node.get("function_name") in ("unnest", "unlist")
        for node in nodes
    ):
        raise EvalcoreError(
            f"`{key}` must give one value from one row, but {text!r} has a subquery, a window, * or unnest. "
            "Compute it beforehand, or pass a DuckDB relation as the source."
        )
    return Parsed(text, nodes)


def conditions_of(where: Parsed) -> list[Parsed]:
    """The parts that `and` joins, as DuckDB spells them."""
    selected = _tree(f"select ({where.text}\n)")["statements"][0]["node"]["select_list"]
    parts = selected[0]["children"] if selected[0]["type"] == "CONJUNCTION_AND" else selected[:1]
    return [Parsed(_spelled(part), list(_nodes(part))) for part in parts]


def one_sided_parts(condition: str) -> list[str]:
    """If it compares a column with constants, the orderings that it implies, such as `t >= 1` and `t <= 2`.

    Some value in a range meets such a part only if one of the range's ends does. That holds for a time's date too.
    """
    [node] = _tree(f"select {condition}")["statements"][0]["node"]["select_list"]
    sides = [(node["type"], node.get("left"), node.get("right"))]
    if node["type"] in ("COMPARE_EQUAL", "COMPARE_BETWEEN"):
        value, low, high = (
            node.get(key, node.get(side)) for key, side in (("input", "left"), ("lower", "right"), ("upper", "right"))
        )
        sides = [("COMPARE_GREATERTHANOREQUALTO", value, low), ("COMPARE_LESSTHANOREQUALTO", value, high)]
    return [
        f"({_spelled(left)}) {ORDERINGS[kind]} ({_spelled(right)})"
        for kind, left, right in sides
        if kind in ORDERINGS and sorted(map(_role, (left, right))) == ["column", "constant"]
    ]


def _role(node: dict[str, Any]) -> str:
    if not Parsed("", list(_nodes(node))).columns:
        return "constant"
    is_date = node["type"] == "OPERATOR_CAST" and node["type_expr"].get("type_name", "").lower() == "date"
    return "column" if len((node["child"] if is_date else node).get("column_names", ())) == 1 else "other"


def _spelled(node: dict[str, Any]) -> str:
    tree = _tree("select 1")
    tree["statements"][0]["node"]["select_list"] = [node]
    return _value("select json_deserialize_sql($text::json)", json.dumps(tree)).removeprefix("SELECT ")


def _tree(query: str) -> Any:
    return json.loads(_value("select json_serialize_sql($text::text)", query))


def _value(query: str, text: str) -> str:
    with shared_engine() as engine:
        return str(engine.connection.sql(query, params={"text": text}).fetchall()[0][0])


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


@cache
def _volatile() -> frozenset[str]:
    """DuckDB calls `+` and `year` consistent only within a query, as they depend on the zone, which we fix."""
    query = "select function_name from duckdb_functions() where stability = 'VOLATILE' and function_name <> 'error'"
    with shared_engine() as engine:
        return frozenset(name for (name,) in engine.connection.sql(query).fetchall())
