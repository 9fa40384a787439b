"""Labels that live in a table of their own, and may arrive late.

Each file's keys are read once (`key_files`) and listed in an `index`. The `join` then looks only at the files that
share a key with what is new or gone, and `checks` refuses a join whose labels would mislead.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from evalcore.aggregate.runner import Runner, worker_count
from evalcore.engine import open_engine
from evalcore.labels import label_texts
from evalcore.late_labels import checks
from evalcore.late_labels.index import Index, index_folder
from evalcore.late_labels.join import Join
from evalcore.late_labels.key_files import Side, read_keys
from evalcore.sources import Partition, Reading, Source
from evalcore.sources.expressions import parse_expressions
from evalcore.sources.joined import JoinedColumn
from evalcore.spec import ClassificationSpec


class Labelled(NamedTuple):
    partitions: list[Partition]
    """Each gives the column "label" when it is read. Its fingerprint changes only when one of its own labels does."""
    cache_files: list[Path]
    counts: dict[str, int]
    """Columns of `runs`."""


def attach_labels(
    partitions: Sequence[Partition],
    reading: Reading,
    spec: ClassificationSpec,
    runner: Runner,
    cache: Path | None,
    scratch: Path,
) -> Labelled:
    """`partitions` are all the predictions of the run. `scratch` must last for as long as they are read."""
    if not (table := spec.labels):
        return Labelled(list(partitions), [], {})
    expressions = parse_expressions(table.where, table.derive, spec.timezone)
    source = Source(table.source, Reading([spec.label, *table.on], spec.encoding, None, expressions))
    predictions = Side(partitions, reading, table.on, spec.timezone)
    labels = Side(source.partitions(), source.reading, table.on, spec.timezone, spec.label)
    missing = None if table.missing is None else label_texts([table.missing])[0]

    is_cached = any(side.can_reuse(partition) for side in (predictions, labels) for partition in side.partitions)
    cache = cache if is_cached else None
    # `expected` names the models' columns too, and a new model is no reason to join again.
    readings = [replace(side.reading, expected=()) for side in (predictions, labels)]
    folder = index_folder(cache or scratch, readings, table.on, spec.timezone, spec.label, missing)
    before = Index.load(folder)
    before.remove_unlisted()  # what a run left that was refused or killed
    index = read_keys(predictions, labels, before, runner, worker_count(spec))
    if missing is not None:
        checks.refuse_blank_files(index, labels)
    with open_engine(spec.threads, spec.memory_limit) as engine:
        join = Join(engine, before, index)
        if repeat := join.find_repeat():
            raise checks.repeated_keys(repeat, labels, source)
        join.update(missing)
        index.save()
        checks.refuse_unmatched(join, predictions, labels, source, table)

    attached = []
    for partition, entry in zip(partitions, index.predictions, strict=True):
        keys, values = folder / entry.keys, folder / entry.values if entry.values else None
        digest = repr((table.on, missing, entry.digest))
        column = JoinedColumn("label", table.on, spec.timezone, index.numeric, keys, values, missing, digest)
        attached.append(partition._replace(joined=column))
    return Labelled(attached, index.files() if cache else [], index.counts())
