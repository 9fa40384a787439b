"""Join keys: equal values give equal keys, whatever type, width, unit or zone a file stores them in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal

import polars as pl

from evalcore.engine import Engine, open_duckdb
from evalcore.errors import EvalcoreError
from evalcore.sources.columns import is_text
from evalcore.sources.times import parse_times
from evalcore.spelling import plain_whole_numbers

KEY_SCHEMA = {"high": pl.Int64, "low": pl.Int64}
"""A key has 128 bits: a whole number and 0, so that a file's statistics can rule it out, or else a hash."""

# Each value is first spelled as text. No plain text is spelled with a control character, so these mark the rest.
BYTES, INSTANT, SKIPPED_TIME, DURATION, SEPARATOR = "\x01", "\x02", "\x03", "\x04", "\x1f"
WHOLE_NUMBER = r"^(0|-?[1-9][0-9]*)$"
NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?$"
SHORTEST_NUMBER = r"^(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9])$"
UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
ISO_DATE = r"^[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}($|[T ])"
TIME_OF_DAY = r"^[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]+$"
PRINTABLE_HEX = r"^([2-6][0-9a-f]|7[0-9a-e])*$"
NANOSECONDS = {"ms": 1_000_000, "us": 1_000, "ns": 1}


@dataclass
class KeyEncoder:
    """Turns the key columns of one partition into keys, and notes what it met."""

    timezone: str
    """Of dates, and of times that have none."""
    as_numbers: frozenset[str]
    """The columns in which the text 007 or 1.10 is a number. Elsewhere it differs from 7 or 1.1."""
    place: object
    numeric: set[str] = field(default_factory=set)
    """The columns that had a type of number."""
    padded: set[str] = field(default_factory=set)
    """The columns that had text such as 007, whose key depends on `as_numbers`."""

    def encode(self, columns: list[pl.Series]) -> pl.DataFrame:
        """A row has no key if any part of it is missing."""
        self.numeric |= {column.name for column in columns if column.dtype.is_numeric() and column.count()}
        if len(columns) == 1 and columns[0].dtype.is_integer():
            whole = columns[0].cast(pl.Int64, strict=False)
            if whole.null_count() == columns[0].null_count():
                return pl.DataFrame({"high": whole, "low": whole * 0})
        parts = pl.DataFrame({str(number): self._spelled(column) for number, column in enumerate(columns)})
        text = pl.col("text")
        number = pl.when(text.str.contains(WHOLE_NUMBER)).then(text.cast(pl.Int64, strict=False))
        high, low = (pl.when(text.is_not_null()).then(text.hash(seed).reinterpret(signed=True)) for seed in (1, 2))
        return (
            parts.select(text=pl.concat_str(pl.all(), separator=SEPARATOR))
            .with_columns(number=number)
            .select(high=pl.coalesce("number", high), low=pl.coalesce(pl.col("number") * 0, low))
        )

    def _spelled(self, values: pl.Series) -> pl.Series:
        dtype, name = values.dtype, values.name
        values = values.alias("")
        if dtype.is_integer():
            return values.cast(pl.String)
        if dtype == pl.Boolean:
            return values.cast(pl.Int8).cast(pl.String)
        if dtype.is_float():
            return self._floats(values, name)
        if dtype.is_decimal():
            return _shortest(values.cast(pl.String))
        if dtype in (pl.Date, pl.Datetime):
            return self._times(values.cast(pl.Datetime("ms")) if dtype == pl.Date else values)
        if dtype == pl.Duration:
            return DURATION + _nanoseconds(values).cast(pl.String)
        if dtype == pl.Time:
            return self._text(values.dt.to_string("%H:%M:%S%.f"), name)
        if dtype == pl.Binary:
            return self._bytes(values.bin.encode("hex"), name)
        if is_text(dtype):
            return self._text(values.cast(pl.String), name)
        raise EvalcoreError(
            f"In {self.place}, the key {name!r} holds {dtype}. Make plain columns of it with `derive` or "
            "`labels.derive`, as in id.part or id[1], and list those in `labels.on`."
        )

    def _floats(self, values: pl.Series, name: str) -> pl.Series:
        bits = 53 if values.dtype == pl.Float64 else 24 if values.dtype == pl.Float32 else 11
        values = values.fill_nan(None)
        if (values.abs() >= 2.0**bits).any():
            raise EvalcoreError(
                f"In {self.place}, the key {name!r} holds {values.dtype} values too large to have kept their last "
                "digits, so they would match the wrong rows. Write the key as integers or text; pandas turns "
                "integers into floats at the first missing value."
            )
        return _shortest(values.cast(pl.String))

    def _text(self, text: pl.Series, name: str) -> pl.Series:
        def numbers(text: pl.Series) -> pl.Series:
            self.padded.add(name)
            return _shortest(text) if name in self.as_numbers else text

        def uuids(text: pl.Series) -> pl.Series:
            return self._bytes(text.str.replace_all("-", "", literal=True).str.to_lowercase(), name)

        if text[:1].str.contains(UUID).all() and text.str.contains(UUID).all():
            return uuids(text)
        text = text.str.strip_chars()
        text = _changed(text, text == "", lambda blank: blank.clear(len(blank)))
        text = _changed(text, text.str.contains("[^ -~]"), _as_utf8)
        text = _changed(text, text.str.contains(r"^-?[0-9]+[.,]0"), plain_whole_numbers)
        text = _changed(text, text.str.contains(NUMBER) & ~text.str.contains(SHORTEST_NUMBER), numbers)
        text = _changed(text, text.str.contains("^(true|True|TRUE|false|False|FALSE)$"), _as_bits)
        text = _changed(text, text.str.contains(TIME_OF_DAY), _without_trailing_zeros)
        text = _changed(text, text.str.contains(ISO_DATE), self._written_times)
        return _changed(text, text.str.contains(UUID), uuids)

    def _bytes(self, hexadecimal: pl.Series, name: str) -> pl.Series:
        """Older writers store text as bytes, so bytes that read as text are text."""
        spelled, is_text = BYTES + hexadecimal, hexadecimal.str.contains(PRINTABLE_HEX)
        return _changed(
            spelled, is_text, lambda some: self._text(some.str.slice(1).str.decode("hex").cast(pl.String), name)
        )

    def _written_times(self, text: pl.Series) -> pl.Series:
        instants, has_offset = parse_times(text.str.replace(r"(\.[0-9]{6})[0-9]+", "$1"))
        beyond = text.str.extract(r"\.[0-9]{6}([0-9]{1,3})").str.pad_end(3, "0").cast(pl.Int64).fill_null(0)
        zoned, local = (self._times(times, beyond) for times in (instants, instants.dt.replace_time_zone(None)))
        return zoned.zip_with(has_offset, local).fill_null(text)

    def _times(self, times: pl.Series, more_nanoseconds: pl.Series | None = None) -> pl.Series:
        since_epoch = _nanoseconds(times) if more_nanoseconds is None else _nanoseconds(times) + more_nanoseconds
        if getattr(times.dtype, "time_zone", None) or self.timezone == "UTC":
            return INSTANT + since_epoch.cast(pl.String)
        minutes = times.dt.truncate("1m").cast(pl.Datetime("us"))
        with open_duckdb(threads=1) as connection:
            engine = Engine(connection)
            engine.register(minutes=minutes.drop_nulls().unique().to_frame("minute"))
            known = engine.query("labels/zone_offsets", zone=self.timezone)
        offsets = minutes.to_frame("minute").join(known, "minute", "left", maintain_order="left")["nanoseconds"]
        instants = INSTANT + (since_epoch - offsets).cast(pl.String)
        return instants.fill_null(SKIPPED_TIME + since_epoch.cast(pl.String)) if offsets.has_nulls() else instants


def _changed(text: pl.Series, chosen: pl.Series, change: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Most columns need none of the changes, and then pay only for the test."""
    rows = chosen.arg_true()
    if rows.is_empty():
        return text
    return change(text) if len(rows) == len(text) else text.clone().scatter(rows, change(text.gather(rows)))


def _nanoseconds(values: pl.Series) -> pl.Series:
    assert isinstance(values.dtype, pl.Datetime | pl.Duration)
    return values.to_physical().cast(pl.Int128) * pl.Series([NANOSECONDS[values.dtype.time_unit]], dtype=pl.Int128)


def _shortest(numbers: pl.Series) -> pl.Series:
    """007, +7, 7.00 and 0.7e1 become 7, with no rounding."""
    numbers = _changed(
        numbers, numbers.str.contains("[eE]"), lambda some: pl.Series([f"{Decimal(number):f}" for number in some])
    )
    numbers = _without_trailing_zeros(numbers.str.replace(r"^(?:\+|(-))?\.", "${1}0."))
    return numbers.str.replace(r"^(?:\+|(-))?0*([0-9])", "${1}${2}").replace("-0", "0")


def _without_trailing_zeros(text: pl.Series) -> pl.Series:
    return _changed(
        text, text.str.contains(".", literal=True), lambda some: some.str.strip_chars_end("0").str.strip_suffix(".")
    )


def _as_utf8(text: pl.Series) -> pl.Series:
    return BYTES + text.str.normalize("NFC").cast(pl.Binary).bin.encode("hex")


def _as_bits(words: pl.Series) -> pl.Series:
    return (words.str.to_lowercase() == "true").cast(pl.Int8).cast(pl.String)
