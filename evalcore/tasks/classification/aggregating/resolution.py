"""How finely states keep scores. The default suits most series, and one whose bound is too wide asks for more."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np

from evalcore.aggregate.arrays import Array, positions, run_lengths, run_starts
from evalcore.tasks.classification.aggregating.bins import USUAL_BITS

COARSEST_BUCKET_BITS = 4


@dataclass(frozen=True)
class Resolution:
    keeps_rows: bool = False
    """Whether no score is binned, however large its cell."""
    has_buckets: bool = False
    """Whether the rows are also counted by bucket, for intervals from resampling."""
    bits: int = USUAL_BITS
    bucket_bits: int = COARSEST_BUCKET_BITS
    exact_bins: dict[int, list[list[int]]] = field(default_factory=dict)
    """By model, the bins of `USUAL_BITS` whose scores are kept beside their counts, as runs of first bin and length."""

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"exact_bins": {int(model): runs for model, runs in fields["exact_bins"].items()}})

    def as_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    def exact_bins_of(self, model: int) -> Array:
        runs = np.array(self.exact_bins.get(model, []), np.int64).reshape(-1, 2)
        return positions(runs[:, 0], runs[:, 1])

    def with_exact_bins(self, model: int, bins: Array) -> Self:
        bins = np.union1d(self.exact_bins_of(model), bins)
        starts = run_starts(bins - np.arange(len(bins)))
        runs = np.stack([bins[starts], run_lengths(starts, len(bins))], axis=1)
        return replace(self, exact_bins=self.exact_bins | {model: runs.tolist()})

    def including(self, other: Resolution) -> Resolution:
        both = Resolution(
            self.keeps_rows or other.keeps_rows,
            self.has_buckets or other.has_buckets,
            max(self.bits, other.bits),
            max(self.bucket_bits, other.bucket_bits),
            self.exact_bins,
        )
        for model in other.exact_bins:
            both = both.with_exact_bins(model, other.exact_bins_of(model))
        return both


class NeedsResolution(Exception):
    """A series cannot be computed from the states at hand. Its argument is a `Resolution` that would do."""
