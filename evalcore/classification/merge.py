"""Adding tallies up. Chunks, cached files and a cluster's results all meet here."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from evalcore.classification.bin_pile import BinPile
from evalcore.classification.bins import Bins
from evalcore.classification.outcomes import OUTCOME_SUMS
from evalcore.classification.plan import Plan
from evalcore.classification.tally import CELL_KEYS, MOST_CLASSES, Tally
from evalcore.slices import MOST_SLICES, refuse_too_many
from evalcore.spill import Pile


def with_running_totals(tally: pl.DataFrame) -> pl.DataFrame:
    """What the SQL macro `running_totals` gives, in a third of the time that DuckDB's window takes."""
    positive, negative = (
        ("positive_weight", "negative_weight") if "positive_weight" in tally else ("positives", "negatives")
    )
    ranked = tally.sort("series", "score_min", descending=[False, True])
    running = ranked.with_columns(
        tp=pl.col(positive).cast(pl.Float64).cum_sum().over("series"),
        fp=pl.col(negative).cast(pl.Float64).cum_sum().over("series"),
    )
    lengths = ranked["series"].rle().struct.field("len").cast(pl.Int64).to_numpy()
    last = np.repeat(lengths.cumsum() - 1, lengths)
    return running.with_columns(
        all_positive=running["tp"].gather(last),
        all_negative=running["fp"].gather(last),
        bins=np.repeat(lengths, lengths),
    )


def with_bins(rows: pl.DataFrame, bins: Bins) -> pl.DataFrame:
    return rows.drop("bin", "sub_bin", strict=False).with_columns(**bins.keys(rows["score_min"].to_numpy()))


@dataclass
class Extent:
    """What all of a model's scores have in common."""

    are_probabilities: bool = True
    are_float32: bool = True

    def include(self, rows: pl.DataFrame) -> None:
        self.are_probabilities &= bool((rows["score_min"] >= 0).all() and (rows["score_max"] <= 1).all())
        self.are_float32 &= rows["score_min"].dtype == pl.Float32


class Merged:
    """The sum of any number of tallies. Threads may add to it at the same time."""

    def __init__(self, plan: Plan, bins: Sequence[Bins]) -> None:
        self.plan, self.bins = plan, bins
        self.cells = pl.DataFrame()
        self.scores = [BinPile(self._series_of) for _ in plan.models]
        self.extents = [Extent() for _ in plan.models]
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
        numbers = self.number(tally.cells.with_columns(is_wanted=is_wanted))
        self._outcomes.add(renumbered(tally.outcomes, numbers))
        for model, rows in tally.scores:
            rows = with_bins(renumbered(rows, numbers), self.bins[model])
            if rows.height:
                self.scores[model].add(rows)
                with self._lock:
                    self.extents[model].include(rows)

    def as_tally(self) -> Tally:
        """The sum so far, as the tally of one piece."""
        piece = pl.lit(0, pl.UInt32).alias("piece")
        left_out = pl.concat(self._left_out).group_by("reason", "period").agg(pl.col("rows").sum())
        scores = ((model, part) for model, pile in enumerate(self.scores) for part in pile.parts())
        outcomes = pl.concat(self._outcomes.parts()) if self.cells.height else pl.DataFrame()
        cells = self.cells.with_columns(piece) if self.cells.height else pl.DataFrame()
        return Tally(cells, outcomes, left_out.select(piece, pl.all()), scores)

    def finish(self) -> None:
        """Add the cells of the whole input, as the sum of the first slicing's."""
        if not self.plan.slicings or self.cells.is_empty():
            self.overall, self.scores = self.scores, []
            return
        numbers = self.in_whole_input()
        self._outcomes.add(renumbered(pl.concat(self._outcomes.parts()), numbers))
        self.overall = [BinPile(self._series_of) for _ in self.plan.models]
        for sliced, overall in zip(self.scores, self.overall, strict=True):
            for part in sliced.loose_parts():
                overall.add(renumbered(part, numbers))

    def in_whole_input(self) -> pl.Series:
        """For each cell of the first slicing, the cell of the whole input that it is part of."""
        return self.number(
            self.cells.with_columns(
                is_wanted=pl.col("slicing") == 1,
                slicing=pl.lit(0, pl.UInt32),
                slice=pl.lit(None, pl.String),
                slice_parts=pl.lit([], pl.List(pl.String)),
            )
        )

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        return pl.concat(self._outcomes.parts())

    @cached_property
    def left_out(self) -> pl.DataFrame:
        counts = pl.concat(self._left_out).group_by("period", "reason").agg(pl.col("rows").sum())
        return counts.sort("period", "reason")

    def _series_of(self, rows: pl.DataFrame) -> pl.Series:
        slices = self.cells.select("slicing", "slice").hash_rows()
        return slices.gather(rows["cell"]) ^ rows["column"].cast(pl.UInt64)

    def number(self, cells: pl.DataFrame) -> pl.Series:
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


def renumbered(rows: pl.DataFrame, numbers: pl.Series) -> pl.DataFrame:
    rows = rows.with_columns(cell=numbers.gather(rows["cell"]))
    return rows.drop_nulls("cell") if numbers.has_nulls() else rows
