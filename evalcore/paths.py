"""Paths in a folder or in a bucket, so that the results, the cache and scratch files may lie in either."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.filesystems import BACKENDS, asking, filesystem, list_files

REQUESTS_AT_ONCE = 24


@dataclass(frozen=True, order=True)
class RemotePath:
    """Those methods of `Path` that a bucket can serve. An object appears whole, or not at all."""

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> RemotePath:
        return RemotePath(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self.url.rpartition("/")[0])

    def glob(self, pattern: str) -> list[RemotePath]:
        """Only files match, since a bucket has no folders. A last part of ** stands for any depth."""
        wanted = pattern.split("/")

        def matches(parts: list[str]) -> bool:
            is_as_deep = len(parts) >= len(wanted) if wanted[-1] == "**" else len(parts) == len(wanted)
            return is_as_deep and all(map(fnmatchcase, parts, wanted, strict=False))

        below = (url for url in list_files(self.url) if url != self.url)
        return [RemotePath(url) for url in below if matches(url.removeprefix(f"{self.url}/").split("/"))]

    def exists(self) -> bool:
        return bool(self._ask("exists"))

    def is_dir(self) -> bool:
        return bool(self._ask("isdir"))

    def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        """A bucket has no folders."""

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        content: bytes | None = self._ask("cat_file", start=start, end=end, unless=FileNotFoundError)
        if content is None:
            raise FileNotFoundError(f"There is no {self}")
        return content

    def write_bytes(self, content: bytes) -> None:
        self._ask("pipe_file", content, action="write to")

    def create(self, content: bytes) -> bool:
        """Of all who try at the same time, only one gets True."""

        def attempt() -> bool:
            with suppress(FileExistsError):
                filesystem(self.url).pipe_file(self.url, content, mode="create")
                return True
            return False

        return asking(self.url, attempt, "write to")

    def upload(self, file: Path) -> None:
        asking(self.url, lambda: filesystem(self.url).put_file(str(file), self.url), "write to")

    def download(self, file: Path) -> Path:
        asking(self.url, lambda: filesystem(self.url).get_file(self.url, str(file)))
        return file

    def unlink(self, *, missing_ok: bool = True) -> None:
        self._ask("rm_file", action="remove", unless=FileNotFoundError)

    def _ask(self, method: str, *arguments: Any, action: str = "read", unless: Any = (), **options: Any) -> Any:
        def request() -> Any:
            with suppress(unless):
                return getattr(filesystem(self.url), method)(self.url, *arguments, **options)

        return asking(self.url, request, action)


AnyPath = Path | RemotePath


def for_each[P, T](work: Callable[[P], T], paths: Iterable[P]) -> list[T]:
    """In a bucket, many at a time, since a request mostly waits."""
    paths = list(paths)
    if len(paths) < 2 or not isinstance(paths[0], RemotePath):
        return list(map(work, paths))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, paths))


def files_below(folder: AnyPath) -> list[AnyPath]:
    """At any depth."""
    if isinstance(folder, RemotePath):
        return list(folder.glob("**"))
    return [path for path in folder.rglob("*") if path.is_file()]


def remove_files(files: Iterable[AnyPath]) -> None:
    for_each(lambda file: file.unlink(missing_ok=True), files)


def remove_folder(folder: AnyPath) -> None:
    if isinstance(folder, RemotePath):
        remove_files(files_below(folder))
    else:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def unfinished_file(folder: AnyPath) -> Iterator[Path]:
    """A place to write a file, from where `move` makes it appear in the folder at once."""
    file = (folder if isinstance(folder, Path) else Path(tempfile.gettempdir())) / f"{uuid.uuid4().hex}.part"
    try:
        yield file
    finally:
        file.unlink(missing_ok=True)


def move(file: Path, target: AnyPath) -> None:
    if isinstance(target, RemotePath):
        target.upload(file)
    else:
        file.replace(target)


def on_disk(files: Sequence[AnyPath], folder: Path) -> list[Path]:
    """Those of a bucket are fetched into the folder, unless one of their name is there."""

    def copy_of(file: AnyPath) -> Path:
        if isinstance(file, Path):
            return file
        return folder / file.name if (folder / file.name).exists() else file.download(folder / file.name)

    return for_each(copy_of, files)


def as_output(place: object) -> AnyPath:
    text = os.fspath(place) if isinstance(place, os.PathLike) else str(place)
    scheme, _, rest = text.rstrip("/").partition(":/")
    if not rest.startswith("/") and scheme not in BACKENDS:
        return Path(text).expanduser()
    if scheme not in BACKENDS or not re.fullmatch(r"/[^/:]+(/[^/?*\\]+)*", rest):
        raise EvalcoreError(  # it is not quoted, as it may hold a secret
            "Results cannot lie at that `output`. Give a folder, or a URL of s3://, gs:// or az:// as text, without "
            "credentials or a query."
        )
    return RemotePath(f"{scheme}:/{rest}")
