"""From one model's merged scores to one-vs-rest tallies of whole series, a part at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby

import polars as pl

from evalcore.runner import ThreadRunner, worker_count
from evalcore.spill import ROWS_PER_PART, Pile
from evalcore.tasks.classification.arrays import as_columns
from evalcore.tasks.classification.bin_pile import BinPile, merge_bins
from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.portions import Portion, cut_portions
from evalcore.tasks.classification.raw_scores import ScoreStore
from evalcore.tasks.classification.running_totals import from_the_top, with_running_totals
from evalcore.tasks.classification.series import SeriesGroup
from evalcore.tasks.classification.summaries import STEPS_PER_QUERY, Scored, Summariser
from evalcore.tasks.classification.views import Views


@dataclass(frozen=True)
class Scorer:
    summariser: Summariser
    views: Views
    scores: BinPile | ScoreStore
    sorts_up_to: int
    """A series of up to this many scores is ranked exactly. Longer ones are binned."""

    def score_in_bins(self, bins: Bins) -> Scored:
        """The longer series. Later stages wait while an earlier one has doubts, since the bins will change."""
        scored = Scored(bins)
        groups = [longer for _, longer in self._groups(bins) if longer.members.height]
        for _, stage in groupby(groups, lambda group: (group.is_pool, group.is_sliced)):
            for group in () if scored.doubts else stage:
                for tally in _pooled(scored, group) or self._binned_tallies(group, bins):
                    self.summariser.add_bins(scored, group, tally)
        return scored

    def score_exactly(self, scored: Scored) -> None:
        """Add the shorter series."""
        for group, _ in self._groups(scored.bins):
            if group.members.is_empty():
                continue
            assert isinstance(self.scores, ScoreStore)
            portions = list(cut_portions(group, self.scores, whole_series=True))
            steps: list[pl.DataFrame] = []
            tenths: list[pl.DataFrame] = []
            rankings = []
            for number, (more_steps, more_tenths) in enumerate(self._threads.map(self._in_steps, portions), 1):
                steps.append(more_steps)
                tenths += more_tenths
                if sum(map(len, steps)) > STEPS_PER_QUERY or number == len(portions):
                    rankings.append(self.summariser.summarise_steps(scored, group, pl.concat(steps, rechunk=True)))
                    steps = []
            self.summariser.add_exact(scored, group, pl.concat(rankings), tenths)
            if group.has_tallies:
                deferred = _deferred_tallies(portions, scored.bins, self._threads)
                scored.tallies += ((group, part) for part in deferred)

    def _groups(self, bins: Bins) -> Iterator[tuple[SeriesGroup, SeriesGroup]]:
        """Each group's series that are ranked exactly, and those that are binned."""
        for group in self.views.groups:
            # Paired tests look up their placements in the bins, which only doubts about these series make fine enough.
            needs_bins = self.summariser.spec.is_paired and group.periods is None and not bins.is_exact
            yield group.split_at(0 if needs_bins else self.sorts_up_to)

    @cached_property
    def _threads(self) -> ThreadRunner:
        return ThreadRunner(worker_count(self.summariser.spec))

    def _in_steps(self, portion: Portion) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        steps, tenths = [], []
        for ranking in portion.rankings():
            steps.append(ranking.in_steps(self.summariser.cuts, portion.group.longest_whole_curve))
            tenths += [ranking.in_tenths()] if self.summariser.extent.are_probabilities else []
        return with_running_totals(pl.concat(steps)), tenths

    def _binned_tallies(self, group: SeriesGroup, bins: Bins) -> Iterator[pl.DataFrame]:
        if isinstance(store := self.scores, ScoreStore):
            portions = cut_portions(group, store, whole_series=False)
            return _merged(self._threads.map(lambda portion: portion.in_bins(bins), portions))

        def in_bins(part: pl.DataFrame) -> pl.DataFrame:
            ranking = group.rank_rows(as_columns(part.drop("^(sub_)?bin$").rename({"score_min": "score"})))
            return ranking.in_bins(bins) if ranking else pl.DataFrame()

        parts = store.parts()
        if group.periods and group.periods > 1:  # each row will be repeated for each window that it is in
            parts = (piece for part in parts for piece in part.iter_slices(max(1, ROWS_PER_PART // group.periods)))
        tallies = (tally for tally in self._threads.map(in_bins, parts) if tally.height)
        return tallies if self.views.are_as_read(group) else _merged(tallies)


def _pooled(scored: Scored, pool: SeriesGroup) -> Iterator[pl.DataFrame] | None:
    """The pools' tallies as the sums of their classes', if those are all at hand."""
    parts = [
        group.numbered(part).drop("class", "balanced_weight").rename({"view": "series"})
        for group, part in scored.tallies
        if pool.is_pool and group.members.equals(pool.members)
    ]
    return _merged(part.collect() for part in parts) if parts else None


def _merged(tallies: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Whole series, from tallies that each hold some of their rows."""
    pile = Pile(lambda rows: merge_bins(rows, "series"), lambda rows: rows["series"])
    for tally in tallies:
        pile.add(tally)
    return map(from_the_top, pile.parts())


def _deferred_tallies(portions: list[Portion], bins: Bins, threads: ThreadRunner) -> Iterator[pl.LazyFrame]:
    """The `tallies` of exactly ranked series. No metric needs them, so they are made only when they are read."""

    # Polars calls this from its own threads. It runs no Polars query, since waiting for those threads could hang.
    def tally(some: list[Portion]) -> pl.DataFrame:
        return pl.concat(threads.map(lambda portion: portion.in_bins(bins), some))

    schema = portions[0].first_score().in_bins(bins).schema
    for first in range(0, len(portions), at_once := 2 * threads.workers):
        yield pl.defer(partial(tally, portions[first : first + at_once]), schema=schema)
