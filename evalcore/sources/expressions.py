"""`where` and `derive`: the user's DuckDB expressions, each over a single row."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, Self

import duckdb
import polars as pl

from evalcore.engine import ArrowStream, open_duckdb, quote, read_sql
from evalcore.errors import EvalcoreError, first_line
from evalcore.sources.column_uses import Use, column_uses, peers
from evalcore.sources.syntax import Parsed, conditions_of, parse
from evalcore.sources.text_types import MixedColumn, concat_without_loss, rows_by_types, with_peers_as_text

ROW = "__evalcore_row"


class Expression(NamedTuple):
    text: str
    names: tuple[str, ...]
    """What it may take for a column."""
    columns: tuple[str, ...]
    """The source's columns that it depends on, also through derived ones, in lower case."""
    derived: tuple[str, ...]
    """The derived columns that it depends on."""
    reads_clock: bool
    is_random: bool


@dataclass(frozen=True)
class Expressions:
    """Its `repr` is the same for all that give the same rows."""

    conditions: tuple[Expression, ...]
    """The parts of `where`, which a row must all meet."""
    derive: Mapping[str, Expression]
    timezone: str
    as_of: datetime | None
    """What the clock shows to the expressions that read it."""
    names: Mapping[str, Use]
    """What may be a column of the source. Some turn out to be a struct's field or a lambda's parameter."""
    peers: Sequence[Sequence[str]]

    def __bool__(self) -> bool:
        return bool(self.conditions or self.derive)

    @property
    def where(self) -> str:
        return " and ".join(f"({condition.text}\n)" for condition in self.conditions) or "true"

    @property
    def is_repeatable(self) -> bool:
        """False if the same row may give another value in another run."""
        parts = (*self.conditions, *self.derive.values())
        return not any(part.is_random or (part.reads_clock and not self.as_of) for part in parts)

    @property
    def columns(self) -> set[str]:
        """The source's columns that they depend on, in lower case."""
        return {name for part in (*self.conditions, *self.derive.values()) for name in part.columns}

    def columns_behind(self, name: str) -> set[str]:
        """The source's columns, in lower case, that the column of this name is or is derived from."""
        found = [part.columns for key, part in self.derive.items() if key.lower() == name.lower()]
        return set(found[-1]) if found else {name.lower()}

    def only(self, conditions: Sequence[Expression], wanted: Collection[str]) -> Self:
        """These conditions and these derived columns, with the further derived columns that they need."""
        lowered = {name.lower() for name in wanted}
        chosen = {name: part for name, part in self.derive.items() if name.lower() in lowered}
        needed = {*chosen, *(name for part in (*conditions, *chosen.values()) for name in part.derived)}
        derive = {name: part for name, part in self.derive.items() if name in needed}
        parts = (*conditions, *derive.values())
        used = {name.lower() for part in parts for name in part.names}
        return replace(
            self,
            conditions=tuple(conditions),
            derive=derive,
            as_of=self.as_of if any(part.reads_clock for part in parts) else None,
            names={name: use for name, use in self.names.items() if name.lower() in used},
            peers=[group for group in self.peers if used.issuperset(group)],
        )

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
        for name, part in self.derive.items():
            others = f"* exclude ({quote(name)})" if name.lower() in batch else "*"
            query = f"select {others}, ({part.text}\n) as {quote(name)} from ({query})"
        outputs = ", ".join(map(quote, [ROW, *self.derive]))
        try:
            return pl.DataFrame(connection.sql(f"select {outputs} from ({query}) where {self.where}"))
        except (duckdb.Error, pl.exceptions.ComputeError) as error:
            raise EvalcoreError(
                f"`where` or `derive` fails on {place(None if is_whole else rows[0])}: {first_line(error)}. Each must "
                "be a DuckDB expression over one row of that file. 'Text' takes single quotes and a \"column\" double "
                "ones. cast(a as text) changes a type, and try_cast(a as double) makes a null of what is not a number."
            ) from None

    def connect(self) -> duckdb.DuckDBPyConnection:
        connection = open_duckdb(threads=1)
        connection.execute("set TimeZone = $zone", {"zone": self.timezone})
        if self.as_of:
            connection.execute("set variable as_of = $moment::timestamptz", {"moment": self.as_of.isoformat()})
            connection.execute(read_sql("times/stopped_clock"))
        return connection


NO_EXPRESSIONS = Expressions((), {}, "UTC", None, {}, [])


def parse_expressions(
    where: str | None, derive: Mapping[str, str], timezone: str, as_of: datetime | None
) -> Expressions:
    if not (where or derive):
        return NO_EXPRESSIONS
    trees = {name: parse(f"derive.{name}", text) for name, text in derive.items()}
    derived: dict[str, Expression] = {}
    for name, parsed in trees.items():
        derived[name] = _resolved(parsed, derived)
    conditions = []
    if where:
        trees[""] = parse("where", where)
        conditions = [_resolved(part, derived) for part in conditions_of(trees[""])]
    uses = column_uses({name: parsed.nodes for name, parsed in trees.items()})
    names = {name: uses[name.lower()] for name in sorted(set().union(*(parsed.names for parsed in trees.values())))}
    alike = peers([node for parsed in trees.values() for node in parsed.nodes])
    return Expressions((), derived, timezone, as_of, names, alike).only(conditions, derived)


def _resolved(parsed: Parsed, earlier: Mapping[str, Expression]) -> Expression:
    used = {name: part for name, part in earlier.items() if name.lower() in parsed.columns}
    columns = (parsed.columns - {name.lower() for name in used}).union(*(part.columns for part in used.values()))
    return Expression(
        parsed.text,
        tuple(sorted(parsed.names)),
        tuple(sorted(columns)),
        tuple(sorted(set(used).union(*(part.derived for part in used.values())))),
        parsed.reads_clock or any(part.reads_clock for part in used.values()),
        parsed.is_random or any(part.is_random for part in used.values()),
    )
