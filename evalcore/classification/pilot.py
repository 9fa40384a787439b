"""A guess, before the input is read, at bins that are fine enough to spare a second pass.

A wrong guess costs time and nothing else: results are computed on the bins that `refinement` chooses.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from evalcore.classification.bins import COARSEST_BITS, FINEST_BITS, Bins
from evalcore.classification.plan import Plan
from evalcore.classification.refinement import EXACT_UP_TO, starting_bins
from evalcore.classification.rows import usable_rows
from evalcore.sources import Source
from evalcore.spec import ClassificationSpec

ROOMY_BITS = FINEST_BITS - 1
FEWEST_PAIRS = 200
"""A slice with fewer pairs in doubt in the sample gives too noisy an estimate."""


def guess_reading_bins(spec: ClassificationSpec, plan: Plan, source: Source) -> list[Bins]:
    rows = source.estimate_rows() or 4 * EXACT_UP_TO
    guesses = [starting_bins(model, rows // 2) for model in plan.models]
    # Spare bits are nearly free until slices or periods multiply the tally.
    is_large = plan.slicings or spec.time
    needs_sample = [
        is_large and len(m.scores) == 1 and not b.is_exact for m, b in zip(plan.models, guesses, strict=True)
    ]
    sample = _sample(plan, source) if any(needs_sample) and not spec.labels else pl.DataFrame()
    for number, model in enumerate(plan.models):
        if guesses[number].is_exact:
            continue
        bits = ROOMY_BITS
        if needs_sample[number] and sample.height:
            binned = sample.with_columns(**guesses[number].keys(sample[model.scores[0]].to_numpy()))
            # A cache outlives this run's data, so it gets more room.
            tolerance = spec.binning_tolerance * (0.6 if spec.output else 0.97)
            excess = max(_excess(binned, by, tolerance, rows / sample.height) for by in plan.slicings or [()])
            bits = int(np.clip(COARSEST_BITS + np.ceil(np.log2(excess)), COARSEST_BITS, FINEST_BITS))
        guesses[number] = replace(guesses[number], bits=bits)
    return guesses


def _sample(plan: Plan, source: Source) -> pl.DataFrame:
    lenient = replace(plan, skips_invalid=True)
    blocks = source.reading.blocks(source.opening_piece(), plan.columns)
    return next((rows.frame for rows in usable_rows(blocks, lenient, source.largest)), pl.DataFrame())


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
