"""The live files of a Delta table."""

import hashlib
import json
import zlib
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import polars as pl

from evalcore.errors import EvalcoreError, first_line, import_extra, without_credentials
from evalcore.sources.files import DataFile
from evalcore.sources.snapshots import Field, Snapshot, TableFile

PHYSICAL_NAME = "delta.columnMapping.physicalName"


class DeletionVector(NamedTuple):
    bits: bytes
    """Compressed, with a 1 for each deleted row."""

    def __repr__(self) -> str:
        return hashlib.sha256(self.bits).hexdigest()

    def rows(self) -> pl.Series:
        return pl.Series(np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(self.bits), np.uint8))))


def delta_files(folder: str, columns: Collection[str]) -> list[DataFile]:
    deltalake = import_extra("deltalake", extra="delta", purpose=f"The Delta table {folder}")
    try:
        table = deltalake.DeltaTable(folder)
        actions = pl.DataFrame(table.get_add_actions(flatten=False))
        has_vectors = "deletionVectors" in (table.protocol().reader_features or ())
        vectors = _deletion_vectors(table) if has_vectors else {}
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise EvalcoreError(f"Cannot open the Delta table {folder}: {first_line(error)}.") from None
    is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    fields = tuple(
        _field(own["name"], own["type"], own, is_mapped) for own in json.loads(table.schema().to_json())["fields"]
    )
    snapshot = Snapshot(without_credentials(folder), str(table.version()), fields, is_mapped)
    if actions.is_empty():
        raise EvalcoreError(f"The Delta table {folder} has no rows at its version {snapshot.id}. Check what writes it.")

    wanted = {name.lower() for name in columns}
    keys = {own.name.lower(): str(own.key) for own in fields if own.name.lower() in wanted and not own.children}
    lows, highs = (_statistics(actions, end, keys) for end in ("min", "max"))
    files, root = [], unquote(table.table_uri).rstrip("/")
    for number, action in enumerate(actions.drop("null_count", "min", "max", strict=False).iter_rows(named=True)):
        path = unquote(action["path"])
        location = path.removeprefix("file://") if ":/" in path else f"{folder}/{path}"
        own = TableFile(
            snapshot,
            action.get("partition") or {},
            action["num_records"],
            vectors.pop(_full_path(path if ":/" in path else f"{root}/{path}"), None),
            {name: _range(lows[name][number], highs[name][number]) for name in lows.keys() & highs.keys()},
        )
        files.append(DataFile(location, "parquet", action["size_bytes"], own.stamp, in_table=own))
    if vectors:
        raise EvalcoreError(f"The Delta table {folder} deletes rows of {min(vectors)}, which it lacks. Optimize it.")
    return sorted(files, key=lambda file: file.location)


def _field(name: str, kind: Any, described: dict[str, Any], is_mapped: bool) -> Field:
    key = described.get("metadata", {}).get(PHYSICAL_NAME, name) if is_mapped else name
    if isinstance(kind, dict) and kind["type"] == "struct":
        return Field(name, key, tuple(_field(own["name"], own["type"], own, is_mapped) for own in kind["fields"]))
    if isinstance(kind, dict) and kind["type"] == "array":
        element = _field("element", kind["elementType"], {}, is_mapped)
        return Field(name, key, (element,), is_list=True) if element.children else Field(name, key)
    return Field(name, key, is_double=kind == "double")


def _deletion_vectors(table: Any) -> dict[str, DeletionVector]:
    """By the full path of their file."""
    vectors = {}
    for batch in table.deletion_vectors():
        paths, masks = pl.DataFrame(batch).get_columns()
        for path, is_kept in zip(paths, masks, strict=True):
            bits = np.packbits(~is_kept.to_numpy()).tobytes()
            vectors[_full_path(unquote(path))] = DeletionVector(zlib.compress(bits))
    return vectors


def _full_path(location: str) -> str:
    """The same however its scheme is spelled."""
    return location.rpartition(":/")[2].lstrip("/")


def _statistics(actions: pl.DataFrame, end: str, keys: dict[str, str]) -> dict[str, list[Any]]:
    known = actions[end].struct.fields if end in actions else []
    return {name: actions[end].struct.field(key).to_list() for name, key in keys.items() if key in known}


def _range(low: Any, high: Any) -> tuple[Any, Any]:
    """The log has times only to the millisecond, and a long text only in part."""
    if isinstance(high, datetime):
        return low, high + timedelta(milliseconds=1) if high.year < 9999 else None
    return low, high + "\U0010ffff" if isinstance(high, str) else high
