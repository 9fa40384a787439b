"""The metrics within groups. Each job takes the groups of a range of hashes, from all the states."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, even_slices, length, take
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.task import Workspace
from evalcore.aggregate.units import bucket_of
from evalcore.aggregate.views import NUMBERS_PER_KEY, WHOLE_INPUT, Views
from evalcore.engine import shared_engine
from evalcore.metrics import Needs, names_of
from evalcore.metrics.resampling import BUCKETS
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.aggregating.stored_scores import GROUPS, scores_name
from evalcore.tasks.classification.groups.ranking import discounts, hits_of, number_groups
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.intervals import Resampling

UNWANTED = -1
DENOMINATORS = ("rows_with_both_classes", "groups_with_a_positive")


class StoredRows(NamedTuple):
    """The rows that one state keeps for their groups."""

    rows: Shuffled
    segment: Array
    """For each of its cells, the number of the slice and period whose groups it is part of, or `UNWANTED`."""
    is_positive: Array


class GroupJob(NamedTuple):
    states: Sequence[StoredRows]
    steps: list[slice]
    """Ranges of keys."""
    models: list[int]
    ks: list[int]
    is_by_bucket: bool


def group_metrics(
    spec: ClassificationSpec, plan: Plan, views: Views, is_positive: Array, resampling: Resampling, workspace: Workspace
) -> list[pl.DataFrame]:
    """Rows by `model`, `view` and `metric`, and then those of any replicates."""
    cells, sizes, models = views.cells.frame, workspace.sizes, [number for number, _ in plan.scoring_models]
    slicing, jobs, keys = cells["slicing"].to_numpy(), [], []
    # The cells of any one slicing hold every row once, so the first also serves for the whole input.
    families = [(slicing <= 1, np.full_like(views.cell_slices, WHOLE_INPUT))]
    families += [(slicing == number, views.cell_slices) for number in range(1, len(spec.by) + 1)]
    for is_member, slices in families:
        found, segments = np.unique(slices * NUMBERS_PER_KEY + views.cell_numbers, return_inverse=True)
        states = list(_stored_rows(views, is_member, segments, is_positive))
        rows_by_key = np.sum([state.rows.sizes() for state in states], axis=0)
        steps = even_slices(rows_by_key, sizes.scores_per_step) if states else []
        for start in range(0, len(steps), per_job := max(1, sizes.scores_per_task // sizes.scores_per_step // 4)):
            jobs.append(GroupJob(states, steps[start : start + per_job], models, spec.ks, bool(len(resampling.views))))
            keys.append(found)
    parts = [
        rows.with_columns(key=pl.lit(pl.Series(own)).gather("segment"))
        for rows, own in zip(workspace.runner.map(rank_groups, jobs), keys, strict=True)
    ]
    placed = pl.concat(parts).with_columns(
        slice=pl.col("key") // NUMBERS_PER_KEY, number=pl.col("key") % NUMBERS_PER_KEY
    )
    moving = views.sums_by_view(placed.drop("key", "segment").with_columns(count=pl.lit(1, pl.Int64)))
    totals = moving.group_by("model", "view", "sum").agg(pl.sum("weight"))
    names = names_of(spec.metrics, Needs.GROUPS)
    everything = pl.DataFrame({"view": np.arange(len(views), dtype=np.int32)}).join(
        pl.DataFrame({"model": models}, {"model": pl.Int32}), how="cross"
    )
    replicates = resampling.replicate_sums(totals, moving)
    return [_means(everything, totals, names), _means(replicates.select("view", "model").unique(), replicates, names)]


def _stored_rows(views: Views, is_member: Array, segments: Array, is_positive: Array) -> Iterator[StoredRows]:
    states, own_cells = (views.cells.frame[name].to_numpy() for name in ("state", "cell"))
    for number in np.unique(states[is_member]).tolist():
        state, places = views.cells.states[number], np.flatnonzero(is_member & (states == number))
        stored = StoredRows(
            state.shuffled[GROUPS], np.full(state.cells.height, UNWANTED), np.zeros(state.cells.height, np.bool_)
        )
        stored.segment[own_cells[places]], stored.is_positive[own_cells[places]] = segments[places], is_positive[places]
        yield stored


def _means(views: pl.DataFrame, sums: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    is_auc = pl.col("metric") == "group_auc"
    rows = views.join(pl.DataFrame({"metric": names}), how="cross")
    rows = rows.with_columns(sum=pl.when(is_auc).then(pl.lit(DENOMINATORS[0])).otherwise(pl.lit(DENOMINATORS[1])))
    rows = rows.join(sums.select("view", "model", "sum", whole="weight"), ["view", "model", "sum"], "left")
    rows = rows.join(sums.select("view", "model", metric="sum", part="weight"), ["view", "model", "metric"], "left")
    ranked = sums.filter(sum="ranked_groups").select("view", "model", support=pl.col("weight").round().cast(pl.Int64))
    rows = rows.join(ranked, ["view", "model"], "left").with_columns(pl.col("support").fill_null(0))
    is_defined = ((pl.col("whole") > 0) & (pl.col("support") > 0)).fill_null(False)
    lacking = (
        pl.when(is_auc)
        .then(pl.lit("no group has both classes"))
        .otherwise(pl.lit("no group has a positive and another row"))
    )
    return rows.select(
        "model",
        "view",
        "metric",
        "support",
        value=pl.when(is_defined).then((pl.col("part").fill_null(0) / pl.col("whole")).clip(0, 1)),
        error_bound=0.0,
        reason=pl.when(~is_defined).then(lacking),
    )


def rank_groups(job: GroupJob) -> pl.DataFrame:
    """By `model`, `segment`, `bucket` and the name of a `sum`, its `weight`."""
    hits: dict[int, list[Columns]] = {model: [] for model in job.models}
    for step in job.steps:
        if not length(rows := _gathered(job.states, step)) or not rows["positive"].any():
            continue
        # A group that spans slices or periods is a group in each.
        group, limit = number_groups(rows["group"] + rows["segment"].view(np.uint64))
        part, labels = _parts_of_groups(rows, group, limit, job.is_by_bucket), rows.keys() & {"positive", "gain"}
        for model in job.models:
            found = hits_of(
                group, {name: rows[name] for name in labels} | {"score": rows[scores_name(model)][0]}, job.ks
            )
            found["part"] = part.take(found.pop("group"))
            hits[model].append(found)
    sums = [pl.DataFrame(schema={"part": pl.Int64, "sum": pl.String, "weight": pl.Float64, "model": pl.Int32})]
    for model, parts in hits.items():
        sums += (
            [rows.with_columns(model=pl.lit(model, pl.Int32)) for rows in _sums(concatenate(parts), job.ks)]
            if parts
            else []
        )
    return pl.concat(sums).select(
        pl.exclude("part"), segment=pl.col("part") // BUCKETS, bucket=pl.col("part") % BUCKETS
    )


def _parts_of_groups(rows: Columns, group: Array, limit: int, is_by_bucket: bool) -> Array:
    """For each group that has a positive, its segment and its bucket as one number."""
    parts, positives = np.empty(limit, np.int64), np.flatnonzero(rows["positive"])
    own, bucket = group.take(positives), bucket_of(rows["group"].take(positives))
    if "bucket" in rows:  # of their units, which a group may have several of
        lowest = np.full(limit, BUCKETS, rows["bucket"].dtype)
        np.minimum.at(lowest, group, rows["bucket"])
        bucket = lowest.take(own)
    parts[own] = rows["segment"].take(positives) * BUCKETS + bucket * is_by_bucket
    return parts


def _gathered(states: Sequence[StoredRows], keys: slice) -> Columns:
    has_gains, parts = any("gain" in state.rows.columns for state in states), []
    for state in states:
        rows = state.rows.read_range(keys)
        cell = rows.pop("cell").astype(np.intp)
        rows |= {"segment": state.segment.take(cell), "positive": state.is_positive.take(cell)}
        parts.append({"gain": np.ones(len(cell))} | rows if has_gains else rows)
    rows = concatenate(parts)
    is_wanted = rows["segment"] != UNWANTED
    return rows if is_wanted.all() else take(rows, np.flatnonzero(is_wanted))


def _sums(hits: Columns, ks: Sequence[int]) -> Iterator[pl.DataFrame]:
    def one_row_a_sum(rows: pl.DataFrame) -> pl.DataFrame:
        return (
            rows.cast(dict.fromkeys(rows.columns[1:], pl.Float64))
            .unpivot(index="part", variable_name="sum", value_name="weight")
            .fill_null(0)
        )

    frame = pl.DataFrame(hits)
    with shared_engine() as engine:
        engine.register(hits=frame)
        yield one_row_a_sum(engine.query("metrics/groups"))
        for k in ks:
            engine.register(hits=frame.rename({f"ideal_dcg_{k}": "ideal_dcg"}))
            found = engine.query("metrics/groups_at_k", k=k, discounts=discounts(min(k, int(hits["through"].max()))))
            yield one_row_a_sum(found).with_columns(pl.col("sum") + f"_at_{k}")
