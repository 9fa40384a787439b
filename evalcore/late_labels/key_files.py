"""Reading the keys of both tables into a file for each partition, unless the last run left one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from evalcore.aggregate.runner import Runner
from evalcore.errors import OutsideFault
from evalcore.labels import label_text
from evalcore.late_labels.index import Entry, Index, is_whole, write_file
from evalcore.sources import Column, DataFile, Kind, Partition, Reading, pack_chunks
from evalcore.sources.joined import key_columns, key_values
from evalcore.sources.keys import KEY_SCHEMA, KeyEncoder


@dataclass(frozen=True)
class Side:
    """The predictions or the labels."""

    partitions: Sequence[Partition]
    reading: Reading
    on: Sequence[str]
    timezone: str
    label: str | None = None
    """The column of the labels, on their side."""

    def can_reuse(self, partition: Partition) -> bool:
        expressions = self.reading.expressions
        return bool(partition.file.stamp) and (not expressions or expressions.is_repeatable)


class KeysJob(NamedTuple):
    side: Side
    as_numbers: frozenset[str]
    folder: Path
    polars_version: str


def read_keys(predictions: Side, labels: Side, before: Index, runner: Runner, workers: int) -> Index:
    """An entry for each partition, in order. Those that are taken from `before` are still joined as they were."""

    def complete(side: Side, known: Sequence[Entry | None], as_numbers: frozenset[str]) -> list[Entry]:
        unread = [partition for partition, entry in zip(side.partitions, known, strict=True) if not entry]
        chunks = (replace(side, partitions=chunk) for chunk in pack_chunks(unread, workers))
        jobs = [KeysJob(chunk, as_numbers, before.folder, pl.__version__) for chunk in chunks]
        fresh = chain.from_iterable(list(runner.map(copy_keys, jobs)))
        return [entry or next(fresh) for entry in known]

    index = Index(
        before.folder,
        complete(predictions, _reusable(predictions, before.predictions, before.folder), before.numeric),
        complete(labels, _reusable(labels, before.labels, before.folder), before.numeric),
    )
    # Whether 007 is 7 depends on the types of all files, which are known only now.
    numeric = index.numeric
    if changed := numeric ^ before.numeric:
        for side, entries in ((predictions, index.predictions), (labels, index.labels)):
            entries[:] = complete(side, [None if changed & set(entry.padded) else entry for entry in entries], numeric)
    return index


def _reusable(side: Side, entries: Sequence[Entry], folder: Path) -> list[Entry | None]:
    known = {entry.fingerprint: entry for entry in entries}
    found = (known.pop(partition.fingerprint, None) for partition in side.partitions)
    return [entry if entry and is_whole(folder / entry.keys) else None for entry in found]


def copy_keys(job: KeysJob) -> list[Entry]:
    if job.polars_version != pl.__version__:  # its hashes might match none of the other workers'
        raise OutsideFault(f"A worker has Polars {pl.__version__}, not {job.polars_version}. Install the same on all.")
    return [_copy_partition(job, partition) for partition in job.side.partitions]


def _copy_partition(job: KeysJob, partition: Partition) -> Entry:
    side, rows, filtered = job.side, 0, 0
    encoder = KeyEncoder(side.timezone, job.as_numbers, partition.file)
    columns = key_columns(side.on) | ({"label": Column(side.label, Kind.KEY)} if side.label else {})

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal rows, filtered
        for batch in side.reading.batches(partition, columns):
            rows, filtered = rows + batch.frame.height, filtered + batch.filtered
            keys = encoder.encode(key_values(batch.frame, side.on))
            yield keys.with_columns(value=_labels(batch.frame)) if side.label else keys.with_columns(is_kept=True)
        # The label of a prediction that `where` took out is no sign of keys that fail to match.
        if filtered and not side.label:
            for batch in _opposite(side.reading).batches(partition, columns):
                yield encoder.encode(key_values(batch.frame, side.on)).with_columns(is_kept=False)

    name = write_file(
        job.folder, KEY_SCHEMA | ({"value": pl.String} if side.label else {"is_kept": pl.Boolean}), frames()
    )
    return Entry(
        partition.fingerprint if side.can_reuse(partition) and not partition.file.has_changed() else None,
        name,
        rows,
        filtered,
        is_blank=not (rows or filtered) and _is_blank(partition.file, side.reading),
        numeric=sorted(encoder.numeric),
        padded=sorted(encoder.padded),
    )


def _is_blank(file: DataFile, reading: Reading) -> bool:
    from evalcore.sources.json_rows import is_array  # slow to import

    return not reading.names(file) and not (file.format == "json_lines" and is_array(file))


def _labels(frame: pl.DataFrame) -> pl.Series:
    distinct = frame["label"].unique()
    spelled = pl.DataFrame({"label": distinct, "value": label_text(distinct)})
    return frame.select("label").join(spelled, "label", "left", maintain_order="left")["value"]


def _opposite(reading: Reading) -> Reading:
    """Reads the rows that `where` takes out. It may take them out because `derive` would fail on them."""
    expressions = reading.expressions
    assert expressions
    guard = "try" if expressions.is_repeatable else ""  # DuckDB refuses try() around random()
    derive = {name: f"{guard}(({text}\n))" for name, text in expressions.derive.items()}
    where = f"{guard}(({expressions.where}\n)) is not true"
    return replace(reading, expressions=replace(expressions, where=where, derive=derive))
