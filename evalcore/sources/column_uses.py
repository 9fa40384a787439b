"""What the syntax tree of an expression says about the type that it wants of each column."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any

from evalcore.engine import shared_engine

Node = dict[str, Any]
TYPED_TEXT = re.compile(r"\d{4}[-/]\d\d?[-/]\d.*|true|false", re.IGNORECASE)
NOT_ONLY_TEXT = "INT|FLOAT|DOUBLE|DECIMAL|BOOL|DATE|TIME|^ANY$|^[A-Z]$"


class Use(Enum):
    """Of several uses of one column, the first in this order counts."""

    AS_NUMBER = auto()
    AS_TEXT = auto()
    AS_TIME = auto()
    """Ordered against text that spells a time."""
    NOT_AS_NUMBER = auto()
    """Equal to text that spells a time or a boolean, or in a function such as date_trunc('day', t)."""
    UNKNOWN = auto()
    COPIED = auto()
    """Copied, cast to text or joined to text, which any type allows and only text does without loss."""
    TESTED_FOR_NULL = auto()


def column_uses(trees: Mapping[str, Sequence[Node]]) -> dict[str, Use]:
    """By name in lower case. `trees` has the nodes of each derived column, and of `where` under any other name."""
    found: dict[str, list[Use]] = defaultdict(list)
    for target, nodes in reversed(list(trees.items())):
        later = found.pop(target.lower(), [])  # these are uses of the derived column, not of one that it replaces
        for node in nodes:
            for name, use in _uses(node):
                found[name] += [use, *later] if "select_list" in node else [use]
    mentioned = {name.lower() for nodes in trees.values() for node in nodes for name in node.get("column_names", [])}
    return {name: min(found[name], key=lambda use: use.value, default=Use.UNKNOWN) for name in mentioned}


def peers(nodes: Sequence[Node]) -> list[list[str]]:
    """Columns that are tested for equality or stand in for each other, as in `a = b` and `coalesce(a, b)`."""
    alike = (node for node in nodes if node.get("class") in ("COMPARISON", "OPERATOR", "CASE") and not _orders(node))
    groups = ([name for operand in _operands(node) if (name := _column(operand))] for node in alike)
    return [names for names in groups if len(names) > 1]


def _uses(node: Node) -> Iterator[tuple[str, Use]]:
    """What a node says of the columns directly below it: `zip = '10'` wants text, and `month > 9` a number."""
    for position, operand in enumerate(_operands(node)):
        if name := _column(operand):
            yield name, _use(node, position)


def _use(node: Node, position: int) -> Use:
    kind, function = str(node.get("type")), node.get("function_name", "").lower()
    literals = [operand["literal"] for operand in _operands(node) if "literal" in operand]
    texts = [literal.get("text", "") for literal in literals if literal["kind"] == "STRING"]
    has_number = any(literal["kind"] in ("INTEGER", "NUMERIC") for literal in literals)
    if kind.endswith("_NULL"):
        return Use.TESTED_FOR_NULL
    if "select_list" in node or function in ("||", "concat", "concat_ws"):
        return Use.COPIED
    if kind == "OPERATOR_CAST":
        return Use.COPIED if node["type_expr"].get("type_name", "").lower() in ("varchar", "text") else Use.UNKNOWN
    if kind.startswith("ARRAY_"):
        return Use.AS_NUMBER if position else Use.COPIED
    if (function, position) in _text_parameters():
        return Use.AS_TEXT
    if function and not node["is_operator"]:
        return Use.NOT_AS_NUMBER if texts else Use.UNKNOWN
    if _orders(node) and all(re.fullmatch(r"-?[\d.]+", text) for text in texts):
        return Use.AS_NUMBER
    if not all(map(TYPED_TEXT.fullmatch, texts)):
        return Use.AS_TEXT
    if texts:
        return Use.AS_TIME if _orders(node) else Use.NOT_AS_NUMBER
    return Use.AS_NUMBER if has_number or function else Use.UNKNOWN


def _operands(node: Node) -> list[Node]:
    keys = ("left", "right", "input", "lower", "upper", "child", "else_expr")
    operands = [node[key] for key in keys if isinstance(node.get(key), dict)]
    operands += [*node.get("children", []), *node.get("select_list", [])]
    operands += [argument["expression"] for argument in node.get("arguments", [])]
    return operands + [check["then_expr"] for check in node.get("case_checks", [])]


def _column(node: Node) -> str | None:
    return str(node["column_names"][-1]).lower() if "column_names" in node else None


def _orders(node: Node) -> bool:
    return any(word in str(node.get("type")) for word in ("THAN", "BETWEEN"))


@cache
def _text_parameters() -> frozenset[tuple[str, int]]:
    """Each function and position that takes text, and no number or time."""
    query = """
        select function_name, position
        from (
            select function_name, unnest(parameter_types) as type, unnest(range(len(parameter_types))) as position
            from duckdb_functions() where function_type = 'scalar'
        )
        group by all having bool_or(type = 'VARCHAR') and not bool_or(regexp_matches(type, $others))
    """
    with shared_engine() as engine:
        return frozenset(engine.connection.sql(query, params={"others": NOT_ONLY_TEXT}).fetchall())
