"""JSON Lines, or an array of rows. Only the keys in use become columns, so the others may hold anything."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from evalcore.engine import ArrowStream, open_duckdb
from evalcore.errors import BadValue, EvalcoreError
from evalcore.sources import json_rows
from evalcore.sources.column_uses import Use
from evalcore.sources.columns import Column, Kind
from evalcore.sources.files import DataFile
from evalcore.sources.text_types import MixedColumn, TextTable, Type, typed_by_spelling

MAX_DEPTH = 100
MAX_FIELDS = 1_000
NESTED = r"^[\[{]"


class JsonTable(TextTable):
    """Its batches hold each value as JSON text."""

    def __init__(self, file: DataFile, expected: Sequence[str]) -> None:
        self._file = file
        self._mentioned = {name.lower() for name in expected}
        self._is_array = json_rows.is_array(file)
        self._structures: dict[str, str] = {}
        self._connection = _database().cursor()
        self.names = list(dict.fromkeys(name for batch in self._texts() for name in self._keys(batch)))

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        names = [name for name, _ in columns]
        for batch in self._texts():
            yield from self._extracted(batch, names).iter_slices(size)

    def locate(self, row: int) -> str:
        batches = self._texts()
        while row >= (batch := next(batches)).height:
            row -= batch.height
        return self._place(batch["number"][row])

    def for_role(self, name: str, text: pl.Series, kind: Kind) -> pl.Series:
        if kind is Kind.NUMBER and (numbers := text.cast(pl.Float64, strict=False)).count() == text.count():
            return numbers
        if kind is Kind.VECTOR and not text.count():
            return text
        if kind in (Kind.NUMBER, Kind.KEY) and (is_nested := text.str.contains(NESTED)).any():
            hint = "For a list of class scores, use `scores`; else make" if kind is Kind.NUMBER else "Make"
            raise BadValue(
                is_nested.arg_true()[0], f"holds a list or an object. {hint} one value a row from it with `derive`"
            )
        values = self.for_expression(name, text, Use.UNKNOWN).unified()
        return values.str.strip_chars() if kind is Kind.KEY and values.dtype == pl.String else values

    def for_expression(self, name: str, text: pl.Series, use: Use) -> MixedColumn:
        if use is Use.TESTED_FOR_NULL:
            return MixedColumn.of(text, {})
        if name in self._structures or text.str.contains(NESTED).any():
            nested = self._nested(name, text)
            return MixedColumn(
                pl.repeat(int(Type.NESTED), len(text), eager=True), {Type.NESTED: nested, Type.TEXT: text}
            )
        words = text
        if text.str.contains("\\", literal=True).any():
            words = self._query("select value ->> '$' from batch", text.to_frame("value")).to_series()
        elif text.str.starts_with('"').any():
            words = text.str.strip_chars('"')
        if use in (Use.AS_TEXT, Use.AS_NUMBER, Use.AS_TIME):  # some writers put every value in quotes
            return typed_by_spelling(words, use, decimal_comma=False)
        floats = text.cast(pl.Float64, strict=False)
        readings: dict[int, pl.Series] = {
            Type.INTEGER: text.cast(pl.Int64, strict=False),
            Type.FLOAT: floats.set(text.str.contains(r"^-?\d{19,}$").fill_null(False), None),  # ids keep their digits
            Type.BOOLEAN: text.replace_strict({"true": True, "false": False}, default=None),
        }
        return MixedColumn.of(words, readings)

    def _texts(self) -> Iterator[pl.DataFrame]:
        batches = json_rows.array_items(self._file) if self._is_array else json_rows.lines(self._file)
        return (batch for batch in batches if batch.height)

    def _place(self, number: int) -> str:
        return f"{'item' if self._is_array else 'line'} {number:,}"

    def _query(self, query: str, batch: pl.DataFrame, **parameters: Any) -> pl.DataFrame:
        self._connection.register("batch", ArrowStream(batch))
        return pl.DataFrame(self._connection.sql(query, params=parameters or None))

    def _keys(self, batch: pl.DataFrame) -> list[str]:
        query = """
            select if(starts_with(row, '{'), try(json_keys(row)), null) as keys, min(number) as number
            from batch group by all order by number
        """
        shapes = self._query(query, batch)
        if shapes["keys"].has_nulls():
            number = shapes.filter(pl.col("keys").is_null())["number"][0]
            raise EvalcoreError(
                f"{self._place(number).capitalize()} of {self._file} is not a row: "
                f"{json_rows.why_not_a_row(batch.filter(number=number)['row'][0])}. {json_rows.SHAPE}"
            )
        # With no name at all, rows of {} would pass for an empty file.
        return shapes["keys"].explode().drop_nulls().unique(maintain_order=True).to_list() or [""]

    def _extracted(self, batch: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
        found = self._query("select json_extract(row, $pointers)::text[] from batch", batch, pointers=pointers)
        values = found.to_series().list
        return pl.DataFrame({name: values.get(place).replace("null", None) for place, name in enumerate(names)})

    def _nested(self, name: str, text: pl.Series) -> pl.Series:
        if name not in self._structures:
            self._structures[name] = self._structure(name)
        structure = "'" + self._structures[name].replace("'", "''") + "'"  # DuckDB takes no parameter here
        return self._query(f"select json_transform(value, {structure}) from batch", text.to_frame("value")).to_series()

    def _structure(self, name: str) -> str:
        """The type of a column of lists or objects. Every row is looked at, since a field may first appear late."""
        depth = 0

        def batches() -> Iterator[Any]:
            nonlocal depth
            for batch in self._texts():
                values = self._extracted(batch, [name]).to_series().alias("value")
                if (depth := _depth(values)) > MAX_DEPTH:
                    return
                yield pa.record_batch({"value": values.to_arrow().cast(pa.large_string())})

        with open_duckdb(threads=1) as connection:
            connection.register(
                "rows", pa.RecordBatchReader.from_batches(pa.schema({"value": "large_string"}), batches())
            )
            [(structure,)] = connection.sql("select json_group_structure(value::json) from rows").fetchall()
        if depth > MAX_DEPTH:
            raise BadValue(
                None, f"is nested {depth:,} deep, and the limit is {MAX_DEPTH}. Give the value a key of its own"
            )
        return json.dumps(self._checked(json.loads(structure), name))

    def _checked(self, structure: Any, name: str) -> Any:
        if isinstance(structure, list):
            return [self._checked(structure[0], name)]
        if isinstance(structure, dict):
            # An object that is keyed by ids would cost its rows times their number.
            kept = [key for key in structure if len(structure) <= MAX_FIELDS or key.lower() in self._mentioned]
            if not kept:
                raise BadValue(
                    None, f"holds objects with over {MAX_FIELDS:,} keys. Name those that you use, as in a.key"
                )
            return {key: self._checked(structure[key], key) for key in kept}
        if structure == "JSON" and name.lower() in self._mentioned:  # as text, 10 would be less than 9
            raise BadValue(None, f"has values of several types in {name!r}. Write one type there in every row, or null")
        return structure


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Opening one takes longer than reading a small file does."""
    return open_duckdb(threads=1)


def _depth(values: pl.Series) -> int:
    brackets = values.drop_nulls().str.replace_all(r'"(?:[^"\\]|\\.)*"|[^\[\]{}"]+', "").str.join("").item()
    as_braces = np.frombuffer(brackets.encode(), np.uint8) | 0x20  # which turns [] into {}
    return int(np.where(as_braces == ord("{"), 1, -1).cumsum().max(initial=0))
