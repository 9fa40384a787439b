"""Which periods a run must compute, and in which rounds."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.cache import digest
from evalcore.periods import period_number
from evalcore.spec import Spec


class Round(NamedTuple):
    periods: pl.Series
    """The periods to compute."""
    needs: set[int]
    """These and the earlier periods in their windows, in microseconds since 1970."""


class Periods:
    """The periods that have results."""

    def __init__(
        self, checksums: Mapping[int, int], own_settings: Mapping[int, object], spec: Spec, settings: object
    ) -> None:
        self._starts = sorted(own_settings)
        starts = pl.Series("period", self._starts, pl.Int64).cast(pl.Datetime("us"))
        numbers = pl.select(period_number(pl.lit(starts), spec.period)).to_series().to_numpy()
        self._window_starts = np.searchsorted(numbers, numbers - max(spec.period_lengths, default=1), "right").tolist()
        own = (checksums[start] + int(digest(start, own_settings[start]), 16) for start in self._starts)
        sums, shared = [0, *accumulate(own)], digest(settings)
        signatures = [
            digest(shared, start, sums[last + 1] - sums[first])
            for last, (start, first) in enumerate(zip(self._starts, self._window_starts, strict=True))
        ]
        self.signatures = pl.DataFrame([starts, pl.Series("signature", signatures, pl.String)])
        """A `period`'s results stay as they are for as long as its `signature` does."""

    def rounds(self, finished: pl.Series, size: int) -> Iterator[Round]:
        """Up to `size` periods at a time, leaving out those whose signatures are `finished`."""
        due = self.signatures.with_row_index().filter(~pl.col("signature").is_in(finished.implode()))
        for some in due.iter_slices(size):
            needs, reached = set(), 0
            for last in some["index"]:
                needs.update(self._starts[max(reached, self._window_starts[last]) : last + 1])
                reached = last + 1
            yield Round(some["period"], needs)
