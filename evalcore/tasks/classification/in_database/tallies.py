"""Fetching a database's tallies for one entry of `by`, and making of them the states that its rows would give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, even_slices, take
from evalcore.aggregate.cells import find_cells
from evalcore.aggregate.notes import period_sizes
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled, gather
from evalcore.aggregate.state import SUMS, State
from evalcore.errors import BadValue, EvalcoreError
from evalcore.metrics.resampling import BUCKETS
from evalcore.sources import Batch, DataFile, Kind
from evalcore.sources.columns import conform
from evalcore.sources.databases.table import DatabaseTable
from evalcore.sources.times import period_starts
from evalcore.tasks.classification.aggregating.bins import Bins, rounded_up
from evalcore.tasks.classification.aggregating.confusion import (
    CellCounter,
    Predictions,
    by_bucket,
    logged_predictions,
    scored_labels,
)
from evalcore.tasks.classification.aggregating.histograms import bins_to_keep, stored_histograms
from evalcore.tasks.classification.aggregating.ranges import score_ranges
from evalcore.tasks.classification.aggregating.states import NO_NOTES, StateMaker, stored_frames
from evalcore.tasks.classification.aggregating.stored_scores import Kind as StoredKind
from evalcore.tasks.classification.in_database.queries import Queries
from evalcore.tasks.classification.reading.plan import ModelPlan
from evalcore.tasks.classification.reading.rows import LeftOut, usable_rows
from evalcore.tasks.classification.scoring.from_histograms import FEW_BINS

MAX_GROUPS = 1_000_000
MAX_SHORT_CELLS = 20_000
"""The query for their rows lists them."""
CELLS_PER_BATCH = 32
LISTS = pl.selectors.starts_with("list_")


class NeedsRows(Exception):
    """Tallies will not do. Its argument says why, for `runs`."""


class Tallies:
    """Making one runs its queries, and may raise `NeedsRows`."""

    def __init__(self, file: DataFile, maker: StateMaker, scratch: Scratch) -> None:
        self._file, self._maker, self._plan, self._scratch = file, maker, maker.plan, scratch
        self._table: DatabaseTable = file.frame
        [(self._slicing, self._slice_columns)] = maker.slicings
        self._queries = Queries(self._table, self._plan, self._slice_columns)
        self._parts: defaultdict[tuple[StoredKind, int, int], list[Shuffled]] = defaultdict(list)
        """By kind, model and score column."""
        self._only_tally: list[StoredFrame] = []
        self._chance = np.random.RandomState(0)

        groups = self._fetch_predictions()
        short = self._short_cells(groups)
        is_tallied = pl.col("usable") & ~pl.col("cell_name").is_in(short)
        self.other_rows = None if groups.select(is_tallied.all()).item() else self._queries.other_rows(short)
        """The rows that no tally holds, which are to be fetched as they are."""
        self._groups, self.left_out = self._checked(groups.filter(is_tallied))
        rows_tallied = self._groups["count"].sum() + self.left_out.total()
        if rows_tallied <= groups["count"].sum() / 2:
            raise NeedsRows("most rows are invalid, or in slices or periods that are short enough to be ranked exactly")
        self._cells, self._cell_of_group = self._find_cells(self._groups)
        raw_keys = (pl.col(f"raw_{name}").alias(name) for name in self._queries.keys)
        self._cell_of_keys = self._groups.select(*raw_keys, cell=self._cell_of_group).unique()
        self._sizes = np.zeros(self._cells.height, np.int64)
        for number, model in self._plan.scoring_models:
            for column in range(len(model.scores)):
                self._fetch_tally(number, model, column)
        if maker.at_least.has_buckets and self._plan.scoring_models:
            self._fetch_buckets()

    def states(self) -> Iterator[State]:
        for some in even_slices(self._sizes + 1, self._maker.sizes.rows_per_state):
            yield self._state(some)

    def _fetch_predictions(self) -> pl.DataFrame:
        """If there is only one score column, the same scan tallies it."""
        bits = self._maker.at_least.bits
        columns = [(name, Bins.of(model, bits)) for model in self._plan.models for name in model.scores]
        query, parts = self._queries.predictions(MAX_GROUPS + 1, columns[0] if len(columns) == 1 else None), []
        for batch in self._table.fetch(query, CELLS_PER_BATCH if len(columns) == 1 else MAX_GROUPS):
            batch = batch.with_columns(pl.col("usable", "^is_.*$").cast(pl.Boolean))
            parts.append(batch.drop(LISTS))
            if len(columns) == 1:
                self._only_tally.append(
                    self._scratch.put_frame(batch.filter("usable").select(*self._queries.keys, LISTS))
                )
        if not parts:
            raise NeedsRows("there are no rows")
        if sum(map(len, parts)) > MAX_GROUPS:
            raise NeedsRows(
                f"the rows have more than {MAX_GROUPS:,} combinations of slice, period, label and prediction"
            )
        groups = pl.concat(parts).rename({"group_rows": "count"}).rename(lambda name: name.removeprefix("group_"))
        return groups.with_columns(pl.col("count", "^choice_.*$").cast(pl.Int64)).sort(
            ~pl.selectors.float() | pl.selectors.by_name(self._queries.keys)
        )

    def _checked(self, groups: pl.DataFrame) -> tuple[pl.DataFrame, LeftOut]:
        """The groups whose keys pass the checks that rows must, and the rows that were left out."""
        plan = self._plan
        columns = {name: column for name, column in plan.columns.items() if name in groups and name != "weight"}
        keyed = replace(plan, columns=columns, models=(), skips_invalid=False)
        frame = groups.with_columns(groups[name].alias(f"raw_{name}") for name in self._queries.keys)
        try:
            frame = frame.with_columns(
                conform(frame[name], Kind.KEY, decimal_comma=False) for name in columns if name != "period"
            )
            [(checked, left_out, _)] = usable_rows([Batch(frame, 0, str)], keyed, self._file)
            for end in ("min_time", "max_time") if "min_time" in checked else ():
                if not period_starts(checked[end], plan.period, plan.timezone).equals(checked["period"]):
                    raise NeedsRows("the database puts some times in other periods than evalcore does")
        except BadValue, EvalcoreError:
            raise NeedsRows("some rows have an invalid value") from None
        return checked, left_out

    def _find_cells(self, groups: pl.DataFrame) -> tuple[pl.DataFrame, Array]:
        if groups.is_empty():
            raise NeedsRows("no row is usable")
        return find_cells(groups, 0, self._slicing, self._slice_columns, self._plan.column_names)

    def _short_cells(self, groups: pl.DataFrame) -> list[str]:
        """The names of the cells whose results are to be exact."""
        usable, _ = self._checked(groups.filter("usable"))
        cells, cell_of_group = self._find_cells(usable)
        if not self._plan.scoring_models:
            return []
        is_short = self._maker.are_short(cells) & cells["label"].is_not_null().to_numpy()
        is_short |= self._maker.are_of_small_input(cells)
        names = usable["cell_name"].filter(is_short.take(cell_of_group)).unique().sort()
        if len(names) > MAX_SHORT_CELLS:
            raise NeedsRows(f"more than {MAX_SHORT_CELLS:,} slices and periods are short enough to be ranked exactly")
        return names.to_list()

    def _fetch(self, query: str) -> Iterator[Columns]:
        return self._unpacked(self._table.fetch(query, CELLS_PER_BATCH))

    def _unpacked(self, batches: Iterable[pl.DataFrame]) -> Iterator[Columns]:
        """A row for each element of the lists, with its `cell`."""
        for batch in batches:
            lists = batch.join(self._cell_of_keys, self._queries.keys, nulls_equal=True).select("cell", LISTS)
            rows = lists.explode(LISTS, empty_as_null=False).rename(lambda name: name.removeprefix("list_"))
            rows = rows.rename({"row_count": "count"})
            if rows.height:
                typed = rows.cast({name: pl.Int32 for name in ("cell", "bin", "bucket") if name in rows})
                yield {column.name: column.to_numpy() for column in typed}

    def _keep(self, key: tuple[StoredKind, int, int], rows: Columns) -> None:
        part = Shuffled.store(rows["cell"], self._cells.height, rows, self._scratch)
        self._parts[key].append(part)
        self._sizes += part.sizes()

    def _fetch_tally(self, number: int, model: ModelPlan, column: int) -> None:
        resolution, cell_rows = self._maker.at_least, self._cells["rows"].to_numpy()
        bins, usual = Bins.of(model, resolution.bits), Bins.of(model)
        counts, is_kept = np.zeros(len(bins.edges) - 1), np.zeros(len(bins.edges) - 1, np.bool_)
        found = np.zeros(len(cell_rows))
        if self._only_tally:
            tally = self._unpacked(batch.read() for batch in self._only_tally)
        else:
            tally = self._fetch(self._queries.tally(model.scores[column], bins))
        for rows in tally:
            self._keep(("bins", number, column), rows)
            counts += np.bincount(rows["bin"], rows["count"], len(counts))
            found += np.bincount(rows["cell"], rows["count"], len(found))
            if (own := bins_to_keep(bins, rows, cell_rows, usual, resolution.exact_bins_of(number))) is not None:
                is_kept |= own
        _require_unchanged((found == cell_rows).all())
        # So few bins mean rounded scores, whose ties a series will ask for.
        wanted = np.flatnonzero((counts > 0) & (is_kept | (np.count_nonzero(counts) <= FEW_BINS)))
        if len(wanted):
            self._fetch_exact_scores(
                ("exact", number, column), model.scores[column], bins, wanted, counts[wanted].sum()
            )

    def _fetch_exact_scores(
        self, key: tuple[StoredKind, int, int], name: str, bins: Bins, wanted: Array, expected: float
    ) -> None:
        limit, found = self._maker.sizes.rows_per_state, 0
        for rows in self._fetch(self._queries.exact_scores(name, bins, wanted, limit)):
            self._keep(key, rows)
            found += int(rows["count"].sum())
        if found != expected:
            raise NeedsRows("too many different scores lie too close together for bins to tell them apart")

    def _fetch_buckets(self) -> None:
        # The database deals all cells alike, and their sum needs them dealt independently.
        shuffles = np.random.RandomState(0).random((self._cells.height, BUCKETS)).argsort().astype(np.uint8)
        columns = [
            (number, column) for number, model in self._plan.scoring_models for column in range(len(model.scores))
        ]
        found = 0
        for rows in self._fetch(self._queries.buckets(self._maker.at_least.bucket_bits)):
            rows["bucket"], column_of_row = shuffles[rows["cell"], rows["bucket"]], rows.pop("score_column")
            found += int(rows["count"].sum())
            for place, own in enumerate(columns):
                self._keep(("buckets", *own), take(rows, np.flatnonzero(column_of_row == place)))
        _require_unchanged(found == self._cells["rows"].sum() * len(columns))

    def _state(self, some: slice) -> State:
        plan, resolution, cells = self._plan, self._maker.at_least, self._cells[some]
        places = np.flatnonzero((self._cell_of_group >= some.start) & (self._cell_of_group < some.stop))
        groups, cell_of_group = self._groups[places], self._cell_of_group[places].astype(np.int32) - some.start
        shuffled, at_thresholds = dict[str, Shuffled](), list[pl.DataFrame]()
        for number, model in plan.scoring_models:
            histograms, exact, buckets = (
                self._gathered(kind, number, model, some) for kind in ("bins", "exact", "buckets")
            )
            shuffled |= stored_histograms(
                number,
                cells.height,
                self._scratch,
                (resolution.bits, histograms),
                exact,
                (resolution.bucket_bits, buckets),
            )
            at_thresholds += self._at_thresholds(number, model, histograms, cells)
        counts = self._counts(groups, cell_of_group, cells)
        counts |= {"at_thresholds": pl.concat(at_thresholds)} if at_thresholds else {}
        notes = self._notes(groups, cell_of_group, cells) if self._slicing <= 1 else {}
        frames = stored_frames(counts, self._scratch), stored_frames(NO_NOTES | notes, self._scratch)
        return State(self._scratch.put_frame(cells), *frames, shuffled, is_mergeable=False)

    def _gathered(self, kind: StoredKind, number: int, model: ModelPlan, cells: slice) -> list[Columns]:
        """For each score column, or for none if none has any."""
        parts = [self._parts[kind, number, column] for column in range(len(model.scores))]
        if not (filled := next(filter(None, parts), None)):
            return []
        found = [gather(own, cells) if own else take(gather(filled, cells), slice(0)) for own in parts]
        return [rows | {"cell": rows["cell"] - cells.start} for rows in found]

    def _counts(self, groups: pl.DataFrame, cell_of_group: Array, cells: pl.DataFrame) -> dict[str, pl.DataFrame]:
        plan = self._plan
        counter = CellCounter(
            cell_of_group, cells["rows"].to_numpy(), {n: groups[n].to_numpy() for n in SUMS if n in groups}
        )
        predictions = [
            logged_predictions(model.prediction, plan, groups)
            if model.prediction
            else Predictions(groups[f"choice_{number}"].to_numpy(), scored_labels(model, plan))
            for number, model in enumerate(plan.models)
        ]
        counts = counter.of_predictions(predictions, plan.baseline)
        if self._maker.at_least.has_buckets:
            # How far the buckets would be from even, had each group's rows been dealt among them one by one.
            squares = groups["weight_squares" if plan.is_weighted else "count"].to_numpy()
            spread = self._chance.standard_normal((BUCKETS, groups.height)) * np.sqrt(squares / BUCKETS)
            resampled = {"bucket": np.repeat(np.arange(BUCKETS), groups.height), "spread": spread.ravel()}
            dealt = CellCounter(np.tile(cell_of_group, BUCKETS), cells["rows"].to_numpy(), {}, resampled)
            tiled = [own._replace(choices=np.tile(own.choices, BUCKETS)) for own in predictions]
            counts[by_bucket("confusion")] = dealt.of_predictions(tiled, None)[by_bucket("confusion")]
        if plan.scored_classes:
            are_unnormalized = {n: groups[f"is_unnormalized_{n}"].to_numpy() for n, _ in plan.scoring_models}
            counts["unnormalized"] = counter.by_model(are_unnormalized)
        return counts

    def _at_thresholds(
        self, number: int, model: ModelPlan, histograms: Sequence[Columns], cells: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        """A bin starts at each threshold, so its lowest score reaches those that all its scores do."""
        edges = Bins.of(model, self._maker.at_least.bits).edges
        dtype = np.dtype(np.float32 if self._queries.type_of(model) == pl.Float32 else np.float64)
        for column, rows in enumerate(histograms if model.other_thresholds else ()):
            counter = CellCounter(rows["cell"], cells["rows"].to_numpy(), {n: rows[n] for n in SUMS if n in rows})
            lowest = rounded_up(edges.take(rows["bin"]), dtype)
            counts = counter.at_thresholds({number: lowest[None, :]}, sorted(set(model.other_thresholds)))
            yield counts.with_columns(column=pl.lit(column, pl.Int32))

    def _notes(self, groups: pl.DataFrame, cell_of_group: Array, cells: pl.DataFrame) -> dict[str, pl.DataFrame]:
        ranges = [NO_NOTES["ranges"]]
        for number, _ in self._plan.scoring_models:
            extremes = groups.select(f"min_score_{number}", f"max_score_{number}").to_numpy().T
            ranges.append(score_ranges(number, extremes, cells, cell_of_group, groups["count"].to_numpy()))
        return {"ranges": pl.concat(ranges), "periods": period_sizes(cells)}


def _require_unchanged(is_unchanged: object) -> None:
    if not is_unchanged:
        raise NeedsRows("the table changed between two queries")
