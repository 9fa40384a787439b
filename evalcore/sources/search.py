"""Which files a path, folder, glob, URL or table stands for."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

lazy from fsspec.utils import glob_translate

from evalcore import filesystems
from evalcore.errors import EvalcoreError, listing
from evalcore.layout import LOCK_FILE, RESULT_FOLDERS
from evalcore.sources.dead_files import MARKERS, Folders
from evalcore.sources.delta import delta_files
from evalcore.sources.files import DataFile, first_bytes, is_hidden, path_of, size_and_stamp
from evalcore.sources.formats import UNREAD, format_of_found, format_of_named
from evalcore.sources.iceberg import METADATA_FILE, iceberg_files, latest_metadata
from evalcore.spec.fields import CatalogTable, DatabaseSource
lazy from evalcore.sources.databases.table import ibis_table, named_table

SKIPPED = "skipped"
"""In place of a format, for a file that is known not to be data."""


class Found(NamedTuple):
    files: list[DataFile]
    skipped: int
    """How many other files were in the folders, all known not to be data."""


def search(locations: list[Any], columns: Collection[str] = ()) -> Found:
    """The files behind `locations`, each once. Those of a table come with its statistics of these `columns`."""
    found: dict[object, DataFile] = {}
    unread: dict[object, DataFile] = {}
    skipped: dict[object, DataFile] = {}
    real_folder = cache(os.path.realpath)
    for number, location in enumerate(locations):
        if isinstance(location, CatalogTable):
            files = iceberg_files(location, columns)
        elif isinstance(location, str):
            files = list((_find_remote if "://" in location else _find_local)(location, columns))
        else:
            found[number] = _frame_or_database(location)
            continue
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


def _frame_or_database(location: Any) -> DataFile:
    if not (isinstance(location, DatabaseSource) or hasattr(location, "get_backend")):
        return DataFile(f"the {type(location).__name__}", "frame", frame=location)
    return named_table(location) if isinstance(location, DatabaseSource) else ibis_table(location)


def _identity(file: DataFile, real_folder: Callable[[str], str]) -> object:
    """The same for every path that leads to a file."""
    if file.is_remote:
        return file.location
    if os.path.islink(file.location):
        return os.path.split(os.path.realpath(file.location))
    folder, name = os.path.split(file.location)
    return real_folder(folder), name


def _format_in_folder(location: str, pattern: str) -> str:
    last = pattern.rpartition("/")[2]
    fits = fnmatchcase(os.path.basename(location), last)  # and not just a folder above it
    return format_of_found(location, last if fits else "", partial(first_bytes, location)) or SKIPPED


def _named_file(location: str, columns: Collection[str], known: tuple[int, str | None] | None = None) -> list[DataFile]:
    if METADATA_FILE.search(location):
        return iceberg_files(location, columns)
    size, stamp = known or size_and_stamp(location)
    return [DataFile(location, format_of_named(path_of(location), partial(first_bytes, location)), size, stamp)]


def _table_files(folder: str, folders: Folders, columns: Collection[str]) -> list[DataFile] | None:
    """None if the folder is no table's."""
    if "_delta_log" in folders.names_in(folder):
        return delta_files(folder, columns)
    if folders.is_iceberg_table(folder):
        return iceberg_files(latest_metadata(f"{folder}/metadata", folders.names_in(f"{folder}/metadata")), columns)
    return None


def _find_local(location: str, columns: Collection[str]) -> Iterator[DataFile]:
    root, pattern = Path(location), ""
    while not root.exists() and root != root.parent:  # a name that exists is never a pattern
        root, pattern = root.parent, f"{root.name}/{pattern}".rstrip("/")
    if not pattern and not root.is_dir():
        yield from _named_file(location, columns)
        return
    folders = Folders(_local_names, top := root.absolute().as_posix())
    if not pattern and (files := _table_files(top, folders, columns)) is not None:
        yield from files
        return

    @cache
    def is_results(path: str) -> bool:
        """Whether this is, or is in, a folder of evalcore's own."""
        folder, name = os.path.split(path)
        is_own = (name in RESULT_FOLDERS or name.startswith(".")) and os.path.exists(os.path.join(folder, LOCK_FILE))
        return is_own or (folder != path and is_results(folder))

    matches = sorted(glob.glob(pattern, root_dir=root, recursive=True)) if pattern else [""]
    for path, hidden in _walk(str(root), matches, is_results):
        kind = SKIPPED if hidden else _format_in_folder(path, pattern)
        if kind == SKIPPED or not folders.is_live(path_of(os.path.abspath(path))):
            yield DataFile(path, SKIPPED)
        else:
            yield DataFile(path.removeprefix(f".{os.sep}"), kind, *size_and_stamp(path))


def _local_names(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder or "/")
    return []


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


def _find_remote(url: str, columns: Collection[str]) -> Iterator[DataFile]:
    if filesystems.is_web(url):
        yield from _named_file(url, columns)
        return
    url = url.rstrip("/")
    root = re.split(r"/[^/]*[*?\[]", url, maxsplit=1)[0]
    objects = filesystems.list_files(root)
    if url in objects:
        yield from _named_file(url, columns, objects[url])
        return
    evaluations = {name.partition(f"/{LOCK_FILE}/")[0] for name in objects if f"/{LOCK_FILE}/" in name}
    results = tuple(
        f"{own}/{start}" for own in evaluations for start in (".", *(f"{area}/" for area in RESULT_FOLDERS))
    )
    objects = {name: known for name, known in objects.items() if not name.startswith(results)}
    folders = Folders(partial(_remote_names, _names_by_folder(objects, root)), root)
    if url == root and (files := _table_files(url, folders, columns)) is not None:
        yield from files
        return
    pattern = url.removeprefix(root)
    matches = re.compile(glob_translate(pattern).removesuffix(r"\Z").removesuffix(r"\z") + "(/.*)?").fullmatch
    for name, (size, stamp) in objects.items():
        if matches(below := name.removeprefix(root)):
            kind = SKIPPED if is_hidden(below.split("/")) else _format_in_folder(name, pattern)
            yield DataFile(name, kind if kind == SKIPPED or folders.is_live(name) else SKIPPED, size, stamp)


def _names_by_folder(urls: Iterable[str], root: str) -> dict[str, set[str]]:
    names = defaultdict(set, {root: set[str]()})
    for url in urls:
        while url != root:
            url, _, name = url.rpartition("/")
            names[url].add(name)
    return dict(names)


def _remote_names(listed: dict[str, set[str]], folder: str) -> Collection[str]:
    """Above what was listed, only the names that mark a table are looked for, since a bucket may be vast."""
    if folder in listed or folder.endswith((":", "/")):
        return listed.get(folder, ())
    if folder.endswith("/metadata"):
        return [url.removeprefix(f"{folder}/") for url in filesystems.list_files(folder)]
    return [name for name in MARKERS if filesystems.exists(f"{folder}/{name}")]
