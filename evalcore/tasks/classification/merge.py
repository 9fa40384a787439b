"""Adding tallies up. Chunks, cached files and a cluster's results all meet here."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from evalcore.slices import MOST_SLICES, refuse_too_many
from evalcore.spill import Pile
from evalcore.tasks.classification.arrays import Floats
from evalcore.tasks.classification.bin_pile import BinPile
from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.cell_tally import sort_cells, tally_cells
from evalcore.tasks.classification.outcomes import OUTCOME_SUMS
from evalcore.tasks.classification.plan import Plan
from evalcore.tasks.classification.raw_scores import RawScores, ScoreStore
from evalcore.tasks.classification.sorted_runs import SortedRuns
from evalcore.tasks.classification.tally import CELL_KEYS, MOST_CLASSES, Tally


@dataclass
class Extent:
    """What all of a model's scores have in common."""

    are_probabilities: bool = True
    are_float32: bool = True
    lowest: float = np.inf

    def include(self, lows: Floats, highs: Floats) -> None:
        lowest = float(lows.min())
        self.lowest = min(self.lowest, lowest)
        if not (lowest >= 0 and highs.max() <= 1):
            self.are_probabilities = False
        if lows.dtype != np.float32:
            self.are_float32 = False


class Merged:
    """The sum of any number of tallies, on `bins` or else raw. Threads may add to it at the same time."""

    def __init__(self, plan: Plan, bins: Sequence[Bins] | None, *, keeps_runs: bool = False) -> None:
        self.plan, self.bins = plan, bins
        self.cells = pl.DataFrame()
        self.scores = [BinPile(self._family_of) if bins else ScoreStore() for _ in plan.models]
        self.runs = [SortedRuns() for _ in plan.models if keeps_runs]
        """For an external sort. Only raw scores get here."""
        self.extents = [Extent(are_probabilities=model.scale != "raw") for model in plan.models]
        self._outcomes = Pile(
            lambda rows: rows.group_by("model", "cell", "predicted").agg(pl.col(OUTCOME_SUMS).sum()),
            lambda rows: rows["cell"],
        )
        self._left_out: list[pl.DataFrame] = []
        self._lock = threading.Lock()

    def add(self, tally: Tally, pieces: Collection[int] | None = None) -> None:
        """Add a tally, or only what it holds of `pieces`."""
        is_wanted = pl.lit(True) if pieces is None else pl.col("piece").is_in(list(pieces))
        self._left_out.append(tally.left_out.filter(is_wanted))
        if tally.cells.is_empty():
            return
        numbers = self._number(tally.cells.with_columns(is_wanted=is_wanted))
        self._outcomes.add(_renumbered(tally.outcomes, numbers))
        for model, rows in tally.scores:
            if isinstance(rows, RawScores):
                for raw in rows.renumbered(numbers.gather(rows.cells)):
                    self._add_raw(model, raw)
            else:
                self._add_binned(model, _renumbered(rows, numbers))

    def _add_raw(self, model: int, raw: RawScores) -> None:
        if isinstance(store := self.scores[model], ScoreStore):
            self.extents[model].include(raw.scores, raw.scores)
            store.add(raw)
        for ordered in sort_cells(raw) if self.bins or self.runs else ():
            if self.runs:
                self.runs[model].add(ordered)
            for rows in tally_cells([ordered], self.bins[model]) if self.bins else ():
                self._add_binned(model, rows)

    def _add_binned(self, model: int, rows: pl.DataFrame) -> None:
        pile = self.scores[model]
        assert self.bins and isinstance(pile, BinPile)
        if rows.height:
            lows = rows["score_min"].to_numpy()
            self.extents[model].include(lows, rows["score_max"].to_numpy())
            pile.add(rows.drop("bin", "sub_bin", strict=False).hstack(pl.DataFrame(self.bins[model].keys(lows))))

    def as_tally(self) -> Tally:
        """The sum so far on its bins, as the tally of one piece."""
        piece = pl.lit(0, pl.UInt32).alias("piece")
        left_out = pl.concat(self._left_out).group_by("reason", "period").agg(pl.col("rows").sum())
        piles = [pile for pile in self.scores if isinstance(pile, BinPile)]
        scores = ((model, part) for model, pile in enumerate(piles) for part in pile.parts())
        outcomes = pl.concat(self._outcomes.parts()) if self.cells.height else pl.DataFrame()
        cells = self.cells.with_columns(piece) if self.cells.height else pl.DataFrame()
        return Tally(cells, outcomes, left_out.select(piece, pl.all()), scores)

    @cached_property
    def rows(self) -> int:
        is_counted_once = pl.lit(self.cells["slicing"]).gather("cell") <= 1
        return int(self.outcomes.filter(is_counted_once, model=0)["count"].sum())

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        return pl.concat(self._outcomes.parts())

    @cached_property
    def left_out(self) -> pl.DataFrame:
        counts = pl.concat(self._left_out).group_by("period", "reason").agg(pl.col("rows").sum())
        return counts.sort("period", "reason")

    def _family_of(self, rows: pl.DataFrame) -> pl.Series:
        """The labels of one score column, slice and period must be ranked together."""
        slices = self.cells.select("slicing", "slice", "period").hash_rows()
        return slices.gather(rows["cell"]) ^ rows["column"].cast(pl.UInt64)

    def _number(self, cells: pl.DataFrame) -> pl.Series:
        """The position of each wanted cell in `self.cells`, to which new ones are added."""
        with self._lock:
            wanted = cells.filter("is_wanted").select(*CELL_KEYS, "slice_parts")
            known = pl.concat([self.cells, wanted]) if self.cells.width else wanted
            self.cells = known.unique(CELL_KEYS, keep="first", maintain_order=True)
            self._check_limits()
            positions = self.cells.select(CELL_KEYS).with_row_index("cell")
        numbered = cells.join(positions, CELL_KEYS, "left", nulls_equal=True, maintain_order="left")
        return numbered.select(pl.when("is_wanted").then("cell")).to_series()

    def _check_limits(self) -> None:
        if self.cells.height <= min(MOST_CLASSES, MOST_SLICES):
            return
        refuse_too_many(self.cells["label"], self.plan.columns["label"].name, "classes", MOST_CLASSES)
        for slicing, names in enumerate(self.plan.slicings, 1):
            by = ",".join(self.plan.columns[name].name for name in names)
            refuse_too_many(self.cells.filter(slicing=slicing)["slice"], by, "slices", MOST_SLICES)


def _renumbered(rows: pl.DataFrame, numbers: pl.Series) -> pl.DataFrame:
    rows = rows.with_columns(cell=numbers.gather(rows["cell"]))
    return rows.drop_nulls("cell") if numbers.has_nulls() else rows
