"""The rows of a JSON file as text that is not parsed yet, whether they are its lines or the items of one array."""

import codecs
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import polars as pl

from evalcore.engine import open_duckdb
from evalcore.errors import EvalcoreError, first_line
from evalcore.sources.files import DataFile
from evalcore.sources.streams import CHUNK_LENGTH, MAX_LINE_LENGTH, open_decompressed, open_text, whole_lines

CHARACTERS_PER_BATCH = 8 << 20
ITEMS_PER_BATCH = 1 << 15
SHAPE = (
    "Write one JSON object a line, in UTF-8, as pandas does with orient='records', lines=True, or one array of objects."
)


def is_array(file: DataFile) -> bool:
    with open_text(file, "utf-8-sig", "replace") as text:
        return text.read(CHUNK_LENGTH).lstrip().startswith("[")


def lines(file: DataFile) -> Iterator[pl.DataFrame]:
    """Batches of `row`, the text, and `number`, its line."""
    first = 1
    try:
        with open_text(file, "utf-8") as text:
            while chunk := whole_lines(text, file):
                while len(chunk) < CHARACTERS_PER_BATCH and (more := whole_lines(text, file)):
                    chunk += more
                rows = pl.Series("row", [chunk.removesuffix("\n")]).str.split("\n").explode()
                # Files that were joined end to end have a byte-order mark in the middle, too.
                frame = rows.str.strip_chars(" \t\r\ufeff").to_frame().with_row_index("number")
                yield frame.filter(pl.col("row") != "").with_columns(pl.col("number").cast(pl.Int64) + first)
                first += len(rows)
    except UnicodeError:
        raise EvalcoreError(f"{file} is not text in UTF-8, as JSON must be. Save it in that encoding.") from None


def array_items(file: DataFile) -> Iterator[pl.DataFrame]:
    """Batches of `row`, the text, and `number`, its place in the array."""
    query = "select json::text as row from read_json_objects($path, format = 'array', maximum_object_size = $limit)"
    with tempfile.TemporaryDirectory(prefix="evalcore-") as folder, open_duckdb(threads=1) as connection:
        path = Path(folder) / "array.json"  # DuckDB reads only from a path, and takes some for globs
        with open_decompressed(file) as stream, path.open("wb") as copy:
            copy.write(stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8))
            ending = b""
            while chunk := stream.read(CHUNK_LENGTH):
                copy.write(chunk)
                ending = chunk.rstrip()[-1:] or ending
        if ending not in b"]":  # DuckDB accepts an array that was cut off after a comma
            raise EvalcoreError(f"Cannot read {file} as an array of rows: it does not end with ]. {SHAPE}")
        first = 1
        try:
            items = connection.sql(query, params={"path": str(path), "limit": MAX_LINE_LENGTH})
            for batch in items.to_arrow_reader(ITEMS_PER_BATCH):
                yield pl.DataFrame(batch).with_columns(number=pl.int_range(first, first + len(batch)))
                first += len(batch)
        except (duckdb.Error, OSError) as error:
            problem = first_line(error).replace(f' in file "{path}"', "").partition(". Try ")[0]
            raise EvalcoreError(f"Cannot read {file} as an array of rows: {problem}. {SHAPE}") from None


def why_not_a_row(text: str) -> str:
    try:
        is_object = isinstance(json.loads(text), dict)
    except (ValueError, RecursionError) as error:
        return str(getattr(error, "msg", "it is not valid JSON"))
    return "it has an escape that stands for no character" if is_object else "it is not an object"
