"""Formats that hold data but are not read, so that a refusal can say what a file is and how to convert it."""

import re
from typing import NamedTuple

from evalcore.errors import EvalcoreError


class OtherFormat(NamedTuple):
    name: str
    suffixes: str
    signature: bytes | None
    """A pattern for the first bytes."""
    remedy: str = "Save it as a .parquet or .csv file"


FROM_PYTHON = "Load it in Python, and pass a frame with named columns or save that as a .parquet file"
OTHER_FORMATS = [
    OtherFormat("a NumPy file", ".npy .npz", rb"\x93NUMPY", FROM_PYTHON),
    OtherFormat("a Python pickle", ".pkl .pickle .joblib .pt .pth", rb"\x80[\x02-\x05]", FROM_PYTHON),
    OtherFormat("an HDF5 or MATLAB file", ".h5 .hdf5 .mat", rb"\x89HDF|MATLAB \d", FROM_PYTHON),
    OtherFormat("an R data file", ".rdata .rda .rds", rb"RD[AX]\d\n", "Save the data frame in R with write.csv()"),
    OtherFormat(
        "a DuckDB database",
        ".duckdb .ddb",
        rb".{8}DUCK.{4}\0",
        'Name one of its tables in the spec, as in source = { database = "PATH", table = "NAME" }',
    ),
    OtherFormat(
        "an SQLite database",
        ".sqlite .sqlite3",
        rb"SQLite format 3",
        'Name one of its tables in the spec, as in source = { database = "sqlite://PATH", table = "NAME" }',
    ),
    OtherFormat("an Arrow file", ".feather .arrow .ipc", rb"ARROW1|FEA1"),
    OtherFormat("an ORC file", ".orc", rb"ORC[^ -~]"),
    OtherFormat("an Avro file", ".avro", rb"Obj\x01"),
    OtherFormat("a Stata, SPSS or SAS file", ".dta .sav .sas7bdat", None),
    OtherFormat("a workbook in another format than xlsx", ".xls .xlsb .ods", rb"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
    OtherFormat(
        "an archive or a compressed file",
        ".zip .7z .rar .tar .tgz .xz .lzma .lzo .br .snappy .deflate .gzip .zstd",
        rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd",
        "Unpack it",
    ),
    OtherFormat("a Git LFS pointer", "", rb"version https://git-lfs", "Fetch the data with `git lfs pull`"),
]


def refuse_by_suffix(path: str, suffix: str) -> None:
    _refuse(path, [other for other in OTHER_FORMATS if suffix in other.suffixes.split()])


def refuse_by_content(path: str, start: bytes) -> None:
    _refuse(path, [other for other in OTHER_FORMATS if other.signature and re.match(other.signature, start, re.DOTALL)])


def _refuse(path: str, matches: list[OtherFormat]) -> None:
    if matches:
        raise EvalcoreError(f"Cannot read the format of {path}: it is {matches[0].name}. {matches[0].remedy}.")
