"""A guess, before the input is read, at how to read it in one pass: raw, or on bins that are fine enough.

A wrong guess costs time and nothing else: results are computed as `refinement` decides.
"""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from evalcore.labels import label_text
from evalcore.periods import period_number
from evalcore.sources import Piece, Source
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification import refinement
from evalcore.tasks.classification.bins import COARSEST_BITS, FINEST_BITS, Bins
from evalcore.tasks.classification.grouping import number_values
from evalcore.tasks.classification.plan import Plan
from evalcore.tasks.classification.ranking import Ranking
from evalcore.tasks.classification.rows import usable_rows, with_periods

ROOMY_BITS = FINEST_BITS - 1
FEWEST_PAIRS = 200
"""A series with fewer pairs in doubt in the sample gives too noisy an estimate."""
BENEFIT_OF_THE_DOUBT = 1.5
"""It goes to raw scores, since they can still be binned without a second pass."""
ROWS_OF_KEYS = 1 << 16
ROWS_OF_SCORES = 1 << 19


def guess_reading_bins(spec: ClassificationSpec, plan: Plan, source: Source) -> list[Bins] | None:
    """None to read the scores raw."""
    rows = source.estimate_rows() or 4 * refinement.EXACT_UP_TO
    if refinement.keeps_raw_scores(plan, rows / BENEFIT_OF_THE_DOUBT, cells=1):
        return None
    if refinement.keeps_raw_scores(plan, rows, BENEFIT_OF_THE_DOUBT * _estimate_cells(plan, source)):
        return None
    guesses = [replace(refinement.first_bins(model), bits=ROOMY_BITS) for model in plan.models]
    # Spare bits are nearly free until slices, periods or classes multiply the tally.
    is_large = any(model.scores for model in plan.models) and (plan.slicings or spec.time or plan.scored_classes)
    if not is_large or spec.labels or (sample := _sample(plan, source)) is None:
        return guesses
    # A cache outlives this run's data, so it gets more room.
    tolerance = spec.binning_tolerance * (0.6 if spec.output else 0.97)
    labels, names = number_values(sample["label"])
    texts = label_text(names)
    for number, model in enumerate(plan.models):
        coarsest, excess = replace(guesses[number], bits=COARSEST_BITS), 1.0
        for score, class_ in zip(model.scores, plan.scored_classes if len(model.scores) > 1 else texts, strict=False):
            scores = {"score": sample[score].to_numpy(), "positive": (texts == class_).to_numpy().take(labels)}
            for by in [(), *plan.slicings]:
                series = (sample.select(by).hash_rows().to_numpy() >> 44).astype(np.int32) if by else np.zeros(1, int)
                tally = Ranking(series, scores).in_bins(coarsest)
                excess = max(excess, _excess(tally, tolerance, rows / sample.height if by else math.inf))
        bits = min(COARSEST_BITS + math.ceil(math.log2(excess)), FINEST_BITS)
        guesses[number] = replace(guesses[number], bits=bits)
    return guesses


def _estimate_cells(plan: Plan, source: Source) -> float:
    """From the keys at the two ends of the input."""
    labels = len(plan.scored_classes) or 2
    if not plan.slicings and "period" not in plan.columns:
        return labels
    ends = [keys for piece in source.ends(ROWS_OF_KEYS) if (keys := _keys(plan, source, piece)).height]
    if not ends:
        return labels
    first, last = ends if len(ends) == 2 else (ends[0][: ROWS_OF_KEYS // 2], ends[0][-ROWS_OF_KEYS // 2 :])
    periods = 1
    if "period" in plan.columns:
        number = period_number(pl.col("period"), plan.period)
        periods += pl.concat(keys.select("period") for keys in ends).select(number.max() - number.min()).item() or 0
    slices = 0.0
    for names in plan.slicings:
        one, other = (set(keys.select(names).unique().cast(pl.String).rows()) for keys in (first, last))
        # Capture and recapture. Ends that share no slice belong to an input that is ordered by it.
        slices += len(one) * len(other) / len(one & other) if one & other else len(one | other) * len(source.files)
    return labels * periods * max(1, slices)


def _keys(plan: Plan, source: Source, piece: Piece) -> pl.DataFrame:
    columns = {name: column for name, column in plan.columns.items() if name.startswith(("slice", "period"))}
    for keys, _, locate in source.reading.blocks(piece, columns):
        return with_periods(keys, plan, piece.file, locate) if "period" in keys and keys.height else keys
    return pl.DataFrame()


def _sample(plan: Plan, source: Source) -> pl.DataFrame | None:
    blocks = source.reading.blocks(source.opening_piece(ROWS_OF_SCORES), plan.columns)
    rows = next(usable_rows(blocks, replace(plan, skips_invalid=True), source.largest), None)
    return rows.frame if rows and rows.frame.height else None


def _excess(tally: pl.DataFrame, tolerance: float, scale: float) -> float:
    """By what factor the worst series' AUC bound would pass its allowance, with `scale` times as many rows."""
    positives, negatives = pl.col("positives"), pl.col("negatives")
    is_mixed = pl.col("score_min") < pl.col("score_max")
    sums = tally.group_by("series").agg(
        positives.sum(), negatives.sum(), pairs=(positives * negatives * is_mixed).sum()
    )
    bound = pl.col("pairs") / (2 * positives * negatives)
    standard_error = 0.25 * ((1 / positives + 1 / negatives) / scale).sqrt()
    worst = sums.filter(pl.col("pairs") >= FEWEST_PAIRS).select((bound / (standard_error / 12).clip(tolerance)).max())
    return float(worst.item() or 0)
