"""Which files a path, folder, glob or URL stands for."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from evalcore.errors import EvalcoreError, without_credentials
from evalcore.layout import LOCK_FILE, RESULT_FOLDERS
from evalcore.sources import remote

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
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    location: str
    format: str
    size: int = 0
    stamp: str | None = None
    """Changes whenever the content does. None where there is no telling, as for a frame."""
    frame: Any = None
    companions: tuple[str, ...] = ()
    """Further Parquet files that are read as if they were part of this one."""

    def __repr__(self) -> str:
        return without_credentials(self.location)

    @property
    def is_remote(self) -> bool:
        return "://" in self.location

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(_path_of(self.location).suffix.lower())

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as `country=JP` give to the rows below them."""
        pairs = (unquote(part).partition("=") for part in _path_of(self.location).parts[:-1] if "=" in part)
        return {name: None if value in ("", HIVE_NULL) else value for name, _, value in pairs}

    def open(self) -> IO[bytes]:
        return remote.open_url(self.location) if self.is_remote else Path(self.location).open("rb")

    def has_changed(self) -> bool:
        if self.stamp is None or self.format == "delta":
            return False
        return (self.size, self.stamp) != _size_and_stamp(self.location)


def find_files(locations: list[Any]) -> list[DataFile]:
    """The files behind `locations`, each once."""
    found: dict[object, DataFile] = {}
    for number, location in enumerate(locations):
        if not isinstance(location, str):
            found[number] = DataFile(f"the {type(location).__name__}", "frame", frame=location)
            continue
        files = list(_find_remote(location) if "://" in location else _find_local(location))
        if not files:
            raise EvalcoreError(
                f"Found no data files at {location}. Check the path; a folder is searched for Parquet, "
                "CSV, TSV, JSON Lines and xlsx files."
            )
        found |= {file.location if file.is_remote else os.path.realpath(file.location): file for file in files}
    return list(found.values())


def _find_local(location: str) -> Iterator[DataFile]:
    root, pattern = Path(location), ""
    while not root.exists() and root != root.parent:  # a name that exists is never a pattern
        root, pattern = root.parent, f"{root.name}/{pattern}".rstrip("/")
    if not pattern and not root.is_dir():
        yield _named_file(location)
        return
    if not pattern and (root / "_delta_log").is_dir():
        yield _delta_table(location)
        return

    @cache
    def in_delta_table(folder: Path) -> bool:
        return any((up / "_delta_log").is_dir() for up in (folder, *folder.parents))

    @cache
    def in_results(folder: Path) -> bool:
        return any(up.name in RESULT_FOLDERS and (up.parent / LOCK_FILE).exists() for up in folder.parents)

    for match in sorted(glob.glob(pattern or ".", root_dir=root, recursive=True)):  # noqa: PTH207
        for path in _walk(root / match):
            kind = _format_of(path.name) or (pattern.endswith(".txt") and "delimited")
            if kind and not in_results(path.parent) and not is_hidden(path.relative_to(root).parts):
                _refuse_delta_part(str(path), in_delta_table(path.parent))
                yield DataFile(str(path), kind, *_size_and_stamp(str(path)))


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not is_hidden((child.name,)):
            yield from _walk(child)


def _find_remote(url: str) -> Iterator[DataFile]:
    if not url.startswith("s3://"):
        yield _named_file(url)
        return
    root = re.split(r"[^/]*[*?\[]", url, maxsplit=1)[0].rstrip("/")
    objects = remote.list_s3(root)
    if url in objects:
        yield DataFile(url, _format_of(url) or "delimited", *objects[url])
        return
    if any(name.startswith(f"{url.rstrip('/')}/_delta_log/") for name in objects):
        yield _delta_table(url)
        return
    tables = tuple(name.split("_delta_log/")[0] for name in objects if "/_delta_log/" in name)
    matches = re.compile(_glob_regex(url.rstrip("/")) + "(/.*)?").fullmatch
    for name, size_and_stamp in objects.items():
        kind = _format_of(name)
        if kind and matches(name) and not is_hidden(PurePosixPath(name[len(root) :]).parts):
            _refuse_delta_part(name, name.startswith(tables))
            yield DataFile(name, kind, *size_and_stamp)


def _glob_regex(pattern: str) -> str:
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^\]]+\])", pattern)
    return "".join(
        wildcards.get(part, part.replace("[!", "[^")) if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )


def _named_file(location: str) -> DataFile:
    if _path_of(location).suffix.lower() in (".xls", ".ods", ".zip", ".xz", ".orc", ".avro", ".feather"):
        raise EvalcoreError(f"Cannot read the format of {location}. Save it as Parquet, CSV or xlsx.")
    return DataFile(location, _format_of(location) or "delimited", *_size_and_stamp(location))


def _delta_table(location: str) -> DataFile:
    return DataFile(location, "delta", stamp=remote.delta_version(location))


def _refuse_delta_part(location: str, is_part: bool) -> None:
    if is_part:
        raise EvalcoreError(
            f"{location} is part of a Delta table, whose folder also keeps deleted rows. "
            "Give the table's own folder as the source, and choose rows with `where`."
        )


def _size_and_stamp(location: str) -> tuple[int, str | None]:
    if "://" in location:
        return remote.size_and_stamp(location)
    try:
        status = Path(location).stat()
    except OSError as error:
        raise EvalcoreError(f"Cannot read {location}: {error.strerror}. Restore or remove it.") from None
    # The change time, unlike the modification time, cannot be set back by a copy that keeps dates.
    return status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}"


def _path_of(location: str) -> PurePosixPath:
    return PurePosixPath(without_credentials(location) if "://" in location else Path(location).as_posix())


def _format_of(location: str) -> str | None:
    path = _path_of(location.lower())
    return FORMATS.get(path.with_suffix("").suffix if path.suffix in COMPRESSIONS else path.suffix)


def is_hidden(parts: tuple[str, ...]) -> bool:
    """Markers, checksums, unfinished output and Excel's lock files."""
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)
