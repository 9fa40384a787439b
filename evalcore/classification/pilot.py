"""A guess, before the input is read, at how to read it in one pass: raw, or on bins that are fine enough.

A wrong guess costs time and nothing else: results are computed as `refinement` decides.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from evalcore.classification import refinement
from evalcore.classification.bins import COARSEST_BITS, FINEST_BITS, Bins
from evalcore.classification.plan import Plan
from evalcore.classification.rows import usable_rows
from evalcore.periods import period_number, period_starts
from evalcore.sources import Piece, Source
from evalcore.spec import ClassificationSpec

ROOMY_BITS = FINEST_BITS - 1
FEWEST_PAIRS = 200
"""A slice with fewer pairs in doubt in the sample gives too noisy an estimate."""
ROWS_OF_KEYS = 1 << 16
ROWS_OF_SCORES = 1 << 19


def guess_reading_bins(spec: ClassificationSpec, plan: Plan, source: Source) -> list[Bins] | None:
    """None to read the scores raw."""
    rows = source.estimate_rows() or 4 * refinement.EXACT_UP_TO
    # Raw scores serve either way, so they get the benefit of the doubt.
    if refinement.keeps_raw_scores(plan, rows / 1.5, 1) or refinement.keeps_raw_scores(
        plan, rows, 1.5 * _estimate_cells(plan, source)
    ):
        return None
    guesses = [replace(refinement.first_bins(model), bits=ROOMY_BITS) for model in plan.models]
    # Spare bits are nearly free until slices or periods multiply the tally.
    single_scores = {number: model.scores[0] for number, model in enumerate(plan.models) if len(model.scores) == 1}
    if (
        not (plan.slicings or spec.time)
        or not single_scores
        or spec.labels
        or (sample := _sample(plan, source)) is None
    ):
        return guesses
    # A cache outlives this run's data, so it gets more room.
    tolerance = spec.binning_tolerance * (0.6 if spec.output else 0.97)
    for number, score in single_scores.items():
        binned = sample.with_columns(**replace(guesses[number], bits=COARSEST_BITS).keys(sample[score].to_numpy()))
        excess = max(_excess(binned, by, tolerance, rows / sample.height) for by in plan.slicings or [()])
        bits = np.clip(COARSEST_BITS + np.ceil(np.log2(excess)), COARSEST_BITS, FINEST_BITS)
        guesses[number] = replace(guesses[number], bits=int(bits))
    return guesses


def _estimate_cells(plan: Plan, source: Source) -> float:
    """From the keys at the two ends of the input."""
    labels = len(plan.scored_classes) or 2
    if not plan.slicings and "period" not in plan.columns:
        return labels
    first, last = (_keys(plan, source, piece) for piece in source.ends(ROWS_OF_KEYS))
    if first.is_empty() or last.is_empty():
        return labels
    periods = 1
    if "period" in plan.columns:
        numbers = pl.concat([first["period"], last["period"]]).to_frame().select(period_number(pl.first(), plan.period))
        periods += numbers.select(pl.first().max() - pl.first().min()).item() or 0
    slices = 0.0
    for names in plan.slicings:
        one, other = (set(keys.select(names).unique().cast(pl.String).rows()) for keys in (first, last))
        # Capture and recapture. Ends that share no slice belong to an input that is ordered by it.
        slices += len(one) * len(other) / len(one & other) if one & other else len(one | other) * len(source.files)
    return labels * periods * max(1, slices)


def _keys(plan: Plan, source: Source, piece: Piece) -> pl.DataFrame:
    columns = {name: column for name, column in plan.columns.items() if name.startswith(("slice", "period"))}
    keys = next((block.frame for block in source.reading.blocks(piece, columns)), pl.DataFrame())
    if "period" not in keys or keys.is_empty():
        return keys
    return keys.with_columns(period=period_starts(keys["period"], plan.period, plan.timezone, plan.time_in(piece.file)))


def _sample(plan: Plan, source: Source) -> pl.DataFrame | None:
    blocks = source.reading.blocks(source.opening_piece(ROWS_OF_SCORES), plan.columns)
    rows = next(usable_rows(blocks, replace(plan, skips_invalid=True), source.largest), None)
    return rows.frame if rows and rows.frame.height else None


def _excess(binned: pl.DataFrame, by: tuple[str, ...], tolerance: float, scale: float) -> float:
    """By what factor the AUC's bound would pass its allowance, in the worst slice or overall."""
    is_one = (pl.col("label") == pl.col("label").first()).cast(pl.Float64)
    cells = (
        binned.lazy()
        .select("bin", one=is_one, other=1 - is_one, slice=pl.struct(by or "label").hash() * bool(by))
        .group_by("slice", "bin")
        .sum()
        .collect()
    )
    sums = [pl.col("one", "other").sum(), (pl.col("one") * pl.col("other")).sum().alias("pairs")]
    bound = pl.col("pairs") / (2 * pl.col("one") * pl.col("other"))
    standard_error = 0.25 * ((1 / pl.col("one") + 1 / pl.col("other")) / scale).sqrt()
    overall = cells.group_by("bin").sum().select(sums).select(bound.fill_nan(0) / tolerance).item()
    slices = cells.group_by("slice").agg(sums).filter(pl.col("pairs") >= FEWEST_PAIRS)
    return float(max(1, overall, *slices.select(bound / (standard_error / 12).clip(tolerance)).to_series()))
