"""Reading the keys of both tables into a file for each partition, unless an earlier run left one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import polars as pl

from evalcore.aggregate.runner import Runner
from evalcore.errors import BadValue, EvalcoreError, OutsideFault
from evalcore.labels import label_text
from evalcore.late_labels.index import Entry, Index, write_file
from evalcore.late_labels.sides import Side
from evalcore.paths import AnyPath
from evalcore.periods import microseconds
from evalcore.sources import Batch, Column, DataFile, Kind, Partition, Reading, pack_chunks
from evalcore.sources.columns import ROW_NUMBER, is_text, matching_names, parse_numbers
from evalcore.sources.expressions import Expression
from evalcore.sources.joined import key_columns, key_values, stored_name
from evalcore.sources.keys import KEY_SCHEMA, KeyEncoder
from evalcore.sources.times import period_starts
lazy from evalcore.sources.json_rows import is_array

ORDER = pl.Decimal(38, 9)
"""Holds any time or number that `keep` may go by, whichever type a file gives it."""


class KeysJob(NamedTuple):
    side: Side
    as_numbers: frozenset[str]
    folder: AnyPath
    polars_version: str


class KeyReader:
    def __init__(self, before: Index, runner: Runner, workers: int) -> None:
        self._before, self._runner, self._workers = before, runner, workers

    def read_both(self, predictions: Side, labels: Side, pruned: Sequence[DataFile]) -> Index:
        """An entry for each partition, in order. Those of an earlier index are still joined as they were."""
        before = self._before
        index = Index(
            before.folder,
            self._completed(predictions, self._reusable(predictions, before), before.numeric),
            self._completed(labels, self._reusable(labels, before), before.numeric),
        )
        # Whether 007 is 7 depends on the types of all files, which are known only now.
        numeric = index.numeric
        if changed := numeric ^ before.numeric:
            for side, entries in ((predictions, index.predictions), (labels, index.labels)):
                known = [None if changed & set(entry.padded) else entry for entry in entries]
                entries[:] = self._completed(side, known, numeric)
        others = [*before.predictions, *before.labels, *before.pruned]
        still_there = {Partition(file).fingerprint for file in pruned} if others else set()
        index.pruned = [entry for entry in others if entry.file in still_there and not changed & set(entry.padded)]
        return index

    def read_pruned(self, index: Index, side: Side, files: Sequence[DataFile]) -> list[Entry]:
        """The entries of some pruned files of predictions. The index keeps them, but does not join them."""
        side = replace(side, partitions=list(map(Partition, files)))
        entries = self._completed(side, self._reusable(side, index), index.numeric)
        fingerprints = {entry.fingerprint for entry in entries}
        index.pruned = [*(entry for entry in index.pruned if entry.fingerprint not in fingerprints), *entries]
        index.save()
        return entries

    def _completed(self, side: Side, known: Sequence[Entry | None], as_numbers: frozenset[str]) -> list[Entry]:
        unread = [partition for partition, entry in zip(side.partitions, known, strict=True) if not entry]
        chunks = (replace(side, partitions=chunk) for chunk in pack_chunks(unread, self._workers))
        jobs = [KeysJob(chunk, as_numbers, self._before.folder, pl.__version__) for chunk in chunks]
        fresh = chain.from_iterable(list(self._runner.map(copy_keys, jobs)))
        return [entry or next(fresh) for entry in known]

    def _reusable(self, side: Side, index: Index) -> list[Entry | None]:
        entries = (*index.pruned, *(index.labels if side.is_labels else index.predictions))
        known = {entry.fingerprint: entry for entry in entries if entry.is_labels == side.is_labels}
        found = (known.pop(partition.fingerprint, None) for partition in side.partitions)
        until = microseconds(side.until)
        return [
            entry
            if entry and entry.read_until == min(until, entry.last_period) and index.has_whole_keys(entry)
            else None
            for entry in found
        ]


def copy_keys(job: KeysJob) -> list[Entry]:
    if job.polars_version != pl.__version__:  # its hashes might match none of the other workers'
        raise OutsideFault(f"A worker has Polars {pl.__version__}, not {job.polars_version}. Install the same on all.")
    return [_Copier(job, partition).entry() for partition in job.side.partitions]


class _Copier:
    def __init__(self, job: KeysJob, partition: Partition) -> None:
        self._folder, self._side, self._partition = job.folder, job.side, partition
        self._encoder = KeyEncoder(job.side.timezone, job.as_numbers, partition.file)
        self._rows = self._filtered = 0
        self._lacks_keys = False
        self._key_ends: list[int] = []
        self._period_ends: list[datetime] = []

    def entry(self) -> Entry:
        side, file = self._side, self._partition.file
        name = write_file(self._folder, KEY_SCHEMA, self._labels() if side.is_labels else self._predictions())
        first, last = (microseconds(end(self._period_ends, default=datetime.min)) for end in (min, max))
        return Entry(
            self._partition.fingerprint if side.can_reuse(self._partition) and not file.has_changed() else None,
            Partition(file).fingerprint,
            side.is_labels,
            name,
            self._rows,
            self._filtered,
            is_blank=not (self._rows or self._filtered) and _is_blank(file, side.reading),
            lacks_keys=self._lacks_keys,
            numeric=sorted(self._encoder.numeric),
            padded=sorted(self._encoder.padded),
            key_range=[min(self._key_ends), max(self._key_ends)] if self._key_ends else [],
            first_period=first,
            last_period=last,
            read_until=min(last, microseconds(side.until)),
        )

    def _predictions(self) -> Iterator[pl.DataFrame]:
        side = self._side
        for batch in self._batches({"row": Column(ROW_NUMBER, Kind.RAW)}):
            if side.time:
                starts = pl.Series([None], dtype=pl.Datetime("us"))
                with suppress(BadValue):  # the evaluation itself will name it
                    starts = side.time.starts(batch.frame["time"])
                self._period_ends += starts.fill_null(datetime.min).unique().to_list()
            keys = self._keys(batch.frame)
            self._lacks_keys |= keys["high"].has_nulls()
            yield keys.with_columns(batch.frame["row"], is_kept=True)
        # The label of a prediction that `where` took out is no sign of keys that fail to match.
        for batch in _opposite(side.reading).batches(self._partition, key_columns(side.on)) if self._filtered else ():
            yield self._keys(batch.frame).with_columns(row=pl.lit(None, pl.Int64), is_kept=False)

    def _labels(self) -> Iterator[pl.DataFrame]:
        side = self._side
        further = {stored_name(number): Column(name, Kind.RAW) for number, name in enumerate(side.further)}
        columns = {"label": Column(side.label, Kind.KEY)} if side.label else {}
        columns |= {"order": Column(side.order, Kind.RAW)} if side.order else {}
        names = side.reading.names(self._partition.file) if further else []
        lacking = {key: pl.lit(None) for key, (name, _) in further.items() if not matching_names(name, names)}
        for batch in self._batches(columns | {key: further[key] for key in further if key not in lacking}):
            typed = (_in_one_type(batch.frame[key], self._partition.file) for key in further if key not in lacking)
            frame = batch.frame.with_columns(typed, **lacking)
            if side.order:
                frame = frame.with_columns(order=self._checked(batch, "order", side.order, self._as_order))
            if side.time:
                starts = self._checked(batch, "time", side.time.name, side.time.starts)
                self._period_ends += starts.drop_nulls().unique().to_list()
                frame = frame.filter((starts <= side.until).fill_null(True))
                self._rows -= batch.frame.height - frame.height
                self._filtered += batch.frame.height - frame.height
            yield self._keys(frame).with_columns(
                *map(frame.get_column, further),
                value=_spelled(frame["label"]) if side.label else pl.lit(None, pl.String),
                order=frame["order"] if side.order else pl.lit(None, pl.Boolean),
            )

    def _batches(self, columns: dict[str, Column]) -> Iterator[Batch]:
        side = self._side
        columns = key_columns(side.on) | columns | ({"time": Column(side.time.name, Kind.RAW)} if side.time else {})
        for batch in side.reading.batches(self._partition, columns):
            self._rows += batch.frame.height
            self._filtered += batch.filtered
            if batch.frame.height:
                yield batch

    def _keys(self, frame: pl.DataFrame) -> pl.DataFrame:
        keys = self._encoder.encode(key_values(frame, self._side.on))
        self._key_ends += [end for end in (keys["high"].min(), keys["high"].max()) if isinstance(end, int)]
        return keys

    def _checked(self, batch: Batch, key: str, name: str, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
        try:
            return convert(batch.frame[key])
        except BadValue as bad:
            place = bad.place(self._partition.file, batch.locate)
            problem = bad.problem.replace("`derive`", "`labels.derive`").replace("`where`", "`labels.where`")
            raise EvalcoreError(f"In {place}, the column {name!r} {problem}.") from None

    def _as_order(self, values: pl.Series) -> pl.Series:
        if is_text(values.dtype):
            numbers, unreadable = parse_numbers(text := values.cast(pl.String), decimal_comma=False)
            if not unreadable.any():
                return text.cast(ORDER, strict=False).fill_null(numbers.cast(ORDER, strict=False))
        elif values.dtype.is_numeric():
            return values.cast(ORDER, strict=False)
        return period_starts(values, "microsecond", self._side.timezone).dt.epoch("us").cast(ORDER)


def _in_one_type(values: pl.Series, file: DataFile) -> pl.Series:
    """A text file's batches may differ in their types. As text, each value gets its own again where it is used."""
    return (
        values.cast(pl.String) if is_text(values.dtype) or (file.is_text and not values.dtype.is_nested()) else values
    )


def _is_blank(file: DataFile, reading: Reading) -> bool:
    return not reading.names(file) and not (file.format == "json_lines" and is_array(file))


def _spelled(labels: pl.Series) -> pl.Series:
    distinct = labels.unique()
    spelled = pl.DataFrame({"label": distinct, "value": label_text(distinct)})
    return labels.to_frame().join(spelled, "label", "left", maintain_order="left")["value"]


def _opposite(reading: Reading) -> Reading:
    """Reads the rows that `where` takes out. It may take them out because `derive` would fail on them."""
    expressions = reading.expressions
    guard = "try" if expressions.is_repeatable else ""  # DuckDB refuses try() around random()
    derive = {name: part._replace(text=f"{guard}(({part.text}\n))") for name, part in expressions.derive.items()}
    where = Expression(f"{guard}(({expressions.where})) is not true", (), (), (), False, False)
    return replace(reading, expressions=replace(expressions, conditions=(where,), derive=derive))
