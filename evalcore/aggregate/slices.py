"""How a slice is named, and how many there may be."""

from collections.abc import Sequence

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.spelling import plain_words, value_text

MAX_SLICES = 200_000
MAX_TYPED_SLICES = 1_000
"""A column with more values than this holds ids, in which letter case matters."""
SLICE_ORDER = (pl.col("slicing"), pl.col("slice").cast(pl.Float64, strict=False), pl.col("slice"))
"""`slicing` counts the entries of `by` from 1, and is 0 for the whole input."""
BOOLEAN_WORDS = {"0": "false", "1": "true"}


def slice_name(columns: Sequence[pl.Series]) -> pl.Expr:
    """For the values of one entry of `by`. A cross is named like a line of CSV, so that no two names are alike."""
    return _joined([pl.lit(plain_words(value_text(column))) for column in columns])


def describe_slices(slices: pl.DataFrame, by: Sequence[Sequence[str]]) -> pl.DataFrame:
    """Add the public `slice_by` and `slice_values` to rows of `slicing` and `slice`."""
    described = []
    for slicing, columns in enumerate([[], *by]):
        names, parts = pl.lit(list(columns), pl.List(pl.String)), _parts(len(columns))
        entries = [pl.struct(key=names.list.get(place), value=part) for place, part in enumerate(parts)]
        no_entries = pl.lit([], pl.List(pl.Struct({"key": pl.String, "value": pl.String})))
        described.append(
            slices.filter(slicing=slicing).with_columns(
                slice_by=pl.lit(",".join(columns) or "all"),
                slice_values=(pl.concat_list(entries) if entries else no_entries).cast(pl.Map(pl.String, pl.String)),
            )
        )
    return pl.concat(described)


def with_one_boolean_spelling(slices: pl.DataFrame, by: Sequence[Sequence[str]]) -> pl.DataFrame:
    """Add each slice's final `name`. A column that is true in some files and 1 in others has one slice for both."""
    renamed = [slices.filter(slicing=0).with_columns(name="slice")]
    for slicing, columns in enumerate(by, 1):
        own, parts = slices.filter(slicing=slicing), _parts(len(columns))
        for place, part in enumerate(parts):
            values = set(own.select(part.drop_nulls().unique().head(5)).to_series())
            if values & {*BOOLEAN_WORDS.values()} and values <= {*BOOLEAN_WORDS, *BOOLEAN_WORDS.values()}:
                parts[place] = part.replace(BOOLEAN_WORDS)
        renamed.append(own.with_columns(name=_joined(parts)))
    return pl.concat(renamed)


def refuse_lookalike_slices(keys: pl.DataFrame, columns: Sequence[str]) -> None:
    """In a file that people may have typed, US and us are more likely one slice than two, but not surely."""
    entries = keys["slice_values"].map.entries().explode(empty_as_null=False).struct.unnest().drop_nulls().unique()
    for column in columns:
        values = entries.filter(key=column)["value"].sort()
        plain = values.str.normalize("NFKC").str.to_lowercase().str.replace_all("[\u2018\u2019]", "'")
        plain = plain.str.replace_all(r"\s+", " ").str.replace(r"(\p{L})\.$", "$1")
        if len(values) <= MAX_TYPED_SLICES and plain.is_duplicated().any():
            alike = values.filter(plain == plain.filter(plain.is_duplicated())[0])
            raise EvalcoreError(
                f"The slices {listing(alike)} of the column {column!r} differ only by case, spaces or punctuation. "
                f'If they are one slice, unify them with `derive`, as in {column} = "upper({column})". If not, '
                f'keep them as they are with {column} = "{column}" there.'
            )


def _joined(parts: Sequence[pl.Expr]) -> pl.Expr:
    if len(parts) < 2:
        return parts[0] if parts else pl.lit(None, pl.String)
    return pl.concat_str(map(_quoted, parts), separator=",")


def _quoted(text: pl.Expr) -> pl.Expr:
    quoted = '"' + text.str.replace_all('"', '""') + '"'
    return pl.when(text.str.contains('[,"]|^$')).then(quoted).otherwise(text).fill_null("")


def _parts(count: int) -> list[pl.Expr]:
    """The values that a slice's name was joined from."""
    if count == 1:
        return [pl.col("slice")]
    fields = ("," + pl.col("slice")).str.extract_all(r',("([^"]|"")*"|[^,]*)')
    texts = (fields.list.get(place).str.slice(1).replace("", None) for place in range(count))
    return [text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"') for text in texts]


def describe_slice(slice_by: str, value: str | None) -> str:
    return "all" if slice_by == "all" else f"{slice_by} = {'(null)' if value is None else value}"


def refuse_too_many(values: pl.Series, column: str, what: str, limit: int) -> None:
    if len(values) > limit and values.drop_nulls().n_unique() > limit:
        raise EvalcoreError(
            f"{column!r} has more than {limit:,} different values, which is the limit on {what}. If it holds "
            "ids or measurements, choose another column, or group its values with `derive`."
        )
