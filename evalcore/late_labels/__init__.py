"""Labels that live in a table of their own, and may arrive late.

Each file's keys are read once (`key_files`) and listed in an `index`. The `join` then looks only at the files that
share a key with what is new or gone, and `checks` refuses a join whose labels would mislead.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from evalcore.aggregate.runner import worker_count
from evalcore.aggregate.task import Workspace
from evalcore.engine import open_engine, scan_parquet
from evalcore.late_labels import checks
from evalcore.late_labels.index import Entry, Index, index_folder
from evalcore.late_labels.join import Join
from evalcore.late_labels.key_files import KeyReader
from evalcore.late_labels.sides import LateLabels
from evalcore.paths import AnyPath
from evalcore.sources import Partition
from evalcore.sources.joined import JoinedLabels, stored_name
from evalcore.sources.keys import KeyEncoder


class Labelled(NamedTuple):
    partitions: list[Partition]
    """Each gives the column "label" when it is read. Its fingerprint changes only when one of its own labels does."""
    cache_files: list[AnyPath]
    counts: dict[str, int]
    """Columns of `runs`."""


def attach_labels(partitions: Sequence[Partition], late: LateLabels, workspace: Workspace) -> Labelled:
    """`partitions` are all the predictions of the run."""
    spec, table = late.spec, late.table
    predictions, labels = late.predictions_side(partitions), late.labels_side()
    is_cached = any(side.can_reuse(partition) for side in (predictions, labels) for partition in side.partitions)
    cache = workspace.cache if is_cached else None
    folder = index_folder(cache or workspace.folder, predictions.settings, labels.settings, late.rule)
    before = Index.load(folder)
    before.remove_unlisted()  # what a run left that was refused or killed
    reader = KeyReader(before, workspace.runner, worker_count(spec))
    index = reader.read_both(predictions, labels, [*late.predictions.pruned, *late.labels.pruned])
    if late.rule.missing is not None:
        checks.refuse_blank_files(index, labels)
    with open_engine(spec.threads, spec.memory_limit) as engine:
        join = Join(engine, before, index, late.rule, workspace.sizes.keys_per_join)
        if not table.keep and (repeat := join.find_repeat()):
            raise checks.repeated_keys(repeat, labels, late.labels)
        join.update(late.first_waiting)
        index.save()
        read_pruned = partial(reader.read_pruned, index, replace(predictions, partitions=()))
        checks.refuse_unmatched(join, predictions, labels, late, read_pruned)

    further = _types_of(late.further, index)

    def attached(partition: Partition, entry: Entry) -> Partition:
        encoder = KeyEncoder(spec.timezone, index.numeric, partition.file)
        joined = JoinedLabels(
            late.label,
            late.is_derived,
            late.rule.missing,
            late.rule.preferred if late.rule.keep == "all" else None,
            further,
            folder / entry.values if entry.values else None,
            folder / entry.keys,
            entry.lacks_keys,
            table.on,
            None if entry.fingerprint else encoder,
            repr((table.on, late.rule, late.further, entry.digest)),
        )
        return partition._replace(joined=joined)

    return Labelled(
        list(map(attached, partitions, index.predictions, strict=True)), index.files() if cache else [], index.counts()
    )


def _types_of(columns: Sequence[str], index: Index) -> dict[str, pl.DataType]:
    """As the last label file has them. A prediction file without any label row gets its nulls in these types."""
    filled = [entry for entry in index.labels if entry.rows]
    schema = scan_parquet(index.folder / filled[-1].keys).collect_schema() if columns and filled else {}
    return {name: schema.get(stored_name(number), pl.String()) for number, name in enumerate(columns)}
