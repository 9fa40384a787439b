"""Getting the whole input's tally: from the cache where it can be, and by reading where it must."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalcore.classification.bins import Bins
from evalcore.classification.cache import Entry, SaveJob, find_entries, open_entry, tally_chunk
from evalcore.classification.merge import Merged
from evalcore.classification.plan import Plan
from evalcore.classification.tally import TallyJob
from evalcore.runner import Runner, ThreadRunner
from evalcore.sources import Piece, Reading, pack_chunks


@dataclass
class Gatherer:
    pieces: Sequence[Piece]
    reading: Reading
    plan: Plan
    runner: Runner
    workers: int
    folder: Path | None
    """Where tallies are kept. Without one they go straight from the reader into the sum."""
    files_read: set[int] = field(default_factory=set)
    entries_used: list[Path] = field(default_factory=list)
    passes: int = 0

    def remembered_bins(self, guesses: Sequence[Bins]) -> list[Bins]:
        """The bins that the last run ended up reading on, which this one will most likely need too."""
        entries = find_entries(self.folder, self.pieces) if self.folder else []
        if not entries:
            return list(guesses)
        pairs = zip(entries[0].bins, guesses, strict=True)
        return [guess if last.is_exact or guess.is_exact else last for last, guess in pairs]

    def gather(self, bins: Sequence[Bins]) -> Merged:
        merged = Merged(self.plan, bins)
        self.entries_used = []
        unread = self._add_cached(merged, self.folder) if self.folder else self.pieces
        self.count_pass(unread)
        jobs = [
            TallyJob(chunk, self.reading, self.plan, bins, keeps_pieces_apart=self.folder is not None)
            for chunk in pack_chunks(unread, self.workers)
        ]
        if self.folder:
            for path in self.runner.map(tally_chunk, [SaveJob(job, self.folder) for job in jobs]):
                self._add_entry(merged, open_entry(path), None)
        else:

            def add(job: TallyJob) -> None:
                for tally in job.tallies():
                    merged.add(tally)

            list(self.runner.map(add, jobs))
        merged.finish()
        return merged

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

    def _add_entry(self, merged: Merged, entry: Entry, pieces: list[int] | None) -> None:
        self.entries_used.append(entry.path)
        for tally in entry.tallies():
            merged.add(tally, pieces)
