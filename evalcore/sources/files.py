"""Which files a path, folder, glob or URL stands for."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from evalcore.errors import EvalcoreError, listing, without_credentials
from evalcore.layout import LOCK_FILE, RESULT_FOLDERS
from evalcore.sources import remote
from evalcore.sources.formats import COMPRESSIONS, NOTE_OR_TABLE, UNREAD, format_of_found, format_of_named, suffixes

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
        return COMPRESSIONS.get(suffixes(_path_of(self.location))[1])

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as `country=JP` give to the rows below them."""
        pairs = (unquote(part).partition("=") for part in _path_of(self.location).split("/")[:-1] if "=" in part)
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
    unread: dict[object, DataFile] = {}
    real_folder = cache(os.path.realpath)
    for number, location in enumerate(locations):
        if not isinstance(location, str):
            found[number] = DataFile(f"the {type(location).__name__}", "frame", frame=location)
            continue
        listed = _find_remote(location) if "://" in location else _find_local(location)
        files = [file for file in listed if file.format != NOTE_OR_TABLE or _starts_like_a_table(file)]
        if not files:
            raise EvalcoreError(
                f"Found no data files at {location}. Check the path; a folder is searched for Parquet, "
                "CSV, TSV, JSON Lines and xlsx files."
            )
        for file in files:
            (unread if file.format in (UNREAD, NOTE_OR_TABLE) else found)[_identity(file, real_folder)] = file
    if lost := [file for identity, file in unread.items() if identity not in found]:
        raise EvalcoreError(
            f"The source has data that would not be read: {listing(lost, 3)}. To read it, unpack it or save it as a "
            ".parquet, .csv or .xlsx file. To leave it out, move it, or choose files with a glob such as **/*.parquet."
        )
    return list(found.values())


def _identity(file: DataFile, real_folder: Callable[[str], str]) -> object:
    """The same for every path that leads to a file."""
    if file.is_remote:
        return file.location
    if file.format == "delta" or os.path.islink(file.location):
        return os.path.split(os.path.realpath(file.location))
    folder, name = os.path.split(file.location)
    return real_folder(folder), name


def _starts_like_a_table(file: DataFile) -> bool:
    with closing(file.open()) as stream:
        lines = stream.read(1 << 16).strip().split(b"\n")[:3]
    counts = ({line.count(separator) for line in lines} for separator in b",;\t|")
    return len(lines) > 1 and any(len(count) == 1 and 0 not in count for count in counts)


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
    def in_results(folder: str) -> bool:
        return any(up.name in RESULT_FOLDERS and (up.parent / LOCK_FILE).exists() for up in Path(folder).parents)

    matches = sorted(glob.glob(pattern, root_dir=root, recursive=True)) if pattern else [""]
    for path in _walk(str(root), matches):
        folder = path.rpartition(os.sep)[0]
        if not in_results(folder) and (kind := format_of_found(path, pattern)):
            _refuse_delta_part(path, in_delta_table(folder))
            yield DataFile(path.removeprefix(f".{os.sep}"), kind, *_size_and_stamp(path))


def _walk(folder: str, names: list[str]) -> Iterator[str]:
    for name in names:
        if not is_hidden(name.split(os.sep)):
            path = os.path.join(folder, name)
            yield from _walk(path, sorted(os.listdir(path))) if os.path.isdir(path) else [path]


def _find_remote(url: str) -> Iterator[DataFile]:
    if not url.startswith("s3://"):
        yield _named_file(url)
        return
    root = re.split(r"[^/]*[*?\[]", url, maxsplit=1)[0].rstrip("/")
    objects = remote.list_s3(root)
    if url in objects:
        yield DataFile(url, format_of_named(url), *objects[url])
        return
    if any(name.startswith(f"{url.rstrip('/')}/_delta_log/") for name in objects):
        yield _delta_table(url)
        return
    tables = tuple(name.split("_delta_log/")[0] for name in objects if "/_delta_log/" in name)
    matches = re.compile(_glob_regex(url.rstrip("/")) + "(/.*)?").fullmatch
    for name, size_and_stamp in objects.items():
        is_wanted = matches(name) and not is_hidden(name[len(root) :].split("/"))
        if is_wanted and (kind := format_of_found(name, url[len(root) :])):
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
    return DataFile(location, format_of_named(_path_of(location)), *_size_and_stamp(location))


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
    """Markers, checksums, unfinished output and Excel's lock files."""
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)
