"""A column that another table supplies, stored by the number of each of a partition's rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from evalcore.errors import InputChanged
from evalcore.sources.columns import Column, Kind, categorical
from evalcore.sources.keys import KEY_SCHEMA, KeyEncoder


def key_columns(on: Sequence[str]) -> dict[str, Column]:
    return {f"key_{number}": Column(name, Kind.RAW) for number, name in enumerate(on)}


def key_values(frame: pl.DataFrame, on: Sequence[str]) -> list[pl.Series]:
    """The columns that `key_columns` asked for, under the user's names."""
    return [frame[key].alias(column.name) for key, column in key_columns(on).items()]


@dataclass(frozen=True)
class JoinedColumn:
    name: str
    on: Sequence[str]
    timezone: str
    as_numbers: frozenset[str]
    keys: Path
    """The key that each row had when it was joined."""
    values: Path | None
    """Holds `row` and `value` for the rows whose value is not `default`, if there are any."""
    default: str | None
    digest: str
    """Changes when a row's value does, and only then."""

    def with_keys(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        return {key: column for key, column in columns.items() if key != self.name} | key_columns(self.on)

    def attacher(self, place: object) -> Callable[[pl.DataFrame], pl.DataFrame]:
        """A function that gives each of a partition's batches, in turn, its share of the column."""
        encoder, first_row = KeyEncoder(self.timezone, self.as_numbers, place), 0

        def attach(frame: pl.DataFrame) -> pl.DataFrame:
            nonlocal first_row
            keys = encoder.encode(key_values(frame, self.on))
            if not _scan(self.keys).slice(first_row, frame.height).select(*KEY_SCHEMA).collect().equals(keys):
                raise InputChanged(place)
            # A row without a key could not have been matched, so nothing says that the default is true of it.
            values = keys.select(
                pl.when(pl.col("high").is_not_null()).then(pl.lit(self.default, pl.String))
            ).to_series()
            if self.values:
                is_here = pl.col("row").is_between(first_row, first_row + frame.height, closed="left")
                found = _scan(self.values).filter(is_here).collect()
                values = values.scatter(found["row"] - first_row, found["value"])
            first_row += frame.height
            return frame.with_columns(values.cast(categorical()).alias(self.name))

        return attach


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)
