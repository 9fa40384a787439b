"""Getting states for the whole input: from the cache where it has them, and by reading where it has not."""

from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from evalcore.aggregate import cache, jobs
from evalcore.aggregate.jobs import AggregateJob, Chunk, Entry, MergeJob, Total
from evalcore.aggregate.limits import CellLimit
from evalcore.aggregate.runner import ThreadRunner, worker_count
from evalcore.aggregate.state import Cells, Selection
from evalcore.aggregate.task import Task, Workspace
from evalcore.paths import AnyPath, remove_files
from evalcore.periods import microseconds
from evalcore.sources import pack_chunks
from evalcore.spec import Spec
from evalcore.timeframe import Timeframe


class EntrySelection(NamedTuple):
    """A `Selection` of a state that may not be loaded yet."""

    entry: Entry
    partitions: list[int] | None = None
    timeframe: Timeframe | None = None

    @property
    def periods(self) -> set[int]:
        """Those of its partitions, whatever the timeframe."""
        return {period for own in self.partitions or self.entry.periods for period in self.entry.periods[own]}

    @property
    def name(self) -> str:
        """The same in every run in which it stands for the same rows."""
        periods = sorted(self.periods)
        first, last, first_immature = map(microseconds, self.timeframe or Timeframe())
        cuts = bisect_left(periods, first), bisect(periods, last), bisect_left(periods, first_immature)
        return f"{self.entry.name} {self.partitions} {cuts}"


@dataclass
class _Term:
    """One term of the sum over all time: a state as it was read, or a total of several."""

    covers: list[str]
    level: int
    parts: list[EntrySelection]

    @property
    def cells(self) -> int:
        return sum(part.entry.cells for part in self.parts)

    @property
    def is_mergeable(self) -> bool:
        return self.parts[0].entry.is_mergeable


class Collector:
    def __init__(self, spec: Spec, task: Task, workspace: Workspace) -> None:
        self._spec, self._task, self._workspace = spec, task, workspace
        self._folder = workspace.cache / task.cache_key if workspace.cache and task.cache_key else None
        self._chunks: list[tuple[Chunk, dict[int, int]]] = []
        """Each with the run's number for those of its own partitions that count."""
        self._totals: list[Total] = []
        self._terms: list[_Term] = []
        self.files_read: set[int] = set()
        self.passes = 0
        # Without a stamp, a partition must not be taken for the same one in another run.
        self._fingerprints = [
            (self._folder and partition.file.stamp and partition.fingerprint) or cache.digest(cache.new_name(""))
            for partition in task.partitions
        ]
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._find_cached(self._folder)

    def aggregate(self) -> None:
        """Read the partitions that no state covers."""
        task, workspace = self._task, self._workspace
        covered = {number for _, numbers in self._chunks for number in numbers.values()}
        unread = [number for number in range(len(task.partitions)) if number not in covered]
        partitions = [task.partitions[number] for number in unread]
        self.files_read |= {id(partition.file) for partition in partitions}
        self.passes += bool(unread)
        chunks = pack_chunks(partitions, worker_count(self._spec), workspace.sizes.files_per_task)
        by, spans = self._spec.by, len(self._spec.period_lengths)
        work = [AggregateJob(chunk, task.aggregation, workspace.scratch, self._folder, by, spans) for chunk in chunks]
        numbers, limit = iter(unread), CellLimit(by, spans)
        for chunk in workspace.runner.map(jobs.aggregate_chunk, work):
            self._chunks.append((chunk, {own: next(numbers) for own in range(len(chunk.fingerprints))}))
            for selection in self._loaded(list(map(EntrySelection, chunk.entries))):
                limit.check(selection.state)
        self._chunks.sort(key=lambda chunk: min(chunk[1].values()))

    def merge(self, *, keeps_totals: bool) -> None:
        """Add up the states as a tree, so that the work that follows does not grow with their number.

        With `keeps_totals`, the sums take the place of those in the cache that are out of date.
        """
        leaves = [_Term([part.name], 0, [part]) for part in self._parts(self._workspace.timeframe)]
        uncovered = {leaf.covers[0] for leaf in leaves}
        for total in [total for total in self._totals if keeps_totals and not uncovered.issuperset(total.covers)]:
            self._remove(total)
        self._terms = []
        for total in sorted(self._totals, key=lambda total: -total.level):
            if uncovered.issuperset(total.covers):
                uncovered.difference_update(total.covers)
                self._terms.append(_as_term(total))
        self._terms += [leaf for leaf in leaves if leaf.covers[0] in uncovered]
        while groups := list(self._groups_to_merge()):
            totals = self._merge_groups(groups, self._folder if keeps_totals else None)
            self._totals += totals if keeps_totals else []
        while group := self._leftovers_to_merge():
            self._merge_groups([group], cache_folder=None)  # the next run would have other leftovers

    def over_all_time(self) -> list[Selection]:
        return self._loaded([part for term in self._terms for part in term.parts])

    def in_periods(self, periods: Collection[int], timeframe: Timeframe) -> Cells:
        """The cells of those of these periods that lie within the timeframe."""
        parts = [part for part in self._parts(timeframe) if not part.periods.isdisjoint(periods)]
        return Cells(self._loaded(parts)).where(pl.col("period").dt.epoch("us").is_in(list(periods)))

    def period_checksums(self) -> dict[int, int]:
        """For each period, a number that changes whenever its rows may have."""
        sources: defaultdict[int, set[int]] = defaultdict(set)
        for chunk, numbers in self._chunks:
            for entry in chunk.entries:
                for own in numbers.keys() & entry.periods.keys():
                    for period in entry.periods[own]:
                        sources[period].add(numbers[own])
        checksums = [int(fingerprint, 16) for fingerprint in self._fingerprints]
        return {period: sum(checksums[number] for number in numbers) for period, numbers in sources.items()}

    def forget_coarse(self, periods: Collection[int] | None) -> None:
        """Have the partitions of these periods, or else all, read again if the task now aggregates more finely."""
        before = self._held()
        for total in self._totals if periods is None else ():  # a merge bins scores that its states may still have
            self._remove(total)
        self._terms = []
        for chunk, numbers in self._chunks:
            if chunk.resolution != self._task.aggregation.resolution:
                for own in list(numbers):
                    held = {period for entry in chunk.entries for period in entry.periods.get(own, ())}
                    is_needed = periods is None or not held.isdisjoint(periods)
                    if is_needed or not self._folder:  # only the cache keeps partitions apart
                        del numbers[own]
        self._chunks = [(chunk, numbers) for chunk, numbers in self._chunks if numbers]
        assert self._held() < before, "another pass would be no finer"

    def forget_damaged(self, name: str) -> None:
        for described in self._in_use:
            if any(entry.name == name for entry in described.entries):
                self._remove(described)

    @property
    def cache_files(self) -> list[AnyPath]:
        return [file for described in self._in_use for file in self._files(described)]

    @property
    def _in_use(self) -> list[Chunk | Total]:
        return [*self._totals, *(chunk for chunk, _ in self._chunks)]

    def _held(self) -> int:
        return sum(term.level > 0 for term in self._terms) + sum(len(numbers) for _, numbers in self._chunks)

    def _find_cached(self, folder: AnyPath) -> None:
        unread = {fingerprint: number for number, fingerprint in enumerate(self._fingerprints)}
        for chunk in jobs.cached_chunks(folder):
            if numbers := {own: unread.pop(key) for own, key in enumerate(chunk.fingerprints) if key and key in unread}:
                if not self._chunks:
                    self._task.resume(chunk.resolution)
                self._chunks.append((chunk, numbers))
        self._totals = jobs.cached_totals(folder)

    def _parts(self, timeframe: Timeframe) -> Iterator[EntrySelection]:
        first, last, first_immature = map(microseconds, timeframe)
        for chunk, numbers in self._chunks:
            for entry in chunk.entries:
                wanted = [
                    own
                    for own in sorted(numbers.keys() & entry.periods.keys())
                    if not entry.periods[own] or any(first <= period <= last for period in entry.periods[own])
                ]
                part = EntrySelection(entry, None if len(wanted) == len(entry.periods) else wanted)
                if wanted:
                    is_whole = all(first <= period <= last and period < first_immature for period in part.periods)
                    yield part if is_whole else part._replace(timeframe=timeframe)

    def _groups_to_merge(self) -> Iterator[list[_Term]]:
        sizes = self._workspace.sizes
        is_nightly = bool(self._folder and self._spec.period_lengths)
        for level in sorted({term.level for term in self._terms}):
            group: list[_Term] = []
            cells = rows = 0
            for term in (term for term in self._terms if term.level == level and term.is_mergeable):
                group.append(term)
                cells += term.cells
                rows += sum(part.entry.rows for part in term.parts)
                # The rows of small cells are kept as they are, so merging them would only copy them.
                is_worthwhile = is_nightly or 2 * rows > cells * sizes.short_series_rows
                is_full = len(group) >= sizes.states_per_merge and is_worthwhile
                if is_full and not self._folder and not self._share_cells(group):
                    group, cells, rows, is_full = [], 0, 0, False
                if is_full or (len(group) > 1 and cells >= sizes.cells_per_merge):
                    yield group
                    group, cells, rows = [], 0, 0

    def _share_cells(self, terms: Sequence[_Term]) -> bool:
        """They do not if the files are in the order of the slices. Their sum would then be no smaller."""
        cells = Cells(self._loaded([part for term in terms for part in term.parts])).frame
        return 2 * cells.n_unique(["population", "arm", "slicing", "slice", "label"]) <= cells.height

    def _leftovers_to_merge(self) -> list[_Term]:
        """The tree leaves a few terms on each level. With very many slices, their cells would not fit in memory."""
        limit = self._workspace.sizes.cells_per_merge
        terms = sorted((term for term in self._terms if term.is_mergeable), key=lambda term: term.level)
        cells = list(accumulate(term.cells for term in terms))
        return terms[: max(2, bisect(cells, limit) + 1)] if len(terms) > 1 and cells[-1] > limit else []

    def _merge_groups(self, groups: list[list[_Term]], cache_folder: AnyPath | None) -> list[Total]:
        work = [
            MergeJob(
                self._loaded([part for term in group for part in term.parts]),
                [leaf for term in group for leaf in term.covers],
                group[-1].level + 1,
                self._task.aggregation,
                self._workspace.scratch,
                cache_folder,
            )
            for group in groups
        ]
        totals = list(self._workspace.runner.map(jobs.merge_chunks, work))
        merged = {id(term) for group in groups for term in group}
        self._terms = [*map(_as_term, totals), *(term for term in self._terms if id(term) not in merged)]
        return totals

    def _loaded(self, parts: Sequence[EntrySelection]) -> list[Selection]:
        def load(part: EntrySelection) -> Selection:
            entry = part.entry
            if not entry.state:
                assert self._folder
                entry.state = cache.load_state(self._folder / entry.name, self._workspace.scratch)
            return Selection(entry.state, part.partitions, part.timeframe)

        is_slow = any(not part.entry.state for part in parts)
        return list(ThreadRunner(worker_count(self._spec)).map(load, parts) if is_slow else map(load, parts))

    def _files(self, described: Chunk | Total) -> list[AnyPath]:
        names = [described.name, *(entry.name for entry in described.entries)]
        return [self._folder / name for name in names] if self._folder else []

    def _remove(self, described: Chunk | Total) -> None:
        self._totals = [total for total in self._totals if total is not described]
        self._chunks = [(chunk, numbers) for chunk, numbers in self._chunks if chunk is not described]
        remove_files(self._files(described))


def _as_term(total: Total) -> _Term:
    return _Term(total.covers, total.level, list(map(EntrySelection, total.entries)))
