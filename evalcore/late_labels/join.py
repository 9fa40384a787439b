"""Bringing the last join up to date. DuckDB does the work, and spills to disk when it must."""

import glob
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import even_slices
from evalcore.engine import Engine
from evalcore.late_labels.index import ROWS_PER_GROUP, Entry, Index, write_file
from evalcore.late_labels.sides import Rule
from evalcore.paths import on_disk
from evalcore.periods import microseconds

MAX_READINGS = 3
"""A join is made in steps only if that reads its other side no more often than this."""


class Place(NamedTuple):
    partition: int
    row: int


class Repeat(NamedTuple):
    """A key that several label rows have."""

    first: Place
    last: Place
    times: int


class Join:
    def __init__(self, engine: Engine, before: Index, index: Index, rule: Rule, rows_per_step: int) -> None:
        self.engine, self.before, self.index, self._rule = engine, before, index, rule
        self._rows_per_step = rows_per_step
        joined = _names([*before.predictions, *before.labels])
        self.new = _names([*index.predictions, *index.labels]) - joined
        self.gone = joined - _names([*index.predictions, *index.labels])

    def find_repeat(self) -> Repeat | None:
        labels = self.index.labels
        if not (new := _among(labels, self.new)):
            return None
        older = self._overlapping(_among(labels, _names(labels) - self.new), new)
        for _, suspects in self._steps(new, _among(labels, self.new | older)):
            for first, last, times in self.engine.query("labels/repeated_keys", labels=self._paths(suspects)).rows():
                places = (Place(labels.index(suspects[place["file"]]), place["row"]) for place in (first, last))
                return Repeat(next(places), next(places), times)
        return None

    def update(self, first_waiting: datetime) -> None:
        """Join again the predictions whose labels may have changed, and count again the labels whose matches may.

        A file whose rows all lie from `first_waiting` on keeps the labels that it has, and is only marked.
        """
        predictions, labels = self.index.predictions, self.index.labels
        lost = self.new | _names(
            entry for entry in predictions if entry.values and not self.index.is_whole(entry.values)
        )
        waiting = _names(entry for entry in predictions if entry.first_period >= microseconds(first_waiting)) - lost
        stale = lost | _names(entry for entry in predictions if self.gone.intersection(entry.label_files))
        stale |= _names(entry for entry in predictions if entry.is_behind) - waiting
        touched = self.new | self._overlapping(_among(labels, _names(labels) - self.new), _among(predictions, self.new))
        stale |= self._overlapping(_among(predictions, _names(predictions) - stale), _among(labels, self.new))
        to_match = _among(predictions, stale)
        to_count = touched | _label_files(_among(self.before.predictions, self.gone))
        self._match(to_match, _among(labels, touched | _label_files(to_match)), waiting)
        self._count(_among(labels, to_count))

    def count_unmatched(self, pruned: Sequence[Entry]) -> int:
        """The labels that match none of these further predictions either."""
        labels = [entry for entry in self.index.labels if entry.rows > entry.matched + entry.matched_filtered]
        found = self._count_matches(labels, [*self.index.predictions, *pruned], only_kept=False)
        return sum(entry.rows for entry in labels) - found.total()

    def unmatched(self) -> list[Place]:
        """A few of the labels that match no prediction."""
        labels = self.index.labels
        partition = max(
            range(len(labels)), key=lambda n: labels[n].rows - labels[n].matched - labels[n].matched_filtered
        )
        rows = self.engine.query(
            "labels/unmatched",
            labels=self._paths([labels[partition]]),
            predictions=self._paths(_filled(self.index.predictions)),
        )
        return [Place(partition, row) for row in rows["row"]]

    def _overlapping(self, entries: Sequence[Entry], others: Sequence[Entry]) -> set[str]:
        entries, others = _in_range_of(entries, others), _in_range_of(others, entries)
        if not (entries and others):
            return set()
        found = self.engine.query("labels/overlapping_files", files=self._paths(entries), others=self._paths(others))
        return _names(entries[number] for number in found["file"])

    def _match(self, predictions: Sequence[Entry], labels: Sequence[Entry], waiting: set[str]) -> None:
        for entry in predictions:
            entry.label_files, entry.is_behind = [], entry.keys in waiting
            if not entry.is_behind:
                entry.values = entry.digest = None
        for step in self._steps(predictions, labels):
            self._match_some(*step)

    def _match_some(self, predictions: Sequence[Entry], labels: Sequence[Entry]) -> None:
        rule = self._rule
        self.engine.create("labels/matches", predictions=self._paths(predictions), labels=self._paths(labels))
        for number, label_files in self.engine.query("labels/label_files").iter_rows():
            predictions[number].label_files = [labels[file].keys for file in label_files]
        due = [number for number, entry in enumerate(predictions) if not entry.is_behind]
        if rule.keep == "all":
            self.engine.create("labels/distinct_matches", table="matches")
        elif rule.keep:
            order = {"direction": -1 if rule.keep == "last" else 1, "preferred": rule.preferred}
            self.engine.create("labels/kept_matches", table="matches", due=due, missing=rule.missing, **order)
        batches = self.engine.batches(
            "labels/values", ROWS_PER_GROUP, due=due, missing=rule.missing, stores_all=rule.stores_all
        )
        parts = (part for batch in batches for part in batch.partition_by("file", as_dict=True).items())
        for (number,), group in groupby(parts, itemgetter(0)):
            self._store_values(predictions[number], (frame for _, frame in group))

    def _store_values(self, entry: Entry, frames: Iterable[pl.DataFrame]) -> None:
        def without_hashes(frame: pl.DataFrame) -> pl.DataFrame:
            entry.digest = (entry.digest or 0) ^ int(np.bitwise_xor.reduce(frame["hash"].to_numpy()))
            return frame.drop("file", "hash")

        entry.values = write_file(self.index.folder, {}, map(without_hashes, frames))

    def _count(self, labels: Sequence[Entry]) -> None:
        names = _names(labels)
        predictions = [entry for entry in self.index.predictions if names.intersection(entry.label_files)]
        kept = found = self._count_matches(labels, predictions, only_kept=True)
        if any(entry.filtered for entry in predictions):
            found = self._count_matches(labels, predictions, only_kept=False)
        for entry in labels:
            entry.matched, entry.matched_filtered = kept[entry.keys], found[entry.keys] - kept[entry.keys]

    def _count_matches(self, labels: Sequence[Entry], predictions: Sequence[Entry], *, only_kept: bool) -> Counter[str]:
        counts: Counter[str] = Counter()
        for some, others in self._steps(labels, predictions):
            paths = {"labels": self._paths(some), "predictions": self._paths(others)}
            for number, count in self.engine.query("labels/match_counts", **paths, only_kept=only_kept).iter_rows():
                counts[some[number].keys] = count
        return counts

    def _steps(self, entries: Sequence[Entry], others: Sequence[Entry]) -> list[tuple[list[Entry], list[Entry]]]:
        """A few entries at a time, each with the others that may share a key. Small joins are quicker for each row."""
        entries, others = _in_range_of(entries, others), _in_range_of(others, entries)
        groups = even_slices(np.array([entry.rows for entry in entries]), self._rows_per_step)
        steps = [(entries[group], _in_range_of(others, entries[group])) for group in groups]
        if sum(len(own) for _, own in steps) > MAX_READINGS * len(others):  # as with hashed keys, which lie anywhere
            steps = [(entries, others)]
        return [step for step in steps if all(step)]

    def _paths(self, entries: Iterable[Entry]) -> list[str]:
        files = on_disk([self.index.folder / entry.keys for entry in entries], self.engine.folder)
        return [glob.escape(str(file)) for file in files]


def _names(entries: Iterable[Entry]) -> set[str]:
    return {entry.keys for entry in entries}


def _filled(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.key_range]


def _in_range_of(entries: Iterable[Entry], others: Sequence[Entry]) -> list[Entry]:
    """Those that may share a key with `others`. Ids that count up rule out most files."""
    ends = [end for other in others for end in other.key_range]
    low, high = min(ends, default=math.inf), max(ends, default=-math.inf)
    return [entry for entry in _filled(entries) if entry.key_range[0] <= high and entry.key_range[1] >= low]


def _among(entries: Iterable[Entry], names: set[str]) -> list[Entry]:
    return [entry for entry in entries if entry.keys in names]


def _label_files(predictions: Iterable[Entry]) -> set[str]:
    return {name for entry in predictions for name in entry.label_files}
