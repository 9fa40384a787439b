"""The live files of an Iceberg table."""

import re
from collections import Counter
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

import polars as pl
lazy from pyiceberg.catalog import load_catalog
lazy from pyiceberg.conversions import from_bytes
lazy from pyiceberg.table import StaticTable
lazy from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
lazy from pyiceberg.table.puffin import PuffinFile

from evalcore.errors import EvalcoreError, first_line, import_extra, without_credentials
from evalcore.sources.columns import Column, Kind
from evalcore.sources.files import DataFile, first_bytes
from evalcore.sources.parquet import scan_parquet
from evalcore.sources.snapshots import Field, Snapshot, TableFile
from evalcore.spec.fields import CatalogTable

METADATA_FILE = re.compile(r"\.metadata\.json(\.gz)?$")
ORDERED_TYPES = ("int", "long", "string", "date", "timestamp", "timestamptz")
ROWS_OF_DELETES = 1 << 19
REWRITE = "Rewrite its data files as Parquet, as Spark's rewrite_data_files does, and run again."


class PositionDeletes(NamedTuple):
    data_file: str
    """As the table spells it."""
    files: tuple[tuple[str, str, int], ...]
    """The location, format and size of each file that lists some."""

    def rows(self) -> pl.Series:
        found = [pl.Series(dtype=pl.Int64)]
        for location, kind, size in self.files:
            if kind == "PUFFIN":
                vectors = deletion_vectors_from_puffin_file(PuffinFile(first_bytes(location, -1)))
                found += [pl.Series(own.to_vector()) for own in vectors if own.referenced_data_file == self.data_file]
            else:
                columns = [Column("file_path", Kind.RAW), Column("pos", Kind.RAW)]
                batches = scan_parquet(DataFile(location, "parquet", size)).batches(columns, ROWS_OF_DELETES, None)
                found += [batch.filter(file_path=self.data_file)["pos"] for batch in batches]
        return pl.concat([part.cast(pl.Int64) for part in found])


def latest_metadata(folder: str, names: Collection[str]) -> str:
    """Only a catalog knows for sure which is current. Without it, the numbers in their names must leave no doubt."""
    numbered = {
        name: int(number[1]) for name in names if METADATA_FILE.search(name) and (number := re.match(r"v?(\d+)", name))
    }
    counts, latest = Counter(numbered.values()), max(numbered.values(), default=0)
    # A commit that failed leaves a second last file, and a table that was dropped and made again a second 0 and 1.
    if counts[latest] != 1 or min(counts[0], counts[1]) > 1:
        raise EvalcoreError(
            f"The names in {folder} do not tell which metadata file is the current one. Give that file as the source, "
            'or the table as { catalog = "name", table = "db.t" }.'
        )
    return f"{folder}/{max(numbered, key=numbered.__getitem__)}"


def iceberg_files(source: str | CatalogTable, columns: Collection[str]) -> list[DataFile]:
    """`source` is a metadata file, or a table in a catalog."""
    import_extra("pyiceberg", extra="iceberg", purpose=f"The Iceberg table {source}")
    try:
        table = _load(source)
        tasks = list(table.scan().plan_files())
    except Exception as error:  # each kind of catalog has errors of its own
        problem = first_line(error) or type(error).__name__
        remedy = REWRITE if "equality deletes" in problem else "Check its name, and pyiceberg's settings."
        raise EvalcoreError(
            f"Cannot open the Iceberg table {source}: {problem.partition(': http')[0]}. {remedy}"
        ) from None
    if not tasks:
        raise EvalcoreError(f"The Iceberg table {source} has no rows. Check what writes it.")
    if others := {task.file.file_format.name for task in tasks} - {"PARQUET"}:
        raise EvalcoreError(f"The Iceberg table {source} has {min(others)} files. {REWRITE}")

    schema, wanted = table.schema(), {name.lower() for name in columns}
    names = {(own.field_id, own.name) for old in table.schemas().values() for own in old.fields}
    is_renamed = len(names) > min(len(set(side)) for side in zip(*names, strict=True))
    name = str(source) if isinstance(source, CatalogTable) else without_credentials(_location(table.location()))
    snapshot = Snapshot(name, str(table.current_snapshot().snapshot_id), tuple(map(_field, schema.fields)), is_renamed)
    current = {own.field_id: own for own in schema.fields}
    bounded = [own for own in schema.fields if own.name.lower() in wanted and str(own.field_type) in ORDERED_TYPES]
    partitions = {
        number: [
            (place, current[own.source_id])
            for place, own in enumerate(spec.fields)
            if str(own.transform) == "identity" and own.source_id in current
        ]
        for number, spec in table.specs().items()
    }

    def described(task: Any) -> DataFile:
        file = task.file
        deletes = sorted(
            (_location(own.file_path), own.file_format.name, own.file_size_in_bytes) for own in task.delete_files
        )
        own = TableFile(
            snapshot,
            {column.name: _value(column, file.partition[place]) for place, column in partitions[file.spec_id]},
            file.record_count,
            PositionDeletes(file.file_path, tuple(deletes)) if deletes else None,
            {
                column.name.lower(): (_bound(column, file.lower_bounds), _bound(column, file.upper_bounds))
                for column in bounded
            },
        )
        return DataFile(_location(file.file_path), "parquet", file.file_size_in_bytes, own.stamp, in_table=own)

    return sorted(map(described, tasks), key=lambda file: file.location)


def _load(source: str | CatalogTable) -> Any:
    if isinstance(source, CatalogTable):
        return load_catalog(source.catalog).load_table(source.table)
    return StaticTable.from_metadata(source, {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"})


def _location(path: str) -> str:
    return re.sub(r"^file:(//)?", "", path)


def _field(column: Any) -> Field:
    kind = column.field_type
    if kind.is_struct:
        return Field(column.name, column.field_id, tuple(map(_field, kind.fields)))
    if hasattr(kind, "element_field") and (element := _field(kind.element_field)).children:
        return Field(column.name, column.field_id, (element,), is_list=True)
    return Field(
        column.name, column.field_id, is_double=str(kind) == "double", default=_value(column, column.initial_default)
    )


def _bound(column: Any, bounds: dict[int, bytes] | None) -> Any:
    stored = bounds.get(column.field_id) if bounds else None
    return None if stored is None else _value(column, from_bytes(column.field_type, stored))


def _value(column: Any, stored: Any) -> Any:
    """Iceberg counts days and microseconds since 1970."""
    kind = str(column.field_type)
    if not isinstance(stored, int) or kind not in ("date", "timestamp", "timestamptz"):
        return stored
    if kind == "date":
        return date(1970, 1, 1) + timedelta(stored)
    return datetime(1970, 1, 1, tzinfo=UTC if kind == "timestamptz" else None) + timedelta(microseconds=stored)
