"""Getting the whole input's tally: from the cache where it can be, and by reading where it must."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalcore.classification.bins import Bins
from evalcore.classification.cache import Entry, SaveJob, find_entries, open_entry, tally_chunk
from evalcore.classification.merge import Merged
from evalcore.classification.plan import Plan
from evalcore.classification.tally import Tally, TallyJob
from evalcore.runner import Runner, ThreadRunner
from evalcore.sources import Piece, Reading, pack_chunks


@dataclass
class Gatherer:
    pieces: Sequence[Piece]
    reading: Reading
    plan: Plan
    runner: Runner
    workers: int
    cache: Path | None
    """Where tallies are kept for later runs."""
    scratch: Path
    """Where tasks in other processes leave what is not to be kept."""
    files_read: set[int] = field(default_factory=set)
    entries_used: list[Path] = field(default_factory=list)
    passes: int = 0

    def remembered_bins(self, guesses: Sequence[Bins]) -> list[Bins]:
        """The bins that the last run ended up reading on, which this one will most likely need too."""
        entries = find_entries(self.cache, self.pieces) if self.cache else []
        if not entries:
            return list(guesses)
        pairs = zip(entries[0].bins, guesses, strict=True)
        return [guess if last.is_exact or guess.is_exact else last for last, guess in pairs]

    def gather(self, bins: Sequence[Bins]) -> Merged:
        merged = Merged(self.plan, bins)
        self.entries_used = []
        unread = self._add_cached(merged, self.cache) if self.cache else self.pieces
        self.entries_used += self._read(unread, bins, merged.add, self.cache)
        merged.finish()
        return merged

    def read_raw_scores(self, consume: Callable[[Tally], None]) -> None:
        self._read(self.pieces, [None] * len(self.plan.models), consume, None)

    def _read(
        self,
        pieces: Sequence[Piece],
        bins: Sequence[Bins | None],
        consume: Callable[[Tally], None],
        cache: Path | None,
    ) -> list[Path]:
        """Pass each tally of `pieces` to `consume`, from any thread, and return the entries added to `cache`."""
        self.count_pass(pieces)
        jobs = [
            TallyJob(chunk, self.reading, self.plan, bins, keeps_pieces_apart=cache is not None)
            for chunk in pack_chunks(pieces, self.workers)
        ]
        if self.runner.shares_memory and not cache:
            list(self.runner.map(lambda job: deque(map(consume, job.tallies()), maxlen=0), jobs))
            return []
        kept = []
        for path in self.runner.map(tally_chunk, [SaveJob(job, cache or self.scratch) for job in jobs]):
            for tally in open_entry(path).tallies():
                consume(tally)
            if cache:
                kept.append(path)
            else:
                path.unlink()
        return kept

    def count_pass(self, pieces: Sequence[Piece]) -> None:
        self.files_read |= {id(piece.file) for piece in pieces}
        self.passes += bool(pieces)

    def _add_cached(self, merged: Merged, folder: Path) -> list[Piece]:
        """Add what the cache holds on fine enough bins, and return the pieces that it does not."""
        unread = {
            piece.fingerprint if piece.file.stamp else number: piece
            for number, piece in enumerate(self.pieces)
        }
        entries = [
            entry
            for entry in find_entries(folder, self.pieces)
            if all(map(Bins.covers, entry.bins, merged.bins))
        ]
        threads = ThreadRunner(self.workers)
        chosen: list[tuple[Entry, list[int]]] = []
        for entry, is_whole in zip(entries, threads.map(Entry.is_whole, entries), strict=True):
            held = [
                number
                for number, key in enumerate(entry.fingerprints)
                if is_whole and unread.pop(key or "", None)
            ]
            if held:
                chosen.append((entry, held))
        list(threads.map(lambda choice: self._add_entry(merged, *choice), chosen))
        return list(unread.values())

    def _add_entry(self, merged: Merged, entry: Entry, pieces: list[int]) -> None:
        self.entries_used.append(entry.path)
        for tally in entry.tallies():
            merged.add(tally, pieces)
