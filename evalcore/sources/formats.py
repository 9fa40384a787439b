"""What a file's name, or else its first bytes, say about its format."""

import codecs
import os
import re
from collections.abc import Callable

from evalcore.sources.other_formats import refuse_by_content, refuse_by_suffix

FORMATS = {
    "": "parquet",  # Hive and Trino write no suffix
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".pqt": "parquet",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".jsonl": "json_lines",
    ".jsonlines": "json_lines",
    ".ndjson": "json_lines",
    ".json": "json_lines",
    ".xlsx": "workbook",
    ".xlsm": "workbook",
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
PARQUET_SIGNATURE = b"PAR1"
UNREAD = "unread"
"""A file in a folder that may hold rows, but whose name gives none of `FORMATS`."""

NOT_DATA = frozenset(
    {".md", ".rst", ".pdf", ".doc", ".docx", ".ppt", ".pptx", ".rtf", ".tex", ".html", ".htm"}
    | {".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".svg", ".eps", ".heic"}
    | {".wav", ".mp3", ".flac", ".mp4", ".avi", ".mov", ".mkv"}
    | {".py", ".pyc", ".ipynb", ".r", ".rmd", ".qmd", ".sql", ".sh", ".js", ".css", ".scala", ".java", ".jar"}
    | {".toml", ".yaml", ".yml", ".ini", ".cfg", ".conf", ".properties", ".lock", ".cache", ".dvc"}
    | {".pt", ".pth", ".ckpt", ".onnx", ".safetensors", ".keras", ".gguf"}
    | {".crc", ".md5", ".sha1", ".sha256", ".sha512", ".sig", ".done", ".ok", ".success", ".manifest", ".metadata"}
    | {".bak", ".orig", ".old", ".tmp", ".crdownload", ".inprogress", "._copying_"}  # copies and unfinished files
)
NOT_DATA_NAMES = re.compile(
    r"(readme|licen[cs]e|changelog)(\.txt)?|copying|notice|notes|authors|success|done|(md5|sha\d+)sums"
    r"|makefile|dockerfile|thumbs\.db|[^.]*manifest|.*_\$folder\$|.*~"
)
NOTES_OR_TABLES = (".txt", ".log", ".out", ".err")


def suffixes(path: str) -> tuple[str, str]:
    """That of the format and that of the compression, in lower case. Either may be empty."""
    stem, last = os.path.splitext(re.sub(r"\.c\d{3}$", "", path.lower()))  # Spark's .c000 numbers a part
    return (os.path.splitext(stem)[1], last) if last in COMPRESSIONS else (last, "")


def format_of_named(path: str, first_bytes: Callable[[], bytes]) -> str:
    """Of a file that the user asked for."""
    suffix, packing = suffixes(path)
    if suffix and suffix in FORMATS:
        return FORMATS[suffix]
    start = first_bytes()
    if start.startswith(PARQUET_SIGNATURE):
        return "parquet"
    refuse_by_suffix(path, suffix)
    if packing:
        return "json_lines" if re.search(r"\.(nd)?json[^/]*$", path.lower()) else "delimited"
    refuse_by_content(path, start)
    return "json_lines" if _starts_like_json(start) else "delimited"


def format_of_found(path: str, pattern: str, first_bytes: Callable[[], bytes]) -> str | None:
    """Of a file in a folder, or None if it is known not to be data. `pattern` is a glob's last part that fits it."""
    suffix, packing = suffixes(path)
    if NOT_DATA_NAMES.fullmatch(os.path.basename(path).lower()):
        return None
    if suffix in FORMATS and (suffix or not packing):
        return FORMATS[suffix]
    if pattern.lower().endswith(suffix + packing):
        return format_of_named(path, first_bytes)
    if suffix in NOT_DATA or (suffix in NOTES_OR_TABLES and not packing and not _starts_like_a_table(first_bytes())):
        return None
    return format_of_named(path, first_bytes) if pattern.strip("*?.") else UNREAD


def _starts_like_json(start: bytes) -> bool:
    return bool(re.match(rb'\s*(\[\s*)?\{\s*"', start.removeprefix(codecs.BOM_UTF8)))


def _starts_like_a_table(start: bytes) -> bool:
    # Separators count neither in quotes nor in the time stamps of Python's logs.
    lines = re.sub(rb'"[^"]*"|:\d\d,\d{3} ', b"", start).strip().split(b"\n")[:3]
    counts = ({line.count(separator) for line in lines} for separator in b",;\t|")
    is_delimited = any(len(count) == 1 and 0 not in count for count in counts)
    are_numbers = [bool(re.fullmatch(rb"[\d\s.eE+-]*\d\s*", line)) for line in lines]
    has_header_over_numbers = not are_numbers[0] and all(are_numbers[1:])
    return _starts_like_json(start) or (len(lines) > 1 and (is_delimited or has_header_over_numbers))
