"""JSON Lines. Every line is looked at for the types, since a key or a fraction may first appear late."""

import codecs
import io
import json

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.sources.delimited import open_decompressed
from evalcore.sources.files import DataFile
from evalcore.sources.tables import ScannedTable, Table


def scan_json_lines(file: DataFile) -> Table:
    try:
        return ScannedTable(_scan(file), knows_length=False)
    except pl.exceptions.PolarsError:
        _name_the_bad_line(file)
        raise


def _scan(file: DataFile) -> pl.LazyFrame:
    if not file.size and not file.is_remote:
        return pl.LazyFrame()
    if file.compression in ("bz2", "lz4"):  # which Polars does not know
        with open_decompressed(file) as stream:
            return pl.scan_ndjson(stream.read(), infer_schema_length=None)
    if file.is_remote:
        return pl.scan_ndjson(file.location, infer_schema_length=None)
    with file.open() as stream:  # given a name, Polars would take it for a glob
        return pl.scan_ndjson(stream, infer_schema_length=None)


def _name_the_bad_line(file: DataFile) -> None:
    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not JSON; write null in its place")

    with open_decompressed(file) as stream:
        for number, line in enumerate(io.BufferedReader(stream), 1):
            try:
                if line.startswith(codecs.BOM_UTF8):
                    raise ValueError("it starts with a byte-order mark")
                if line.strip() and not isinstance(json.loads(line.decode(), parse_constant=refuse), dict):
                    raise ValueError("it is not an object")
            except ValueError as error:
                raise EvalcoreError(
                    f"Line {number:,} of {file} is not a row of JSON Lines: {getattr(error, 'msg', error)}. Each line "
                    "must be one JSON object in UTF-8, as pandas writes with orient='records', lines=True."
                ) from None
