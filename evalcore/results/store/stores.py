"""What writing to an evaluation's results takes, in a folder and in a bucket."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

lazy from filelock import FileLock, Timeout

from evalcore.errors import AlreadyRunning, EvalcoreError, OutsideFault
from evalcore.layout import LOCK_FILE, RUN_FILE, Layout
from evalcore.paths import AnyPath, RemotePath, for_each, remove_files, remove_folder
from evalcore.results.store.lease import Lease, leased

DISK_IS_FULL = re.compile(
    # Python finds no usable temporary directory when it cannot write a byte to any.
    "No space left|quota exceeded|File too large|not enough space|No usable temporary directory",
    re.IGNORECASE,
)
TEMPORARY = "evalcore-"
"""The start of the name of a run's folder of scratch files, in the cache."""


class Store(Protocol):
    """The results of one evaluation, held against other writers."""

    layout: Layout

    def staging(self) -> AbstractContextManager[Path]:
        """An empty folder on this machine, out of the readers' sight."""

    def add(self, staged: Path, target: AnyPath, /) -> None:
        """Move a file or a folder into place. A run's folder appears to readers all at once."""

    def remove(self, folder: AnyPath, /) -> None:
        """A run's folder vanishes for readers all at once."""


def open_store(root: AnyPath, *, wait: bool = True) -> AbstractContextManager[Store]:
    """If another writer has it, wait for that one, or else raise `AlreadyRunning`."""
    return _open_bucket(root, wait) if isinstance(root, RemotePath) else _open_folder(root, wait)


class FolderStore:
    """A rename shows or hides a whole folder."""

    def __init__(self, root: Path) -> None:
        self.layout, self._hidden = Layout(root), root / ".staging"

    @contextmanager
    def staging(self) -> Iterator[Path]:
        remove_folder(self._hidden)
        self._hidden.mkdir()
        try:
            yield self._hidden
        finally:
            remove_folder(self._hidden)

    def add(self, staged: Path, target: AnyPath) -> None:
        assert isinstance(target, Path)
        target.parent.mkdir(exist_ok=True)
        _flush(staged, *staged.rglob("*"))
        staged.replace(target)
        _flush(target.parent)

    def remove(self, folder: AnyPath) -> None:
        assert isinstance(folder, Path)
        with self.staging() as hidden:
            if folder.exists():
                shutil.rmtree(folder.rename(hidden / folder.name))


class BucketStore:
    """A bucket cannot rename. Readers know a run by one of its files, so that one comes last and goes first."""

    def __init__(self, root: RemotePath, lease: Lease) -> None:
        self.layout, self._lease = Layout(root), lease

    @contextmanager
    def staging(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix=TEMPORARY) as folder:
            yield Path(folder)

    def add(self, staged: Path, target: AnyPath) -> None:
        assert isinstance(target, RemotePath)
        if staged.is_file():
            self._lease.require()
            target.upload(staged)
            return
        files = {target / file.relative_to(staged).as_posix(): file for file in staged.rglob("*") if file.is_file()}
        run_file = files.pop(target / RUN_FILE, None)
        for_each(lambda path: path.upload(files[path]), files)
        if run_file:
            self.add(run_file, target / RUN_FILE)

    def remove(self, folder: AnyPath) -> None:
        self._lease.require()
        (folder / RUN_FILE).unlink(missing_ok=True)
        remove_folder(folder)


@contextmanager
def _open_folder(root: Path, wait: bool) -> Iterator[Store]:
    """The system frees the lock if the process dies."""
    refuse_backslash(root.parent)
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()  # the lock file may be writable where its folder is not
        lock = FileLock(root / LOCK_FILE).acquire(blocking=wait)
    except Timeout:
        raise AlreadyRunning from None
    except OSError as error:
        kind = OutsideFault if DISK_IS_FULL.search(str(error)) else EvalcoreError
        raise kind(
            f"Cannot write to {root.parent}: {error.strerror}. Make it writable, or choose another `output`."
        ) from None
    with lock:
        store = FolderStore(root)
        for leftover in store.layout.cache.glob(f"{TEMPORARY}*"):  # of a run that was killed
            remove_folder(leftover)
        yield store


@contextmanager
def _open_bucket(root: RemotePath, wait: bool) -> Iterator[Store]:
    with leased(root / LOCK_FILE, wait=wait) as lease:
        store = BucketStore(root, lease)
        if lease.was_abandoned:
            remove_files(store.layout.cache.glob(f"{TEMPORARY}*/**"))
        yield store


def refuse_backslash(output: Path) -> None:
    """DuckDB takes a backslash for a separator on every system, and so could not list such a folder."""
    if "\\" in output.absolute().as_posix():
        raise EvalcoreError(
            f"The path {output.absolute()} holds a backslash, so SQL cannot read results there. "
            "Separate folders with /, or use a folder with another name."
        )


def _flush(*paths: Path) -> None:
    """Without this, a power cut could leave a renamed folder of empty files."""
    for path in paths if os.name == "posix" else ():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
