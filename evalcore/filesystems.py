"""Listing, reading and writing what lies behind a URL, through fsspec."""

import hashlib
import io
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, cast
from urllib.parse import parse_qsl, urlsplit

lazy import fsspec
lazy from aiohttp import ClientTimeout
lazy from botocore.session import Session

from evalcore.errors import EvalcoreError, OutsideFault, first_line, import_extra

BACKENDS = {
    **dict.fromkeys(["s3", "s3a"], ("s3fs", "s3")),
    **dict.fromkeys(["gs", "gcs"], ("gcsfs", "gcs")),
    **dict.fromkeys(["az", "abfs", "abfss"], ("adlfs", "azure")),
}
"""By scheme, the package that serves it and our extra that installs that."""
RETRY_DELAYS = (0.3, 1.5)
TIMEOUT = 60
SIGNING = re.compile(
    r"(?i)x-(amz|goog)-.*|signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy|sig|s[eptrv]|spr|sk.*"
)
"""The parameters of a signed URL that change while the file does not."""


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def list_files(folder: str) -> dict[str, tuple[int, str | None]]:
    """The size and the stamp of every file at any depth, or of the one file of this name."""
    own = filesystem(folder)
    root = own._strip_protocol(folder)
    found = asking(folder, lambda: own.find(folder, detail=True))
    files = (info for info in found.values() if info["type"] == "file" and not info["name"].endswith("/"))
    return {folder.rstrip("/") + info["name"].removeprefix(root): _size_and_stamp(folder, info) for info in files}


def size_and_stamp(url: str) -> tuple[int, str | None]:
    return _size_and_stamp(url, asking(url, lambda: filesystem(url).info(url)))


def exists(url: str) -> bool:
    """False too where we may not look."""
    try:
        return bool(asking(url, lambda: filesystem(url).exists(url)))
    except EvalcoreError:
        return False


def read_whole(urls: Sequence[str]) -> list[bytes]:
    """They are fetched at the same time."""
    nothing = [None] * len(urls)
    return asking(urls[0], lambda: filesystem(urls[0]).cat_ranges(list(urls), nothing, nothing, on_error="raise"))  # type: ignore[no-any-return]


def open_stream(url: str, *, is_compressed: bool) -> IO[bytes]:
    """For reading from start to end. A web server's own compression is undone, unless it is the file's."""
    options = {"block_size": 0, "size": 1, "auto_decompress": not is_compressed} if is_web(url) else {}
    return io.BufferedReader(_RemoteFile(url, asking(url, lambda: filesystem(url).open(url, **options))))


def open_seekable(url: str, size: int) -> IO[bytes]:
    """Each read is a request for just that range of bytes."""
    opened = asking(url, lambda: filesystem(url).open(url, size=size or None, cache_type="none"))
    return cast("IO[bytes]", _RemoteFile(url, opened))


def filesystem(url: str) -> Any:
    scheme, host = urlsplit(url)[:2]
    if not (scheme in BACKENDS or (is_web(url) and "@" not in host)):
        raise EvalcoreError(
            f"Cannot read {url}. Give a path, a URL of s3://, gs:// or az://, or one of http(s):// without a password. "
            "For a database, give { database = URL, table = NAME }."
        )
    settings = tuple(pair for pair in os.environ.items() if pair[0].startswith(("AWS_", "GOOGLE_", "AZURE_")))
    return _filesystem(scheme, settings)


@lru_cache(maxsize=8)
def _filesystem(scheme: str, settings: object) -> Any:
    """Making a client takes longer than a request, so one is kept while the `settings` stay the same."""
    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if scheme not in BACKENDS:
        timeout = ClientTimeout(total=None, sock_connect=TIMEOUT, sock_read=TIMEOUT)
        return fsspec.filesystem("http", encoded=True, client_kwargs={"timeout": timeout, "trust_env": True}, **options)
    package, extra = BACKENDS[scheme]
    import_extra(package, extra=extra, purpose=f"{scheme}://")
    if package == "s3fs":
        options["anon"] = Session().get_credentials() is None  # as a public bucket allows
    return fsspec.filesystem(scheme, **options)


def _size_and_stamp(url: str, info: dict[str, Any]) -> tuple[int, str | None]:
    stamp = info.get("ETag") or info.get("etag")
    if stamp and is_web(url):  # a query may choose the file, and a server's tags need not tell those apart
        chosen = [pair for pair in parse_qsl(urlsplit(url).query, True) if not SIGNING.fullmatch(pair[0])]
        stamp += hashlib.sha256(repr(chosen).encode()).hexdigest()
    return info["size"] or 0, stamp


def asking[T](url: str, request: Callable[[], T], action: str = "read") -> T:
    """Tries three times."""
    for delay in RETRY_DELAYS:
        try:
            with _explaining(url, action):
                return request()
        except OutsideFault:
            time.sleep(delay)
    with _explaining(url, action):
        return request()


@contextmanager
def _explaining(url: str, action: str = "read") -> Iterator[None]:
    """Each backend has errors of its own, which may quote a signed URL. Ours never do."""
    try:
        yield
    except EvalcoreError:
        raise
    except Exception as error:
        cause = error.__cause__ if is_web(url) and error.__cause__ else error
        status, reason = getattr(cause, "status", 0), getattr(cause, "message", "") or first_line(cause)
        if "range requests" in reason:
            raise EvalcoreError(f"The server of {url} cannot send a part of a file. Download it first.") from None
        if (400 <= status < 500 and status != 429) or isinstance(cause, FileNotFoundError | PermissionError):
            reason = "there is no such file" if reason in url else reason
            raise EvalcoreError(f"Cannot {action} {url} ({reason}). Check the address and your credentials.") from None
        raise OutsideFault(
            f"Cannot {action} {url}: its server failed ({reason or repr(cause)}). Try again later."
        ) from None


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: str, file: Any) -> None:
        self._url, self._file = url, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not is_web(self._url) or bool(self._file.size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def tell(self) -> int:
        return int(self._file.tell())

    def readinto(self, buffer: Any) -> int:
        with _explaining(self._url):
            content = self._file.read(len(buffer))
        memoryview(buffer).cast("B")[: len(content)] = content
        return len(content)

    def close(self) -> None:
        self._file.close()
        super().close()
