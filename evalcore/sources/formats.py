"""What a file's name says about its format."""

import os
import re

from evalcore.errors import EvalcoreError

FORMATS = {
    "": "parquet",  # Hive and Trino write no suffix
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".jsonl": "json_lines",
    ".ndjson": "json_lines",
    ".json": "json_lines",
    ".xlsx": "workbook",
    ".xlsm": "workbook",
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
UNREADABLE = frozenset(
    {".xls", ".xlsb", ".ods", ".orc", ".avro", ".feather", ".arrow", ".ipc", ".dta", ".sav", ".sas7bdat"}
    | {".zip", ".7z", ".rar", ".tar", ".tgz", ".xz", ".lzma", ".lzo", ".br", ".snappy", ".deflate", ".gzip", ".zstd"}
)
OTHER_DELIMITED = (".dat", ".tab", ".psv")
ROTATED_LOG = re.compile(r"\.(csv|tsv|jsonl|ndjson|json)[.-]\d[\d_-]*(\.(gz|bz2|zst|lz4))?$", re.IGNORECASE)

UNREAD = "unread"
"""Data in a folder that is not in one of `FORMATS`."""
NOTE_OR_TABLE = "note_or_table"
"""A .txt file, which only its content tells."""


def suffixes(path: str) -> tuple[str, str]:
    """That of the format and that of the compression, in lower case. Either may be empty."""
    stem, last = os.path.splitext(path.lower())
    return (os.path.splitext(stem)[1], last) if last in COMPRESSIONS else (last, "")


def format_of_named(path: str) -> str:
    suffix, packing = suffixes(path)
    if suffix in UNREADABLE:
        raise EvalcoreError(
            f"Cannot read the format of {path}. Unpack it, or save it as a .parquet, .csv or .xlsx file."
        )
    return FORMATS.get(suffix, "delimited") if suffix or not packing else "delimited"


def format_of_found(path: str, pattern: str) -> str | None:
    """Of a file below a folder or a glob's `pattern`. None for a note, a picture and the like."""
    suffix, packing = suffixes(path)
    if suffix in FORMATS and (suffix or not packing):
        return FORMATS[suffix]
    if pattern.lower().endswith(suffix + packing):
        return format_of_named(path)
    if suffix == ".txt":
        return UNREAD if packing else NOTE_OR_TABLE
    is_data = not suffix or suffix in UNREADABLE or suffix in OTHER_DELIMITED or ROTATED_LOG.search(path)
    return UNREAD if is_data else None
