"""A column that another table supplies, stored in the order of a piece's own rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from evalcore.errors import InputChanged
from evalcore.sources.columns import Column, Kind, categorical
from evalcore.spelling import plain_whole_numbers, value_text


def key_columns(names: list[str]) -> dict[str, Column]:
    return {f"key_{number}": Column(name, Kind.RAW) for number, name in enumerate(names)}


def join_key(frame: pl.DataFrame) -> pl.Series:
    """A row's keys as one text, so that the id 7 in Parquet finds "7" in a CSV. Null if any part is."""
    parts = [
        column.cast(pl.String) if column.dtype.is_integer() else plain_whole_numbers(value_text(column))
        for column in frame
        if column.name.startswith("key_")
    ]
    joined = parts[0] if len(parts) == 1 else pl.select(pl.concat_str(parts, separator="\x1f")).to_series()
    return joined.alias("key")


@dataclass(frozen=True)
class JoinedColumn:
    name: str
    on: list[str]
    file: Path
    """Holds `key` and `value` for the rows of every piece."""
    first_row: int
    digest: int
    """Of this piece's values."""

    def with_keys(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        return {key: column for key, column in columns.items() if key != self.name} | key_columns(self.on)

    def attacher(self, place: object) -> Callable[[pl.DataFrame], pl.DataFrame]:
        """A function that gives each of a piece's blocks, in turn, its share of the column."""
        scan, row = pl.scan_parquet(self.file, glob=False, hive_partitioning=False), self.first_row

        def attach(frame: pl.DataFrame) -> pl.DataFrame:
            nonlocal row
            stored = scan.slice(row, frame.height).collect()
            row += frame.height
            if not stored["key"].equals(join_key(frame)):
                raise InputChanged(place)
            return frame.with_columns(stored["value"].cast(categorical()).alias(self.name))

        return attach
