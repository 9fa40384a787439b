"""One pass over a chunk of the input, which reduces its rows to tallies."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from evalcore.errors import EvalcoreError
from evalcore.sources import Piece, Reading
from evalcore.sources.source import bundle_tiny_files
from evalcore.tasks.classification.batch import Batch
from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.plan import Plan
from evalcore.tasks.classification.rows import Rows, usable_rows
from evalcore.tasks.classification.tally import Tally

BLOCKS_PER_BUNDLE = 16


@dataclass(frozen=True)
class TallyJob:
    pieces: Sequence[Piece]
    reading: Reading
    plan: Plan
    bins: Sequence[Bins] | None
    """For each model. None asks for the raw scores."""
    keeps_pieces_apart: bool = False
    joins_all: bool = False
    """Whether raw scores come in as few slabs as can be, and not in those that are quickest to make."""

    def tallies(self) -> Iterator[Tally]:
        """Use up each one's scores before asking for the next."""
        batch = Batch(self.plan, self.bins, self.joins_all)
        for number, rows in self._numbered_rows():
            if not batch.takes(rows.frame):
                yield batch.finish()
                batch = Batch(self.plan, self.bins, self.joins_all)
            batch.add(rows, number)
        yield batch.finish()

    def _numbered_rows(self) -> Iterator[tuple[int, Rows]]:
        if self.keeps_pieces_apart:
            yield from ((number, rows) for number, piece in enumerate(self.pieces) for rows in self._rows(piece))
            return
        for bundle, pieces in bundle_tiny_files(self.pieces):
            together = []
            # One by one, files may differ in their types, and an error names the right one.
            with suppress(EvalcoreError):
                together = list(islice(self._rows(bundle), BLOCKS_PER_BUNDLE)) if bundle else []
            is_whole = 0 < len(together) < BLOCKS_PER_BUNDLE
            yield from ((0, rows) for rows in (together if is_whole else chain.from_iterable(map(self._rows, pieces))))

    def _rows(self, piece: Piece) -> Iterator[Rows]:
        return usable_rows(self.reading.blocks(piece, self.plan.columns), self.plan, piece.file)
