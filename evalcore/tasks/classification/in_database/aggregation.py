"""Deciding whether a database's rows are tallied where they are, or fetched."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.state import State
from evalcore.sources import Kind, Partition
from evalcore.sources.columns import find_column
from evalcore.sources.databases.database import QueryFailed
from evalcore.tasks.classification.aggregating.aggregation import ClassifierAggregation
from evalcore.tasks.classification.aggregating.batches import RowBatch
from evalcore.tasks.classification.aggregating.states import FETCHED, with_note
from evalcore.tasks.classification.in_database.tallies import NeedsRows, Tallies

MAX_SCORE_COLUMNS = 32
"""Each takes a scan of the table."""


def database_states(aggregation: ClassifierAggregation, partition: Partition, scratch: Scratch) -> Iterator[State]:
    try:
        _require_plain_scores(aggregation, partition)
        with partition.file.frame.connected() as table:
            file = replace(partition.file, frame=table)
            slicings = [replace(aggregation, slicing=number) for number, _ in aggregation.plan.tallied_slicings]
            try:
                tallies = [Tallies(file, own.maker, scratch) for own in slicings]
            except QueryFailed as error:
                raise NeedsRows(f"the tally failed: {str(error).rpartition(' Check the source')[0] or error}") from None
            for own, found in zip(slicings, tallies, strict=True):
                yield from found.states()
                yield from own.maker.states([RowBatch(0, pl.DataFrame(), found.left_out)], scratch)
                if found.other_rows:
                    keeping_rows = replace(own, at_least=replace(own.at_least, keeps_rows=True))
                    yield from keeping_rows.states_of_rows([Partition(replace(file, frame=found.other_rows))], scratch)
    except NeedsRows as needs:
        reason = pl.DataFrame([(0, str(needs))], FETCHED, orient="row")
        yield from with_note(aggregation.states_of_rows([partition], scratch), "fetched", reason, scratch)


def _require_plain_scores(aggregation: ClassifierAggregation, partition: Partition) -> None:
    plan, table = aggregation.plan, partition.file.frame
    if partition.joined:
        raise NeedsRows("`labels` are joined to the rows")
    if aggregation.at_least.keeps_rows:
        raise NeedsRows("the results are exact, as they are for a small input and with `tolerance = 0`")
    if expressions := aggregation.reading.expressions:
        texts = [part.text for part in (*expressions.conditions, *expressions.derive.values())]
        raise NeedsRows(f"the database might not give DuckDB's answer to: {'; '.join(texts)}")
    if plan.columns.keys() & {"repeats", "trials"}:
        raise NeedsRows("`count` or `trials` is given")
    if plan.columns.keys() & {"unit", "group"} or plan.top_ks or plan.label_columns:
        raise NeedsRows("`unit`, `group` or `k` is given, or the task is multilabel")
    if sum(len(model.scores) for model in plan.models) > MAX_SCORE_COLUMNS:
        raise NeedsRows(f"there are more than {MAX_SCORE_COLUMNS} score columns")
    for model in plan.models:
        if model.seen or model.vector or model.scale not in (None, "raw") or model.logged != model.scores:
            raise NeedsRows(f"the model {model.name!r} is optional, or its scores must first be converted")
    for name, kind in plan.columns.values():
        dtype = table.types[find_column(name, table.names, partition.file)]
        if dtype == pl.Object or (kind is Kind.NUMBER and not dtype.is_numeric()):
            raise NeedsRows(f"the column {name!r} must first be converted")
