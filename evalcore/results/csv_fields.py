"""Values as a CSV file can hold them, and as a spreadsheet will take them for what they are."""

import json
import re
from typing import Any

import polars as pl

FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+$)")


def csv_field(value: Any) -> Any:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, default=str, ensure_ascii=False)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def as_csv_fields(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(
        pl.Series(column.name, map(csv_field, column.to_list()), pl.String)
        if column.dtype.is_nested() or column.dtype == pl.String
        else column
        for column in frame
    )
