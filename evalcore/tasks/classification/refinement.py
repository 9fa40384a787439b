"""Choosing bins that keep the accuracy promise.

The bins that results are computed on follow from the merged tally alone, so they do not depend on how the
input is split, cached or ordered.
"""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from evalcore.tasks.classification.bins import FINEST_BITS, Bins
from evalcore.tasks.classification.plan import ModelPlan, Plan
from evalcore.tasks.classification.ranking import TooCoarse
from evalcore.tasks.classification.scoring import Scorer
from evalcore.tasks.classification.summaries import Scored

EXACT_UP_TO = 1_000_000
SPARSE_SHARE = 0.1
"""Cells are sparse when they hold no more than this share of `EXACT_UP_TO` rows on average."""
WIDESPREAD_DOUBT = 1_000
LEAST_EXTRA_BITS = 2
SPARE_BITS = 2


def first_bins(model: ModelPlan) -> Bins:
    return Bins.cut_at([*model.other_thresholds, *([] if model.threshold is None else [model.threshold])])


def starting_bins(model: ModelPlan, rows: int) -> Bins:
    return first_bins(model).exact() if 0 < rows * len(model.scores) <= EXACT_UP_TO else first_bins(model)


def keeps_raw_scores(plan: Plan, rows: float, cells: float) -> bool:
    """Whether the scores are few, in all or for each cell. A tally would then be hardly smaller than they are."""
    columns = [len(model.scores) for model in plan.models if model.scores]
    is_sparse = rows * len(plan.tallied_slicings) / cells <= EXACT_UP_TO * SPARSE_SHARE
    return bool(columns) and (rows * min(columns) <= EXACT_UP_TO or is_sparse)


def settle(scorer: Scorer, bins: Bins) -> Scored:
    """Refine `bins` until no doubt is left. An incomplete result asks for the input to be read on finer ones."""
    while True:
        try:
            scored = scorer.score_in_bins(bins)
        except TooCoarse:
            return Scored(bins)
        if not scored.doubts:
            scorer.score_exactly(scored)
            return replace(scored, is_complete=True)
        bins = _refined(bins, pl.concat(scored.doubts))


def _refined(bins: Bins, doubts: pl.DataFrame) -> Bins:
    excess = float(doubts["excess"].to_numpy().max())
    more_bits = math.ceil(math.log2(np.clip(excess, 2, 1e9)))
    if doubts.height > WIDESPREAD_DOUBT and bins.bits + more_bits <= FINEST_BITS and not bins.has_zones:
        return replace(bins, bits=bins.bits + more_bits)
    extra_bits = np.ceil(np.log2(doubts["parts"].to_numpy())).clip(LEAST_EXTRA_BITS, 64).astype(np.int64)
    return bins.split(doubts["score_min"].to_numpy(), doubts["score_max"].to_numpy(), extra_bits + 1)
