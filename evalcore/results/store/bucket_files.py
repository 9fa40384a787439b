"""The results in a bucket, as a file system that DuckDB can read without an extension."""

import glob
import io
import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from evalcore.filesystems import list_files, open_seekable
from evalcore.layout import RUN_FILE
from evalcore.paths import AnyPath, RemotePath, for_each

MAX_BYTES_KEPT = 1 << 18
"""A file up to this size is fetched whole, once."""
READ_BY_VIEWS = re.compile(r"/(metrics|operating_points|comparisons|gates|runs|periods|drift)\.parquet$")
"""Defining the views reads all these, one after another."""


class BucketFiles(AbstractFileSystem):  # type: ignore[misc]
    """It lists the bucket once. No file of a run ever changes."""

    cachable = False

    def __init__(self, output: RemotePath, runs: Collection[AnyPath]) -> None:
        """`runs` were listed before, so all their files are in this listing."""
        super().__init__()
        self.protocol = output.url.partition("://")[0]
        self._sizes = {
            url: size
            for url, (size, _) in list_files(output.url).items()
            if not url.endswith(f"/{RUN_FILE}") or RemotePath(url).parent in runs
        }
        small = [url for url, size in self._sizes.items() if size <= MAX_BYTES_KEPT and READ_BY_VIEWS.search(url)]
        self._contents = dict(zip(small, for_each(RemotePath.read_bytes, map(RemotePath, small)), strict=True))

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def unstrip_protocol(self, name: str) -> str:
        return name

    def glob(self, path: str, **_: Any) -> list[str]:
        if not glob.has_magic(path):
            return [path] if path in self._sizes else []
        return sorted(filter(re.compile(glob_translate(path)).match, self._sizes))

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if path not in self._sizes:
            raise FileNotFoundError(path)
        return {"name": path, "type": "file", "size": self._sizes[path]}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> IO[bytes]:
        if mode != "rb":
            raise PermissionError("A connection only reads its bucket. Write to a local file.")
        if (size := self.info(path)["size"]) > MAX_BYTES_KEPT:
            return open_seekable(path, size)
        if path not in self._contents:
            self._contents[path] = RemotePath(path).read_bytes()
        return io.BytesIO(self._contents[path])
