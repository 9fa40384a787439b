"""Refusing a join whose labels would mislead. Keys are stored as hashes, so a message reads its examples again."""

import uuid
from collections.abc import Callable, Iterable, Sequence

from evalcore.errors import EvalcoreError, listing
from evalcore.late_labels.index import Entry, Index
from evalcore.late_labels.join import Join, Place, Repeat
from evalcore.late_labels.sides import LateLabels, Side
from evalcore.sources import DataFile, Source
from evalcore.sources.joined import key_columns
from evalcore.spec.labels import MAX_UNMATCHED

EXAMPLES = 3
FIRST_PRUNED_FILES = 16


def refuse_blank_files(index: Index, labels: Side) -> None:
    for partition, entry in zip(labels.partitions, index.labels, strict=True):
        if entry.is_blank:
            raise EvalcoreError(
                f"The label file {partition.file} is blank, as after a failed export, and its rows would all get the "
                "label in `labels.missing`. Export it again. If it truly has no rows, replace it with a CSV that has "
                "just the header, or remove it from its folder."
            )


def repeated_keys(repeat: Repeat, labels: Side, source: Source) -> EvalcoreError:
    files = dict.fromkeys(repr(labels.partitions[place.partition].file) for place in (repeat.first, repeat.last))
    return EvalcoreError(
        f"The labels in {source} repeat a key: {listing(labels.on)} is "
        f"{_keys_at(labels, [repeat.first])} in {repeat.times:,} rows, in {' and '.join(files)}. Choose one with "
        '`labels.keep`, as in "any" or { last = "updated_at" }, or add columns to `labels.on`.'
    )


def refuse_unmatched(
    join: Join,
    predictions: Side,
    labels: Side,
    late: LateLabels,
    read_pruned: Callable[[Sequence[DataFile]], list[Entry]],
) -> None:
    source, table, pruned = late.labels, late.table, late.predictions.pruned
    # Labels of the predictions that `where` took out count too: they show that the keys do match.
    unmatched, total = join.index.counts()["labels_unmatched"], sum(entry.rows for entry in join.index.labels)
    limit = MAX_UNMATCHED if table.max_unmatched is None and table.missing is not None else table.max_unmatched

    def are_too_many() -> bool:
        return bool(unmatched) and (unmatched == total if limit is None else unmatched / total > limit)

    # So do the labels of pruned files. Only as many of those are read as it takes, from the end.
    searched = 0
    while are_too_many() and searched < len(pruned) and predictions.partitions:
        searched = max(FIRST_PRUNED_FILES, 2 * searched)
        unmatched = join.count_unmatched(read_pruned(pruned[-searched:]))
    if not (are_too_many() and predictions.partitions):
        return
    partition = max(range(len(predictions.partitions)), key=lambda number: join.index.predictions[number].rows)
    if not join.index.predictions[partition].rows:  # the evaluation will say that it has no rows
        return
    on = listing(table.on)
    problem = (
        f"No label in {source} matches a prediction on {on}."
        if unmatched == total
        else f"{unmatched:,} of the {total:,} labels in {source} match no prediction on {on}."
    )
    raise EvalcoreError(
        f"{problem} Those labels have keys such as {_keys_at(labels, join.unmatched())}, and the predictions "
        f"{_keys_at(predictions, [Place(partition, row) for row in range(EXAMPLES)])}. Make them alike with "
        "`derive` or `labels.derive`, as in lower(id). If they belong to other predictions, leave them out with "
        "`labels.where`" + ("." if limit is None else f", or raise `labels.max_unmatched` from {limit:g}.")
    )


def _keys_at(side: Side, places: list[Place]) -> str:
    """The keys of some rows of one partition, as the file has them."""
    rows, keys = [place.row for place in places], []
    for batch in side.reading.batches(side.partitions[places[0].partition], key_columns(side.on)):
        keys += [_shown(batch.frame.row(row)) for row in rows if row < batch.frame.height]
        if not (rows := [row - batch.frame.height for row in rows if row >= batch.frame.height]):
            break
    return listing(keys)


def _shown(key: Iterable[object]) -> str:
    parts = (uuid.UUID(bytes=part) if isinstance(part, bytes) and len(part) == 16 else part for part in key)
    return ", ".join("" if part is None else str(part) for part in parts)
