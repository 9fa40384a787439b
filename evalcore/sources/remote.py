"""Listing and opening what lives behind an `s3://` or `http(s)://` URL, and Delta tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from evalcore.errors import EvalcoreError, OutsideFault, first_line, import_extra


def list_s3(prefix: str) -> dict[str, tuple[int, str]]:
    """The size and ETag of every object whose URL starts with `prefix`."""
    bucket, key = _bucket_and_key(prefix)
    with _s3(prefix) as client:
        return {
            f"s3://{bucket}/{item['Key']}": (item["Size"], item["ETag"])
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key)
            for item in page.get("Contents", [])
            if not item["Key"].endswith("/")
        }


def size_and_stamp(url: str) -> tuple[int, str | None]:
    if url.startswith("s3://"):
        return list_s3(url).get(url, (0, None))
    with _http(url) as response:
        return int(response.headers.get("Content-Length", 0)), response.headers.get("ETag")


def open_url(url: str) -> IO[bytes]:
    if not url.startswith("s3://"):
        return cast("IO[bytes]", _http(url))
    bucket, key = _bucket_and_key(url)
    with _s3(url) as client:
        return cast("IO[bytes]", client.get_object(Bucket=bucket, Key=key)["Body"])


def delta_version(location: str) -> str:
    deltalake = import_extra("deltalake", extra="delta", purpose=f"The Delta table {location}")
    try:
        table = deltalake.DeltaTable(location)
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise EvalcoreError(f"Cannot open the Delta table {location}: {first_line(error)}.") from None
    return f"{table.metadata().id}@{table.version()}"


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


@contextmanager
def _s3(url: str) -> Iterator[Any]:
    boto3 = import_extra("boto3", extra="s3", purpose=f"Reading {url}")
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield boto3.Session().client("s3")
    except (BotoCoreError, ClientError) as error:
        raise EvalcoreError(
            f"Cannot read {url}: {first_line(error)}. Check the bucket's name and your AWS configuration."
        ) from None


def _http(url: str) -> Any:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    if not url.startswith(("http://", "https://")) or "@" in url.split("/")[2]:
        raise EvalcoreError(f"Cannot read {url}. Give a path, an s3:// URL, or an http(s):// URL without a password.")
    try:
        return urlopen(url, timeout=60)
    except (OSError, HTTPException) as error:
        reason = getattr(error, "reason", type(error).__name__)
        status = 0
        if isinstance(error, HTTPError):
            status = error.code
            error.close()
        if status >= 500 or status == 429 or isinstance(error, TimeoutError | ConnectionResetError):
            raise OutsideFault(f"The server of {url} failed ({reason}). Try again later.") from None
        raise EvalcoreError(f"Cannot read {url} ({reason}). Check the address.") from None
