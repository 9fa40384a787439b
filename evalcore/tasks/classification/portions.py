"""Reading the raw scores of a group of series back from their store, a portion at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from evalcore.tasks.classification.arrays import Columns, as_columns, changes
from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.ranking import Ranking
from evalcore.tasks.classification.raw_scores import ScoreStore
from evalcore.tasks.classification.series import SeriesGroup

SCORES_PER_RANKING = 1 << 18
SCORES_PER_BINNING = 1 << 20
SCORES_PER_READ = 1 << 22


@dataclass(frozen=True)
class Portion:
    """As much as one thread reads at a time."""

    group: SeriesGroup
    store: ScoreStore
    segments: Columns
    """The `slab`, `start` and `size` of each, in the store's order."""
    roles: Columns
    columns: range
    columns_at_once: int

    def rankings(self) -> Iterator[Ranking]:
        scores, weights = self.store.read(self.segments, slice(self.columns.start, self.columns.stop))
        sizes = self.segments["size"]
        roles = {name: values if len(values) == 1 else np.repeat(values, sizes) for name, values in self.roles.items()}
        for first in range(0, len(scores), self.columns_at_once):
            some = slice(first, first + self.columns_at_once)
            rows = {"score": scores[some]} | ({} if weights is None else {"weight": weights})
            yield self.group.rank(roles, np.array(self.columns[some], np.int16)[:, None], rows)

    def in_bins(self, bins: Bins) -> pl.DataFrame:
        return pl.concat(ranking.in_bins(bins) for ranking in self.rankings())

    def first_score(self) -> Self:
        segment = {name: values[:1] for name, values in self.segments.items()} | {"size": np.ones(1, np.intp)}
        roles = {name: values[:1] for name, values in self.roles.items()}
        return replace(self, segments=segment, roles=roles, columns=self.columns[:1])


def cut_portions(group: SeriesGroup, store: ScoreStore, *, whole_series: bool) -> Iterator[Portion]:
    """Without `whole_series`, a series may be spread over several rankings."""
    columns = group.classes.scored
    segments = group.members.join(store.segments, "cell").sort("view", "slab", "start")
    sizes = segments["size"].to_numpy()
    rows_before = sizes.cumsum() - sizes
    if whole_series:
        views = changes(segments["view"].to_numpy())
        firsts = views[changes(rows_before[views] * columns // SCORES_PER_RANKING)]
    else:
        firsts = changes(rows_before // SCORES_PER_BINNING)
    for first, length in zip(firsts, np.diff(firsts, append=len(sizes)), strict=True):
        some = segments.slice(first, length).sort("slab", "start")
        places, roles = as_columns(some["slab", "start", "size"]), group.roles_of(some)
        rows = int(places["size"].sum())
        per_read = max(1, SCORES_PER_READ // rows)
        at_once = max(1, (SCORES_PER_RANKING if whole_series else SCORES_PER_BINNING) // rows)
        if whole_series and group.is_pool:
            per_read = at_once = columns
        for column in range(0, columns, per_read):
            yield Portion(group, store, places, roles, range(columns)[column : column + per_read], at_once)
