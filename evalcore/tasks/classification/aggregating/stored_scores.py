"""How a state holds a model's scores, and reading them back.

| shuffled rows | hold |
|---|---|
| rows | the rows of small cells as they are, with every model's scores |
| bins | for the other cells, each column's histogram |
| exact | the scores within those of its bins that are too crowded for counts alone |
| buckets | for intervals from resampling, a coarse histogram of each bucket |
| groups | with `group`, every labelled row, by the hash of its group |
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, concatenate, length, narrowest
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import SUMS, Members
from evalcore.tasks.classification.aggregating.bins import Bins
from evalcore.tasks.classification.aggregating.resolution import NeedsResolution, Resolution
from evalcore.tasks.classification.reading.plan import ModelPlan

ROWS, GROUPS = "rows", "groups"
GROUP_KEY_BITS = 10
BINS_PER_CELL = 50_000
"""About as many as a large cell's histogram has."""
Kind = Literal["bins", "buckets", "exact"]


def scores_name(model: int) -> str:
    return f"scores {model}"


def stored_prefix(kind: Kind, model: int) -> str:
    """The bits of its bins complete the name of some shuffled rows."""
    return f"{kind} {model} "


def store_columns(by_column: Sequence[Columns], cell_count: int, scratch: Scratch) -> Shuffled:
    """Each score column's rows have a `cell`. Their key counts the cells of one column after another."""
    key_count = len(by_column) * cell_count
    count_type = narrowest(max(rows["count"].max(initial=0) for rows in by_column))
    compact = [
        rows
        | {"cell": np.add(rows["cell"], number * cell_count, dtype=narrowest(key_count), casting="unsafe")}
        | {"count": rows["count"].astype(count_type, copy=False)}
        for number, rows in enumerate(by_column)
    ]
    joined = concatenate(compact)
    return Shuffled.store(joined.pop("cell"), key_count, joined, scratch)


@dataclass(frozen=True)
class StoredScores:
    """Some of one model's score columns in some cells.

    They are read in parts of about `part_size` rows. Each row has the roles of its cell and, if there are several
    columns, the position of its `column` among them.
    """

    members: Members
    number: int
    model: ModelPlan
    columns: range
    part_size: int

    def rows(self, *extra: str) -> Iterator[Columns]:
        """Of the small cells: each `score`, with any of `SUMS` that its row has."""
        return self._joined(self._rows(extra))

    def histogram(self, bits: int, kind: Kind = "bins") -> Iterator[Columns]:
        """Of all the cells: a `bin` and any of `SUMS`. Bins repeat, and without a `count` each stands for one row."""
        bins = Bins.of(self.model, bits)
        needs_spread = kind == "buckets" and self._has_spread()
        for rows in self.rows(*["bucket", "spread"] * (kind == "buckets")):
            rows["bin"] = bins.number(rows.pop("score"))
            yield _with_spread(with_sums(rows)) if needs_spread else with_squares(rows)
        yield from self._joined(self._bins(bins, kind, needs_spread))

    def exact(self) -> Iterator[Columns]:
        """Of the large cells: each `score` that was kept, with its `SUMS`."""
        return self._joined(rows for _, rows in self._stored("exact"))

    def finest_bits(self, kind: Kind) -> int | None:
        """The finest histogram that all the states can give. None if they have only rows."""
        prefix = stored_prefix(kind, self.number)
        names = (name for shuffled in self.members.shuffled.values() for name in shuffled if name.startswith(prefix))
        return min((int(name.removeprefix(prefix)) for name in names), default=None)

    def _rows(self, extra: Sequence[str]) -> Iterator[Columns]:
        name, wanted = scores_name(self.number), slice(self.columns.start, self.columns.stop)
        for shuffled, cells, roles in self.members.by_state:
            if ROWS not in shuffled:
                continue
            sizes, stored = shuffled[ROWS].read(cells, [name, *SUMS, *extra], wanted)
            scores = stored.pop(name)
            rows = stored | {role: np.repeat(values, sizes) for role, values in roles.items()}
            if (count := len(self.columns)) > 1:
                rows = {key: np.tile(values, count) for key, values in rows.items()}
                rows["column"] = np.repeat(np.arange(count, dtype=np.int16), scores.shape[1])
            yield rows | {"score": scores.reshape(-1)}

    def _has_spread(self) -> bool:
        """If any state's rows have one, all need one."""
        return any("spread" in own.columns for shuffled in self.members.shuffled.values() for own in shuffled.values())

    def _bins(self, bins: Bins, kind: Kind, needs_spread: bool) -> Iterator[Columns]:
        for bits, rows in self._stored(kind):
            if bits < bins.bits and length(rows):
                raise NeedsResolution(
                    Resolution(bits=bins.bits) if kind == "bins" else Resolution(bucket_bits=bins.bits)
                )
            rows["bin"] = bins.from_finer(Bins.of(self.model, bits), rows["bin"])
            yield _with_spread(rows) if needs_spread else rows

    def _stored(self, kind: Kind) -> Iterator[tuple[int, Columns]]:
        prefix, count = stored_prefix(kind, self.number), len(self.columns)
        for shuffled, cells, roles in self.members.by_state:
            for name in (name for name in shuffled if name.startswith(prefix)):
                cell_count = (shuffled[name].offsets.shape[0] - 1) // len(self.model.scores)
                keys = (np.array(self.columns)[:, None] * cell_count + cells).ravel()
                sizes, rows = shuffled[name].read(keys, ["bin", "bucket", "score", "spread", *SUMS])
                rows |= {role: np.repeat(np.tile(values, count), sizes) for role, values in roles.items()}
                if count > 1:
                    rows["column"] = np.repeat(np.arange(count, dtype=np.int16), sizes.reshape(count, -1).sum(axis=1))
                yield int(name.removeprefix(prefix)), rows

    def _joined(self, parts: Iterable[Columns]) -> Iterator[Columns]:
        waiting: list[Columns] = []
        rows = 0
        for part in filter(length, parts):
            waiting.append(part)
            if (rows := rows + length(part)) >= self.part_size:
                yield concatenate(waiting)
                waiting, rows = [], 0
        if waiting:
            yield concatenate(waiting)


def binned_cells(members: Members) -> Array:
    """For each, whether it has a histogram in place of its rows."""
    is_binned = np.zeros(len(members.cells), np.bool_)
    for shuffled, cells, roles in replace(members, roles={"place": np.arange(len(is_binned))}).by_state:
        if shuffled.keys() - {ROWS, GROUPS}:
            is_binned[roles["place"]] = shuffled[ROWS].sizes().take(cells) == 0 if ROWS in shuffled else True
    return is_binned


def with_squares(rows: Columns) -> Columns:
    return {**rows, "weight_squares": np.square(rows["weight"])} if "weight" in rows and "count" not in rows else rows


def with_sums(rows: Columns) -> Columns:
    """Single rows, in the form of those that stand for several."""
    return rows if "count" in rows else with_squares(rows) | {"count": np.ones(length(rows), np.uint8)}


def _with_spread(rows: Columns) -> Columns:
    """`spread` is the part of a weight that moves with its bucket. For a single row, that is all of it."""
    return {"spread": rows.get("weight", rows["count"]), **rows}


def keeps_buckets(shuffled: dict[str, Shuffled]) -> bool:
    kinds = {name.partition(" ")[0] for name in shuffled}
    return (ROWS not in kinds or "bucket" in shuffled[ROWS].columns) and ("bins" not in kinds or "buckets" in kinds)
