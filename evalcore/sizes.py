"""How much is worked on at once. Tests pass small sizes, so that small inputs take the paths of large ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    # These two are part of the accuracy promise. The others change no result.
    exact_scores: int = 1_000_000
    """An input with up to this many scores a model gets exact results."""
    short_series_rows: int = 10_000
    """A slice or period of up to this many rows is ranked exactly, so its scores are not binned."""

    files_per_task: int = 500
    rows_per_partition: int = 1 << 24
    rows_per_batch: int = 1 << 19
    rows_per_state: int = 3 << 20
    scores_per_state: int = 3 << 22

    keys_per_join: int = 1 << 22

    states_per_merge: int = 16
    cells_per_merge: int = 1_000_000

    series_per_round: int = 100_000
    """Periods are computed in rounds of about this many series."""
    series_per_query: int = 20_000
    scores_per_task: int = 1 << 24
    scores_per_step: int = 1 << 19
    """NumPy is quickest on arrays that fit the processor's cache."""
    scores_per_sort: int = 1 << 21
    """A longer series is sorted on disk, a range of scores at a time."""
    bins_per_query: int = 500_000

    boxes_per_partition: int = 1 << 19
    json_bytes_per_partition: int = 48 << 20
    json_bytes_per_read: int = 1 << 20
    boxes_per_shard: int = 450_000
    """One job matches this many detections and true boxes."""
    box_pairs_per_step: int = 1 << 16
    boxes_per_ranking: int = 750_000
    boxes_per_sort: int = 3_000_000
    """A class with more detections is ranked a range of scores at a time."""

    scratch_bytes_in_memory: int = 64 << 20


IN_LITTLE_MEMORY = Sizes(
    rows_per_state=1 << 20,
    scores_per_state=1 << 22,
    series_per_round=50_000,
    series_per_query=10_000,
    scores_per_task=1 << 23,
    scratch_bytes_in_memory=16 << 20,
)
"""For when memory allows only one worker."""
