"""A file's bytes or text, unpacked, in amounts that are bounded whatever the file holds."""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

import pyarrow as pa

from evalcore.errors import EvalcoreError
from evalcore.sources.files import DataFile

MAX_LINE_LENGTH = 16_000_000
CHUNK_LENGTH = 1 << 20


@contextmanager
def open_decompressed(file: DataFile) -> Iterator[Any]:
    with closing(file.open()) as raw:
        stream = pa.PythonFile(raw, mode="r")
        yield pa.CompressedInputStream(stream, file.compression) if file.compression else stream


@contextmanager
def open_text(file: DataFile, encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    with open_decompressed(file) as stream:
        yield io.TextIOWrapper(stream, encoding, errors, newline="")


def rest_of_line(text: IO[str], file: DataFile, begun: int = 0) -> str:
    """Up to the next line break. `begun` characters of the line have been read already."""
    line = text.readline(MAX_LINE_LENGTH + 1)
    if begun + len(line) > MAX_LINE_LENGTH:
        raise EvalcoreError(
            f"{file} has a line of more than {MAX_LINE_LENGTH:,} characters, which is the limit. "
            "Write one row a line, leave out the longest column, or save the table as Parquet."
        )
    return line


def whole_lines(text: IO[str], file: DataFile) -> str:
    """The next lines, or nothing at the end."""
    chunk = text.read(CHUNK_LENGTH)
    return chunk + rest_of_line(text, file, len(chunk) - chunk.rfind("\n") - 1)
