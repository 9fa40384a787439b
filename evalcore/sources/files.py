"""Which files a path, folder, glob or URL stands for."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from evalcore.errors import EvalcoreError, listing, without_credentials
from evalcore.layout import LOCK_FILE, RESULT_FOLDERS
from evalcore.sources import remote
from evalcore.sources.formats import COMPRESSIONS, UNREAD, format_of_found, format_of_named, suffixes

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
NULL_FOLDERS = (HIVE_NULL, "_NULL_", "__NULL__")
"""Where Hive, Snowflake and BigQuery put the rows whose partition value is null."""
SKIPPED = "skipped"
"""In place of a format, for a file that is known not to be data."""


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
    def is_text(self) -> bool:
        """Whether its format has no types, and a person may have typed it."""
        return self.format in ("delimited", "workbook", "json_lines")

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(suffixes(_path_of(self.location))[1])

    @property
    def folder_columns(self) -> dict[str, str | None]:
        """The columns that folders such as `country=JP` give to the rows below them."""
        pairs = (unquote(part).partition("=") for part in _path_of(self.location).split("/")[:-1] if "=" in part)
        return {name: None if value in ("", *NULL_FOLDERS) else value for name, _, value in pairs}

    def open(self) -> IO[bytes]:
        return _open(self.location)

    def has_changed(self) -> bool:
        if self.stamp is None or self.format == "delta":
            return False
        return (self.size, self.stamp) != _size_and_stamp(self.location)


class Found(NamedTuple):
    files: list[DataFile]
    skipped: int
    """How many other files were in the folders, all known not to be data."""


def find_files(locations: list[Any]) -> list[DataFile]:
    return search(locations).files


def search(locations: list[Any]) -> Found:
    """The files behind `locations`, each once."""
    found: dict[object, DataFile] = {}
    unread: dict[object, DataFile] = {}
    skipped: dict[object, DataFile] = {}
    real_folder = cache(os.path.realpath)
    for number, location in enumerate(locations):
        if not isinstance(location, str):
            found[number] = DataFile(f"the {type(location).__name__}", "frame", frame=location)
            continue
        files = list(_find_remote(location) if "://" in location else _find_local(location))
        if all(file.format == SKIPPED for file in files):
            raise EvalcoreError(
                f"Found no data files at {location}. Check the path; a folder is searched for Parquet, "
                "CSV, TSV, JSON Lines and xlsx files whose names start with neither a dot nor an underscore."
            )
        for file in files:
            {UNREAD: unread, SKIPPED: skipped}.get(file.format, found)[_identity(file, real_folder)] = file
    if lost := [file for identity, file in unread.items() if identity not in found]:
        raise EvalcoreError(
            f"The source may have data that would not be read: {listing(lost, 3)}. To read such files, add them to "
            "the source by name or with a glob such as preds.* or *.dat. To leave them out, move them, or choose "
            "the others with a glob such as **/*.parquet."
        )
    return Found(list(found.values()), len(skipped.keys() - found.keys()))


def _identity(file: DataFile, real_folder: Callable[[str], str]) -> object:
    """The same for every path that leads to a file."""
    if file.is_remote:
        return file.location
    if file.format == "delta" or os.path.islink(file.location):
        return os.path.split(os.path.realpath(file.location))
    folder, name = os.path.split(file.location)
    return real_folder(folder), name


def _open(location: str) -> IO[bytes]:
    return remote.open_url(location) if "://" in location else Path(location).open("rb")


def first_bytes(location: str) -> bytes:
    try:
        with closing(_open(location)) as stream:
            return stream.read(1 << 16)
    except OSError as error:
        raise EvalcoreError(f"Cannot read {location}: {error.strerror or error}. Restore or remove it.") from None


def _format_in_folder(location: str, pattern: str) -> str:
    last = pattern.rpartition("/")[2]
    fits = fnmatchcase(os.path.basename(location), last)  # and not just a folder above it
    return format_of_found(location, last if fits else "", partial(first_bytes, location)) or SKIPPED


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
    def in_delta_table(folder: str) -> bool:
        return any((up / "_delta_log").is_dir() for up in (Path(folder), *Path(folder).parents))

    @cache
    def is_results(path: str) -> bool:
        """Whether this is, or is in, a folder of evalcore's own."""
        folder, name = os.path.split(path)
        is_own = (name in RESULT_FOLDERS or name.startswith(".")) and os.path.exists(os.path.join(folder, LOCK_FILE))
        return is_own or (folder != path and is_results(folder))

    matches = sorted(glob.glob(pattern, root_dir=root, recursive=True)) if pattern else [""]
    for path, hidden in _walk(str(root), matches, is_results):
        kind = SKIPPED if hidden else _format_in_folder(path, pattern)
        if kind == SKIPPED:
            yield DataFile(path, kind)
        else:
            _refuse_delta_part(path, in_delta_table(path.rpartition(os.sep)[0]))
            yield DataFile(path.removeprefix(f".{os.sep}"), kind, *_size_and_stamp(path))


def _walk(folder: str, names: list[str], is_results: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
    """Every file at or below `names`, and whether it is hidden."""
    for name in names:
        path = os.path.join(folder, name)
        if is_results(path):
            continue
        hidden = is_hidden(name.split(os.sep))
        if not os.path.isdir(path):
            yield path, hidden
        elif hidden:
            yield from ((os.path.join(parent, file), True) for parent, _, files in os.walk(path) for file in files)
        else:
            yield from _walk(path, sorted(os.listdir(path)), is_results)


def _find_remote(url: str) -> Iterator[DataFile]:
    if not url.startswith("s3://"):
        yield _named_file(url)
        return
    root = re.split(r"[^/]*[*?\[]", url, maxsplit=1)[0].rstrip("/")
    objects = remote.list_s3(root)
    if url in objects:
        yield DataFile(url, format_of_named(url, partial(first_bytes, url)), *objects[url])
        return
    if any(name.startswith(f"{url.rstrip('/')}/_delta_log/") for name in objects):
        yield _delta_table(url)
        return
    tables = tuple(name.split("_delta_log/")[0] for name in objects if "/_delta_log/" in name)
    matches = re.compile(_glob_regex(url.rstrip("/")) + "(/.*)?").fullmatch
    for name, size_and_stamp in objects.items():
        if matches(name):
            hidden = is_hidden(name[len(root) :].split("/"))
            kind = SKIPPED if hidden else _format_in_folder(name, url[len(root) :])
            _refuse_delta_part(name, kind != SKIPPED and name.startswith(tables))
            yield DataFile(name, kind, *size_and_stamp)


def _glob_regex(pattern: str) -> str:
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^\]]+\])", pattern)
    return "".join(
        wildcards.get(part, part.replace("[!", "[^")) if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )


def _named_file(location: str) -> DataFile:
    size, stamp = _size_and_stamp(location)
    return DataFile(location, format_of_named(_path_of(location), partial(first_bytes, location)), size, stamp)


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
        status = os.stat(location)
    except OSError as error:
        raise EvalcoreError(f"Cannot read {location}: {error.strerror}. Restore or remove it.") from None
    # The change time, unlike the modification time, cannot be set back by a copy that keeps dates.
    return status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}"


def _path_of(location: str) -> str:
    return without_credentials(location).rstrip("/") if "://" in location else location.replace(os.sep, "/")


def is_hidden(parts: Iterable[str]) -> bool:
    """Markers, checksums, unfinished output and Excel's lock files, by the rule of Spark and Hive."""
    return any(
        part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part and part not in NULL_FOLDERS)
        for part in parts
    )
