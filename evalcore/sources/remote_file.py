"""A remote file that can be read at any position, as Parquet needs."""

import io
import os
from functools import lru_cache
from typing import Any
from urllib.request import Request, urlopen

from evalcore.errors import import_extra


class RemoteFile(io.RawIOBase):
    """Each read is one request for a range of bytes."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        _, self._size = _fetch(url, "bytes=0-0")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._size if size < 0 else min(start + size, self._size)
        content = _fetch(self._url, f"bytes={start}-{stop - 1}")[0] if start < stop else b""
        self._position += len(content)
        return content


def _fetch(url: str, byte_range: str) -> tuple[bytes, int]:
    """The bytes, and the size of the whole file."""
    if url.startswith("s3://"):
        client = _s3_client(tuple(setting for setting in os.environ.items() if setting[0].startswith("AWS_")))
        from botocore.exceptions import BotoCoreError, ClientError

        bucket, _, key = url.removeprefix("s3://").partition("/")
        try:
            answer = client.get_object(Bucket=bucket, Key=key, Range=byte_range)
            return answer["Body"].read(), int(answer["ContentRange"].rpartition("/")[2])
        except (BotoCoreError, ClientError) as error:
            raise OSError(str(error)) from None
    with urlopen(Request(url, headers={"Range": byte_range}), timeout=60) as response:
        if "Content-Range" not in response.headers:
            raise OSError("the server does not serve ranges of bytes")
        return response.read(), int(response.headers["Content-Range"].rpartition("/")[2])


@lru_cache(maxsize=1)
def _s3_client(settings: object) -> Any:
    """Making a client takes longer than a request, so one is kept while the AWS `settings` stay the same."""
    return import_extra("boto3", extra="s3", purpose="Reading from S3").Session().client("s3")
