"""Finding the arrays of a large JSON file without parsing it.

Parsed whole, such a file takes fifteen times its size in memory, and one core. DuckDB streams a file that is
one array of objects, so each array, or each stretch of a long one, is handed to it as a file of its own.
"""

import codecs
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from evalcore.engine import Engine, open_duckdb
from evalcore.sources import DataFile
lazy from evalcore.sources.streams import open_decompressed

BYTES_SEARCHED = 1 << 16
ROWS_PER_BATCH = 1 << 18
_KEY_BEFORE_A_VALUE = re.compile(rb'("[^"\\]*")\s*:\s*$')


def open_json(file: DataFile) -> AbstractContextManager[IO[bytes]]:
    if not file.compression:
        return file.open()
    return open_decompressed(file)


def top_level_arrays(text: bytes, bytes_per_read: int) -> dict[str, slice]:
    """Where each array of a JSON object lies, by its key. Raises `ValueError` if brackets are left open."""
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    depth, quotes_so_far, edges = 0, 0, []
    for start in range(0, len(plain), bytes_per_read):
        chunk = np.frombuffer(plain, np.uint8)[start : start + bytes_per_read]
        quotes, as_braces = np.flatnonzero(chunk == ord('"')), chunk | 0x20  # which turns [] into {}
        brackets = np.flatnonzero((as_braces == ord("{")) | (as_braces == ord("}")))
        brackets = brackets[(np.searchsorted(quotes, brackets) + quotes_so_far) % 2 == 0]
        steps = np.where(as_braces[brackets] == ord("{"), 1, -1)
        depths = depth + np.cumsum(steps)
        edges += (start + brackets[depths == np.where(steps == 1, 2, 1)]).tolist()
        depth, quotes_so_far = depth + int(steps.sum()), quotes_so_far + len(quotes)
    if depth:
        raise ValueError("it ends before its brackets are closed")
    return {
        json.loads(key[1]): slice(opening, closing + 1)
        for opening, closing in zip(edges[::2], edges[1::2], strict=True)
        if text[opening] == ord("[") and (key := _KEY_BEFORE_A_VALUE.search(text[max(0, opening - 200) : opening]))
    }


def stretches(file: DataFile, size: int) -> list[tuple[int, int | None]]:
    """Byte ranges of whole objects that cover an array. The commas between the ranges belong to neither."""
    starts: list[int] = [0]
    stops: list[int | None] = []
    if not (file.compression or file.is_remote):
        with file.open() as stream:
            first_key = re.search(rb'\{\s*("\w+")', stream.read(BYTES_SEARCHED))
            for offset in range(size, file.size if first_key else 0, size):
                assert first_key
                stream.seek(offset)
                # This cannot lie within a string, whose quotes are escaped.
                between = re.search(rb"\}\s*(,)\s*\{\s*" + first_key[1], stream.read(BYTES_SEARCHED))
                if between and offset + between.start(1) > starts[-1]:
                    stops.append(offset + between.start(1))
                    starts.append(offset + between.end(1))
    return list(zip(starts, [*stops, None], strict=True))


def read_stretch(file: DataFile, start: int, stop: int | None, bytes_per_read: int) -> Iterator[bytes]:
    """The text of a stretch, as an array of its own."""
    with open_json(file) as stream:
        if start:
            stream.seek(start)
            yield b"["
        position = start
        while chunk := stream.read(bytes_per_read if stop is None else min(bytes_per_read, stop - position)):
            yield chunk if position else chunk.removeprefix(codecs.BOM_UTF8)
            position += len(chunk)
        if stop is not None:
            yield b"]"


def query_array(name: str, text: Iterable[bytes | memoryview]) -> Iterator[pl.DataFrame]:
    """Run a SQL file that reads the JSON array at `$path`."""
    with tempfile.TemporaryDirectory(prefix="evalcore-") as folder, open_duckdb(threads=1) as connection:
        path = Path(folder) / "array.json"
        with path.open("wb") as file:
            file.writelines(text)
        yield from Engine(connection).batches(name, ROWS_PER_BATCH, path=str(path))
