"""States on disk, which let a later run skip the files that have not changed.

A state is a zip file, and a gzipped JSON record says what some states hold, so both have checksums.
A record is written after its states, so a run that is killed leaves no record of unfinished work.
"""

import gzip
import hashlib
import io
import json
import secrets
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.scratch import Scratch, encoded
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import State
from evalcore.paths import AnyPath, for_each, move, unfinished_file

CACHE_VERSION = 5
"""Raise this when the content or meaning of a state changes. Older ones are then made again."""


class DamagedState(Exception):
    """Its argument is the state's file."""


def digest(*parts: object) -> str:
    return hashlib.sha256(repr((CACHE_VERSION, *parts)).encode()).hexdigest()[:32]


def new_name(suffix: str) -> str:
    """Names sort by time."""
    return f"{time.time_ns():016x}{secrets.token_hex(8)}.{suffix}"


def save_record(path: AnyPath, record: object) -> None:
    with unfinished_file(path.parent) as file:
        file.write_bytes(gzip.compress(json.dumps(record).encode(), compresslevel=1))
        move(file, path)


def load_record(path: AnyPath) -> Any:
    """None if it is absent or damaged. What it described is then made again."""
    try:
        return json.loads(gzip.decompress(path.read_bytes()))
    except OSError, EOFError, ValueError, zlib.error:
        return None


def load_records(folder: AnyPath, suffix: str) -> Iterator[dict[str, Any]]:
    """The newest first."""
    paths: list[AnyPath] = sorted(folder.glob(f"*.{suffix}"), key=str, reverse=True)
    return filter(None, for_each(load_record, paths))


def save_state(state: State, path: AnyPath) -> None:
    frames = {
        "cells": state.cells,
        **{f"counts/{name}": frame for name, frame in state.counts.items()},
        **{f"notes/{name}": frame for name, frame in state.notes.items()},
    }
    with unfinished_file(path.parent) as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name, frame in frames.items():
                archive.writestr(name, encoded(frame.read(), "zstd"))
            for name, shuffled in state.shuffled.items():
                for column, values in {"offsets": shuffled.offsets, **shuffled.columns}.items():
                    _write_array(archive, f"shuffled/{name}/{column}", values.read())
        move(file, path)


def load_state(path: AnyPath, scratch: Scratch) -> State:
    frames: dict[str, Any] = {"counts": {}, "notes": {}}
    arrays: dict[str, dict[str, Any]] = {}
    for (kind, *names), content in _members(path):
        if kind == "shuffled":
            arrays.setdefault(names[0], {})[names[1]] = scratch.put(_decoded_array(content, names[2]))
        elif names:
            frames[kind][names[0]] = scratch.put_frame(pl.read_ipc_stream(content))
        else:
            frames[kind] = scratch.put_frame(pl.read_ipc_stream(content))
    shuffled = {name: Shuffled(columns.pop("offsets"), columns) for name, columns in arrays.items()}
    return State(**frames, shuffled=shuffled)


def _members(path: AnyPath) -> Iterator[tuple[list[str], bytes]]:
    try:
        with zipfile.ZipFile(path if isinstance(path, Path) else io.BytesIO(path.read_bytes())) as archive:
            for name in archive.namelist():
                yield name.split("/"), archive.read(name)
    except OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile:
        raise DamagedState(path) from None


def _write_array(archive: zipfile.ZipFile, name: str, values: Array) -> None:
    """Scores hardly compress. Counts do, and so do the differences between sorted bin numbers."""
    if values.dtype.kind == "f":
        with archive.open(f"{name}/npy", "w", force_zip64=True) as member:
            np.save(member, values)
    elif values.dtype.kind == "i":
        differences = np.diff(values, prepend=values[:1] * 0)
        archive.writestr(f"{name}/differences", encoded(pl.DataFrame([differences]), "zstd"))
    else:
        archive.writestr(f"{name}/values", encoded(pl.DataFrame([values]), "zstd"))


def _decoded_array(content: bytes, encoding: str) -> Array:
    if encoding == "npy":
        return np.asarray(np.load(io.BytesIO(content)))
    values = pl.read_ipc_stream(content).to_series().to_numpy()
    return values.cumsum(dtype=values.dtype) if encoding == "differences" else values
