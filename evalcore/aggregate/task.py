"""What the pipeline needs from a kind of evaluation. In return it gets slices, periods, the cache and the cluster."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import polars as pl

from evalcore.aggregate.notes import LEFT_OUT
from evalcore.aggregate.runner import Runner
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.state import Aggregation, Cells
from evalcore.aggregate.views import Views
from evalcore.paths import AnyPath
from evalcore.sizes import Sizes
from evalcore.sources import Readable
from evalcore.timeframe import Timeframe


class Workspace(NamedTuple):
    """What a run works with."""

    runner: Runner
    scratch: Scratch
    sizes: Sizes
    folder: AnyPath
    """For temporary files that must have names. A cluster's workers see it too."""
    cache: AnyPath | None
    timeframe: Timeframe


TableParts = Iterator[tuple[str, pl.LazyFrame]]
"""Parts of the result tables, each with its table's name. Their rows have a `view` in place of its keys."""


class History(Protocol):
    """The states by period, also of those periods that lie outside the run's timeframe."""

    files_read: set[int]
    """The `id` of the file of each partition that the cache did not have."""

    def period_checksums(self) -> dict[int, int]: ...

    def in_periods(self, periods: Collection[int], timeframe: Timeframe) -> Cells: ...


class ByPeriod(NamedTuple):
    """Some results that are stored once for each period, and computed anew only when they would change."""

    settings: object
    """All that they depend on, apart from the rows."""
    periods: Mapping[int, object]
    """The periods that have them, in microseconds since 1970, each with any further settings of its own."""
    compute: Callable[[Views, Workspace, bool], TableParts]
    """Its last argument says whether the survey's `costly_table` is wanted."""


@dataclass(frozen=True)
class Survey:
    """What a task learns from the whole input, and needs in order to compute any part of it."""

    kind: str
    """The `task` of the `runs` table."""
    models: list[str]
    rows_used: int
    classes: list[str]
    positive: str | None = None
    by_period: Mapping[str, ByPeriod] = field(default_factory=dict)
    """By the folder that they are stored in, which is one of `tables.BY_PERIOD`."""
    facts: Mapping[str, object] = field(default_factory=dict)
    """Further columns of `runs`."""
    left_out: pl.DataFrame = field(default_factory=lambda: LEFT_OUT.to_frame().drop("partition"))
    """Rows that were left out before there were states to note it in."""
    costly_table: str = "tallies"
    """No other table needs it, so a run that is not published makes it only when it is asked for."""


class TooCoarse(Exception):
    """The states cannot keep the accuracy promise. The task has made its `aggregation` finer, for another pass."""

    def __init__(self, periods: Collection[int] | None = None) -> None:
        self.periods = periods
        """Those whose states are at fault, if not all are."""


class NoRows(Exception):
    """There is nothing to evaluate. The pipeline knows why."""


class Task(Protocol):
    source: str
    """For messages."""
    files_pruned: int
    """How many files of the source were passed over, since they hold no wanted row."""
    cache_key: str | None
    """The same for all runs whose states are interchangeable. None if states must not be cached."""
    cache_files: list[AnyPath]
    """Files of the task's own in the cache, which pruning must spare."""

    @property
    def partitions(self) -> Sequence[Readable]: ...

    @property
    def aggregation(self) -> Aggregation: ...

    def resume(self, resolution: str) -> None:
        """Aggregate as finely as an earlier run found that it had to."""

    def survey(self, views: Views, history: History) -> Survey:
        """Look at the views over all time, before anything is computed. It may raise `NoRows`."""

    def compute(self, views: Views, workspace: Workspace, with_costly_table: bool, /) -> TableParts:
        """The tables over all time."""
