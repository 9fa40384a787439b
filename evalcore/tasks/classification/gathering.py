"""Getting the whole input's tally: from the cache where it can be, and by reading where it must."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from evalcore.runner import Runner, ThreadRunner
from evalcore.sources import Piece, Reading, pack_chunks
from evalcore.tasks.classification import cache
from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.cache import MergeJob, SaveJob, Share
from evalcore.tasks.classification.jobs import TallyJob
from evalcore.tasks.classification.merge import Merged
from evalcore.tasks.classification.plan import Plan
from evalcore.tasks.classification.tally import Tally

FAN_IN = 8
"""How many entries are worth a sum of their own."""
TOTAL = "total.sum"


@dataclass
class Gatherer:
    pieces: Sequence[Piece]
    reading: Reading
    plan: Plan
    runner: Runner
    workers: int
    kept: Path | None
    """Where tallies are kept for later runs."""
    scratch: Path
    """Where tasks in other processes leave what is not to be kept."""
    merges_in_tasks: bool
    files_read: set[int] = field(default_factory=set)
    entries_used: list[Path] = field(default_factory=list)
    passes: int = 0

    def remembered_bins(self) -> list[Bins] | None:
        """The bins that the last run read on, if there was one and it did. This one will most likely need them too."""
        entries = cache.find_entries(self.kept, set(self._by_fingerprint)) if self.kept else []
        return entries[0].bins if entries else None

    def gather(self, bins: Sequence[Bins] | None, *, keeps_runs: bool) -> Merged:
        """Without `bins`, the scores are kept raw."""
        merged = Merged(self.plan, bins, keeps_runs=keeps_runs)
        job = TallyJob((), self.reading, self.plan, None if keeps_runs else bins, bool(self.kept), joins_all=keeps_runs)
        if self.runner.shares_memory and not self.kept:
            self._read_directly(job, merged.add)
        else:
            cached, unread = self._take_cached(bins)
            fresh: Iterable[Share] = map(Share, self._read_to_disk(job, unread))
            if self.merges_in_tasks and bins and not keeps_runs:
                cached, fresh = self._reduced([*cached, *fresh], bins), []
            list(ThreadRunner(self.workers).map(lambda share: share.add_to(merged), cached))
            for share in fresh:
                share.add_to(merged)
                if not self.kept:
                    share.path.unlink()
            self._keep_total(merged)
        return merged

    def start_pass(self, pieces: Sequence[Piece]) -> list[list[Piece]]:
        """Count `pieces` as read, and return them in chunks."""
        self.files_read |= {id(piece.file) for piece in pieces}
        self.passes += bool(pieces)
        return pack_chunks(pieces, self.workers)

    @cached_property
    def _by_fingerprint(self) -> dict[str, Piece]:
        return {piece.fingerprint: piece for piece in self.pieces if piece.file.stamp}

    def _read_directly(self, job: TallyJob, consume: Callable[[Tally], None]) -> None:
        def read(chunk: list[Piece]) -> None:
            for tally in replace(job, pieces=chunk).tallies():
                consume(tally)

        list(self.runner.map(read, self.start_pass(self.pieces)))

    def _read_to_disk(self, job: TallyJob, pieces: Sequence[Piece]) -> Iterator[Path]:
        jobs = [SaveJob(replace(job, pieces=chunk), self.kept or self.scratch) for chunk in self.start_pass(pieces)]
        for path in self.runner.map(cache.tally_chunk, jobs):
            self.entries_used += [path] if self.kept else []
            yield path

    def _take_cached(self, bins: Sequence[Bins] | None) -> tuple[list[Share], Sequence[Piece]]:
        """What the cache holds on fine enough bins, and the pieces that it does not."""
        if not self.kept:
            return [], self.pieces
        unread, shares = dict(self._by_fingerprint), []
        total = cache.open_entry(self.kept / TOTAL)
        summed = set(total.fingerprints if total else ())
        if total and summed <= unread.keys() and total.serves(bins):
            shares.append(Share(total.path))
        else:
            summed = set()
        self.entries_used = [self.kept / TOTAL]
        for entry in cache.find_entries(self.kept, set(unread)):
            held = {key: number for number, key in enumerate(entry.fingerprints) if key in unread}
            needed = [number for key, number in held.items() if key not in summed]
            if held and (not needed or entry.serves(bins)):
                self.entries_used.append(entry.path)
                shares += [Share(entry.path, needed)] if needed else []
                for key in held:
                    del unread[str(key)]
        left = (piece for key, piece in unread.items() if key not in summed)
        return shares, [*left, *(piece for piece in self.pieces if not piece.file.stamp)]

    def _reduced(self, shares: list[Share], bins: Sequence[Bins]) -> list[Share]:
        """Merge as a tree, so that this process's share of the work does not grow with the input."""
        while len(shares) > FAN_IN:
            groups = (shares[first : first + FAN_IN] for first in range(0, len(shares), FAN_IN))
            jobs = [MergeJob(group, self.plan, bins, self.scratch) for group in groups]
            shares = list(self.runner.map(cache.merge_tallies, jobs))
        return shares

    def _keep_total(self, merged: Merged) -> None:
        """Keep the sum too, so that a log that only grows costs two entries a night however long it is.

        Raw or by period, the sum would be as large as its parts.
        """
        is_smaller = merged.bins and "period" not in self.plan.columns
        if not (self.kept and self.passes and is_smaller and len(self.entries_used) > FAN_IN):
            return
        if all(piece.file.stamp and not piece.file.has_changed() for piece in self.pieces):
            cache.write_entry(self.kept / TOTAL, [merged.as_tally()], merged.bins, lambda: list(self._by_fingerprint))
