"""`where` and `derive`: the user's DuckDB expressions, each over a single row."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb
import polars as pl

from evalcore.engine import ArrowStream, open_duckdb, quote
from evalcore.errors import EvalcoreError, first_line
from evalcore.sources.column_uses import Use, column_uses, peers
from evalcore.sources.text_types import MixedColumn, concat_without_loss, rows_by_types, with_peers_as_text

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
    peers: Sequence[Sequence[str]]
    is_repeatable: bool
    """False if the same row may give another value in another run."""

    def apply(
        self,
        connection: duckdb.DuckDBPyConnection,
        operands: Mapping[str, pl.Series | MixedColumn],
        height: int,
        place: Callable[[int | None], str],
    ) -> pl.DataFrame:
        """The derived columns of the rows that pass the filter, with their indexes in `ROW`."""
        typed = {ROW: pl.int_range(height, eager=True)}
        typed |= {name: column for name, column in operands.items() if isinstance(column, pl.Series)}
        mixed = {name: column for name, column in operands.items() if isinstance(column, MixedColumn)}
        if not mixed:
            return self._query(connection, typed, typed[ROW], place)
        mixed, parts = with_peers_as_text(mixed, self.peers), []
        for types, rows in rows_by_types([column.types for column in mixed.values()]):
            batch = typed | {name: mixed[name].values[key] for name, key in zip(mixed, types, strict=True)}
            try:
                parts.append(self._query(connection, batch, rows, place))
            except EvalcoreError:
                nulls = {name: mixed[name].typed_nulls() for name in mixed if batch[name].dtype == pl.Null}
                if not nulls:
                    raise
                parts.append(self._query(connection, batch | nulls, rows, place))
        if len(parts) == 1:
            return parts[0]
        columns = zip([ROW, *self.derive], zip(*parts, strict=True), strict=True)
        return pl.DataFrame({name: concat_without_loss(column) for name, column in columns}).sort(ROW)

    def _query(
        self,
        connection: duckdb.DuckDBPyConnection,
        batch: Mapping[str, pl.Series],
        rows: pl.Series,
        place: Callable[[int | None], str],
    ) -> pl.DataFrame:
        is_whole = len(rows) == len(batch[ROW])
        stored = {name: column for name, column in batch.items() if column.dtype != pl.Null}
        frame = pl.DataFrame(stored)
        connection.register("batch", ArrowStream(frame if is_whole else frame[rows]))
        # DuckDB cannot take a column of Polars' type Null.
        query = "select *" + "".join(f", null as {quote(name)}" for name in batch if name not in stored) + " from batch"
        for name, text in self.derive.items():
            others = f"* exclude ({quote(name)})" if name.lower() in batch else "*"
            query = f"select {others}, ({text}\n) as {quote(name)} from ({query})"
        outputs = ", ".join(map(quote, [ROW, *self.derive]))
        try:
            return pl.DataFrame(connection.sql(f"select {outputs} from ({query}) where ({self.where or True}\n)"))
        except (duckdb.Error, pl.exceptions.ComputeError) as error:
            raise EvalcoreError(
                f"`where` or `derive` fails on {place(None if is_whole else rows[0])}: {first_line(error)}. Each must "
                "be a DuckDB expression over one row of that file. 'Text' takes single quotes and a \"column\" double "
                "ones. cast(a as text) changes a type, and try_cast(a as double) makes a null of what is not a number."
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
        trees = {key.partition(".")[2]: _parse(connection, key, text) for key, text in texts.items()}
    nodes = [node for tree in trees.values() for node in tree]
    names = {name for node in nodes for name in node.get("column_names", [])}
    by_lower_case = column_uses(trees)
    uses = {name: by_lower_case[name.lower()] for name in sorted(names)}
    calls = {node["function_name"].lower() for node in nodes if "function_name" in node}
    reads_clock = (calls | ({name.lower() for name in names} - {"age", "ago"})) & CLOCK_WORDS
    is_repeatable = not reads_clock and not calls & _unstable_functions()
    return Expressions(where, derive, timezone, uses, peers(nodes), is_repeatable)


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
