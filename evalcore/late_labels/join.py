"""Bringing the last join up to date. DuckDB does the work, and spills to disk when it must."""

import glob
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from evalcore.engine import Engine
from evalcore.late_labels.index import ROWS_PER_GROUP, Entry, Index, is_whole, write_file


class Place(NamedTuple):
    partition: int
    row: int


class Repeat(NamedTuple):
    """A key that several label rows have."""

    first: Place
    last: Place
    times: int
    keys: int
    """How many keys repeat."""


class Join:
    def __init__(self, engine: Engine, before: Index, index: Index) -> None:
        self.engine, self.before, self.index = engine, before, index
        joined = _names([*before.predictions, *before.labels])
        self.new = _names([*index.predictions, *index.labels]) - joined
        self.gone = joined - _names([*index.predictions, *index.labels])

    def find_repeat(self) -> Repeat | None:
        labels = self.index.labels
        if not (new := _among(labels, self.new)):
            return None
        suspects = _among(labels, self.new | self._overlapping(_among(labels, _names(labels) - self.new), new))
        for first, last, times, keys in self.engine.query("labels/repeated_keys", labels=self._paths(suspects)).rows():
            places = (Place(labels.index(suspects[place["file"]]), place["row"]) for place in (first, last))
            return Repeat(next(places), next(places), times, keys)
        return None

    def update(self, missing: str | None) -> None:
        """Join again the predictions whose labels may have changed, and count again the labels whose matches may."""
        predictions, labels = self.index.predictions, self.index.labels
        stale = self.new | _names(
            entry
            for entry in predictions
            if self.gone.intersection(entry.label_files)
            or (entry.values and not is_whole(self.index.folder / entry.values))
        )
        stale |= self._overlapping(_among(predictions, _names(predictions) - stale), _among(labels, self.new))
        touched = self.new | self._overlapping(_among(labels, _names(labels) - self.new), _among(predictions, self.new))
        to_match = _among(predictions, stale)
        self._match(to_match, _among(labels, touched | _label_files(to_match)), missing)
        self._count(_among(labels, touched | _label_files(_among(self.before.predictions, self.gone))))

    def unmatched(self) -> list[Place]:
        """A few of the labels that match no prediction."""
        labels = self.index.labels
        partition = max(
            range(len(labels)), key=lambda n: labels[n].rows - labels[n].matched - labels[n].matched_filtered
        )
        rows = self.engine.query(
            "labels/unmatched", labels=self._paths([labels[partition]]), predictions=self._paths(self.index.predictions)
        )
        return [Place(partition, row) for row in rows["row"]]

    def _overlapping(self, entries: Sequence[Entry], others: Sequence[Entry]) -> set[str]:
        if not (entries and others):
            return set()
        found = self.engine.query("labels/overlapping_files", files=self._paths(entries), others=self._paths(others))
        return _names(entries[number] for number in found["file"])

    def _match(self, predictions: Sequence[Entry], labels: Sequence[Entry], missing: str | None) -> None:
        for entry in predictions:
            entry.label_files, entry.values, entry.digest = [], None, 0
        if not (predictions and labels):
            return
        self.engine.create(
            "labels/matches", predictions=self._paths(predictions), labels=self._paths(labels), missing=missing
        )
        for number, label_files, digest in self.engine.query("labels/matches_by_file").iter_rows():
            predictions[number].label_files = [labels[file].keys for file in label_files]
            predictions[number].digest = digest
        batches = self.engine.batches("labels/values", ROWS_PER_GROUP)
        parts = (part for batch in batches for part in batch.partition_by("file", as_dict=True).items())
        for (number,), group in groupby(parts, itemgetter(0)):
            frames = (frame for _, frame in group)
            predictions[number].values = write_file(self.index.folder, {"row": pl.Int64, "value": pl.String}, frames)

    def _count(self, labels: Sequence[Entry]) -> None:
        for entry in labels:
            entry.matched = entry.matched_filtered = 0
        names = _names(labels)
        if predictions := [entry for entry in self.index.predictions if names.intersection(entry.label_files)]:
            counts = self.engine.query(
                "labels/match_counts", labels=self._paths(labels), predictions=self._paths(predictions)
            )
            for number, matched, matched_filtered in counts.iter_rows():
                labels[number].matched, labels[number].matched_filtered = matched, matched_filtered

    def _paths(self, entries: Iterable[Entry]) -> list[str]:
        return [glob.escape(str(self.index.folder / entry.keys)) for entry in entries]


def _names(entries: Iterable[Entry]) -> set[str]:
    return {entry.keys for entry in entries}


def _among(entries: Iterable[Entry], names: set[str]) -> list[Entry]:
    return [entry for entry in entries if entry.keys in names]


def _label_files(predictions: Iterable[Entry]) -> set[str]:
    return {name for entry in predictions for name in entry.label_files}
