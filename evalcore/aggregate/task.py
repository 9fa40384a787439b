"""What the pipeline needs from a kind of evaluation. In return it gets slices, periods, the cache and the cluster."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import polars as pl

from evalcore.aggregate.runner import Runner
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.state import Aggregation
from evalcore.aggregate.views import Views
from evalcore.sizes import Sizes
from evalcore.sources import Readable


class Workspace(NamedTuple):
    """What a run works with."""

    runner: Runner
    scratch: Scratch
    sizes: Sizes
    folder: Path
    """For temporary files that must have names. A cluster's workers see it too."""
    cache: Path | None


@dataclass(frozen=True)
class Survey:
    """What a task learns from the whole input, and needs in order to compute any part of it."""

    kind: str
    """The `task` of the `runs` table."""
    classes: list[str]
    positive: str | None = None
    settings: object = None
    """All else that a period's results depend on, apart from its own rows. When it changes, they are computed anew."""
    counts: dict[str, int] = field(default_factory=dict)
    """Further columns of `runs`."""
    has_tallies: bool = True


class TooCoarse(Exception):
    """The states cannot keep the accuracy promise. The task has made its `aggregation` finer, for another pass."""

    def __init__(self, periods: Collection[int] | None = None) -> None:
        self.periods = periods
        """Those whose states are at fault, if not all are."""


class Task(Protocol):
    source: str
    """For messages."""
    cache_key: str | None
    """The same for all runs whose states are interchangeable. None if states must not be cached."""
    cache_files: list[Path]
    """Files of the task's own in the cache, which pruning must spare."""

    @property
    def partitions(self) -> Sequence[Readable]: ...

    @property
    def aggregation(self) -> Aggregation: ...

    def resume(self, resolution: str) -> None:
        """Aggregate as finely as an earlier run found that it had to."""

    def survey(self, views: Views) -> Survey:
        """Look at the views over all time, before anything is computed."""

    def compute(self, views: Views, workspace: Workspace, *, with_tallies: bool) -> Iterator[tuple[str, pl.LazyFrame]]:
        """Parts of the result tables, each with its table's name. Their rows have a `view` in place of its keys."""
