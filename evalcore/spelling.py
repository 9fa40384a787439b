"""One spelling for a value, whichever type or program a file got it from."""

import polars as pl

MISSING_WORDS = ["", "na", "n/a", "#n/a", "nat", "null", "none", r"\n"]
"""What stands for a missing number or time, in lower case. As a label or a slice, NA may be Namibia."""


def value_text(values: pl.Series) -> pl.Series:
    """Values as text. Whole numbers lose their decimals, so that a column may drift from int to float."""
    text = values.cast(pl.String)
    if values.dtype.is_float() or values.dtype.is_decimal():
        return text.str.replace(r"^(-?\d+)\.0*$", "$1").replace("-0", "0")
    if values.dtype == pl.Datetime:
        return text.str.replace(r"\.0+($|[+-])", "$1")
    return text


def plain_words(text: pl.Series) -> pl.Series:
    """True and TRUE become true, and an accent that is stored apart joins its letter."""
    return text.str.normalize("NFC").replace({"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"})


def plain_whole_numbers(text: pl.Series) -> pl.Series:
    """3.0 becomes 3, as pandas turns one into the other at the first missing value. 007 and 1.10 stay."""
    return text.str.strip_chars().str.replace(r"^(-?(?:0|[1-9]\d*))(?:\.0+(?:e\+00)?|,00?)$", "$1")
