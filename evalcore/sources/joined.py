"""The columns that a label table supplies, stored by the number of each of a partition's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.engine import scan_parquet
from evalcore.errors import InputChanged
from evalcore.labels import has_label, spellings_of
from evalcore.paths import AnyPath
from evalcore.sources.columns import ROW_NUMBER, Column, Kind, categorical, conform
from evalcore.sources.keys import KEY_SCHEMA, KeyEncoder

LABEL, HAS_LABEL_ROW = "__evalcore_label", "__evalcore_has_label_row"


def key_columns(on: Sequence[str]) -> dict[str, Column]:
    return {f"key_{number}": Column(name, Kind.RAW) for number, name in enumerate(on)}


def key_values(frame: pl.DataFrame, on: Sequence[str]) -> list[pl.Series]:
    """The columns that `key_columns` asked for, under the user's names."""
    return [frame[key].alias(column.name) for key, column in key_columns(on).items()]


def stored_name(number: int) -> str:
    """Of one of the label table's further columns, in the join's files."""
    return f"column_{number}"


@dataclass(frozen=True)
class JoinedLabels:
    label: str
    """The spec's name for it."""
    is_derived: bool
    """Whether `derive` makes the label from the further columns. If not, the table has it."""
    missing: str | None
    positive: Sequence[str] | None
    """Its spellings, if all of a prediction's label rows are stored, for the derived label to choose among."""
    further: Mapping[str, pl.DataType]
    """The table's columns that the spec uses besides."""
    values: AnyPath | None
    """The `row` of each prediction that has a label row, with its `value` and the further columns.

    Without further columns, it leaves out the rows whose value is `missing` anyway.
    """
    keys: AnyPath
    """The key that each `row` had when it was joined."""
    lacks_keys: bool
    """Whether any row has none."""
    on: Sequence[str]
    encoder: KeyEncoder | None
    """For checking the keys, where a second reading may give other rows."""
    digest: str
    """Changes when a row's values do, and only then."""

    @property
    def names(self) -> list[str]:
        return [*self.further, HAS_LABEL_ROW if self.is_derived else LABEL]

    def request(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """What to read, so that `finish` can give these columns."""
        requested = dict(columns)
        if self.is_derived:
            requested[HAS_LABEL_ROW] = Column(HAS_LABEL_ROW, Kind.RAW)
        else:
            requested["label"] = Column(LABEL, columns["label"].kind)
        if self.encoder:
            requested |= key_columns(self.on) | {ROW_NUMBER: Column(ROW_NUMBER, Kind.RAW)}
        return requested

    def columns(self, rows: range) -> tuple[dict[str, pl.Series], pl.Series | None]:
        """Those of `names`, for these rows of the partition. If any repeats, also the row that each value is for."""
        stored = {stored_name(number): name for number, name in enumerate(self.further)}
        schema = {"row": pl.Int64(), "value": pl.String()} | {key: self.further[name] for key, name in stored.items()}
        is_here = pl.col("row").is_between(rows.start, rows.stop, closed="left")
        found = _scan(self.values).filter(is_here).collect() if self.values else pl.DataFrame(schema=schema)
        # A row without a key could not have been matched, so nothing says that `missing` is true of it.
        if self.lacks_keys:
            keyless = _scan(self.keys).filter(is_here, pl.col("high").is_null()).select("row").collect()
            found = pl.concat([found, keyless], how="diagonal")
        places: NDArray[np.integer] = np.full(len(rows), found.height, np.uint32)
        matched, owners = found["row"].to_numpy() - rows.start, None
        places[matched] = np.arange(found.height)
        if self.positive and len(others := np.flatnonzero(places[matched] != np.arange(found.height))):
            order = np.lexsort((np.append(places, others), owner := np.append(np.arange(len(rows)), matched[others])))
            places, owners = np.append(places, others)[order], pl.Series(owner[order])
        found = pl.concat([found, found.clear(1)])  # which stands for all the rows without a match
        has_row = found["row"].is_not_null()
        values = {
            name: self._or_missing(found[key], has_row) if name.lower() == self.label.lower() else found[key]
            for key, name in stored.items()
        }
        if self.is_derived:
            values[HAS_LABEL_ROW] = has_row
        else:
            values[LABEL] = self._or_missing(found["value"], has_row).cast(categorical())
        return {name: column.alias("").gather(places) for name, column in values.items()}, owners

    def chosen(self, owners: pl.Series, labels: pl.Series) -> pl.Series:
        """For each prediction, the place of its first label row that is positive, or else that has any label."""
        rank = has_label(labels, self.positive or ()).cast(pl.Int8) + labels.is_not_null()
        rows = pl.DataFrame({"owner": owners, "rank": rank}).with_row_index()
        return rows.filter(pl.col("rank") == pl.max("rank").over("owner")).unique("owner", keep="first")["index"].sort()

    def finish(self, frame: pl.DataFrame, place: object) -> pl.DataFrame:
        if self.encoder and frame.height:
            is_here = pl.col("row").is_between(*frame[ROW_NUMBER][[0, -1]])
            stored = _scan(self.keys).filter(is_here).collect()
            then = frame.select(row=ROW_NUMBER).join(stored, "row", maintain_order="left").select(*KEY_SCHEMA)
            if not then.equals(self.encoder.encode(key_values(frame, self.on))):
                raise InputChanged(place)
        if self.is_derived:
            kind = Kind.NUMBER if frame["label"].dtype.is_float() else Kind.KEY
            labels = self._or_missing(frame["label"], frame[HAS_LABEL_ROW])
            frame = frame.with_columns(label=conform(labels, kind, decimal_comma=False))
        return frame.drop(HAS_LABEL_ROW, ROW_NUMBER, *key_columns(self.on), strict=False)

    def _or_missing(self, labels: pl.Series, has_row: pl.Series) -> pl.Series:
        """In the labels' own type, if `missing` has a spelling there."""
        if self.missing is None:
            return labels
        spellings = pl.Series(sorted(spellings_of(self.missing)))
        if labels.dtype == pl.Boolean:
            spellings = spellings.replace_strict({"true": True, "false": False}, default=None)
        fitting = spellings.cast(labels.dtype, strict=False).drop_nulls()
        if not (len(fitting) and (labels.dtype.is_numeric() or labels.dtype == pl.Boolean)):
            labels, fitting = labels.cast(pl.String), pl.Series([self.missing])
        return labels.zip_with(has_row | labels.is_not_null(), fitting[:1])


@lru_cache(maxsize=4)
def _scan(path: AnyPath) -> pl.LazyFrame:
    """The files never change, so one in a bucket is fetched once for all of a partition's batches."""
    return scan_parquet(path)
