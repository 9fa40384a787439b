"""The two jobs that make states, in this process or on a cluster's workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import polars as pl

from evalcore.aggregate import cache
from evalcore.aggregate.limits import CellLimit
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.state import Aggregation, Selection, State, merge_states
from evalcore.paths import AnyPath
from evalcore.sources import Readable


@dataclass
class Entry:
    """What is known of a state without loading it."""

    name: str
    periods: dict[int, list[int]]
    """For each partition that has a part in it, the periods of its rows, in microseconds since 1970."""
    cells: int
    rows: int
    is_mergeable: bool
    state: State | None = None

    @classmethod
    def of(cls, state: State, cache_folder: AnyPath | None) -> Self:
        cells, name = state.cells.read(), cache.new_name("state")
        periods: dict[int, set[int]] = {}
        for rows in filter(len, (cells, *(note.read() for note in state.notes.values()))):
            periods |= {own: set() for own in rows["partition"].unique() if own not in periods}
            if "period" in rows and rows["period"].count():
                for own, start in (
                    rows.select("partition", pl.col("period").dt.epoch("us")).drop_nulls().unique().rows()
                ):
                    periods[own].add(start)
        if cache_folder:
            cache.save_state(state, cache_folder / name)
        listed = {own: sorted(starts) for own, starts in periods.items()} or {0: []}
        return cls(name, listed, cells.height, int(cells["rows"].sum()), state.is_mergeable, state)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        fields["periods"] = {int(number): starts for number, starts in fields["periods"].items()}
        return cls(**fields)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"state": None}


@dataclass
class Chunk:
    """The states of the partitions that one job read."""

    name: str
    fingerprints: list[str | None]
    """None for a partition that no later run may rely on."""
    resolution: str
    entries: list[Entry]


@dataclass
class Total:
    """The sum of some states, over all their periods."""

    name: str
    covers: list[str]
    level: int
    """How many merges deep it is."""
    entries: list[Entry]


class AggregateJob(NamedTuple):
    partitions: Sequence[Readable]
    aggregation: Aggregation
    scratch: Scratch
    cache_folder: AnyPath | None
    by: Sequence[Sequence[str]]
    spans: int
    """How many lengths of period and window there are."""


class MergeJob(NamedTuple):
    selections: Sequence[Selection]
    covers: list[str]
    level: int
    aggregation: Aggregation
    scratch: Scratch
    cache_folder: AnyPath | None


def aggregate_chunk(job: AggregateJob) -> Chunk:
    entries, limit = [], CellLimit(job.by, job.spans)
    for state in job.aggregation.aggregate(job.partitions, job.scratch):
        limit.check(state)
        entries.append(Entry.of(state, job.cache_folder))
    fingerprints = [
        partition.fingerprint
        if job.cache_folder and partition.file.stamp and not partition.file.has_changed()
        else None
        for partition in job.partitions
    ]
    chunk = Chunk(cache.new_name("chunk"), fingerprints, job.aggregation.resolution, entries)
    _record(chunk, job.cache_folder)
    return chunk


def merge_chunks(job: MergeJob) -> Total:
    states = merge_states(job.selections, job.aggregation, job.scratch)
    total = Total(cache.new_name("total"), job.covers, job.level, [Entry.of(s, job.cache_folder) for s in states])
    _record(total, job.cache_folder)
    return total


def _record(described: Chunk | Total, folder: AnyPath | None) -> None:
    if folder:
        fields = vars(described) | {"entries": [entry.as_json() for entry in described.entries]}
        cache.save_record(folder / described.name, fields)


def cached_chunks(folder: AnyPath) -> list[Chunk]:
    return [Chunk(**_with_entries(fields)) for fields in cache.load_records(folder, "chunk")]


def cached_totals(folder: AnyPath) -> list[Total]:
    return [Total(**_with_entries(fields)) for fields in cache.load_records(folder, "total")]


def _with_entries(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"entries": list(map(Entry.from_json, fields["entries"]))}
