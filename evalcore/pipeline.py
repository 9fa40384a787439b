"""One run, stage by stage. The Python calls run the stages in turn, and the flow runs each as a Prefect task."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import duckdb
import polars as pl

from evalcore.aggregate.cache import DamagedState
from evalcore.aggregate.collector import Collector
from evalcore.aggregate.limits import refuse_too_many_views
from evalcore.aggregate.rounds import Periods
from evalcore.aggregate.runner import Runner, ThreadRunner, worker_count, workers_that_fit
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.state import Cells
from evalcore.aggregate.task import Task, TooCoarse, Workspace
from evalcore.aggregate.views import Slices, Views
from evalcore.errors import EvalcoreError
from evalcore.layout import Layout
from evalcore.metrics import METRICS
from evalcore.results.gates import judge_gates
from evalcore.results.pictures import add_pictures
from evalcore.results.result import Result
from evalcore.results.store.periods import LIST_SCHEMA, finished_periods, scan_periods
from evalcore.results.store.writing import explaining_a_full_disk, locked, new_run_id, publish
from evalcore.sizes import IN_LITTLE_MEMORY, Sizes
from evalcore.spec import ClassificationSpec, Spec
from evalcore.tables import BY_PERIOD, FORMAT_VERSION, LEFT_OUT_REASONS, conformed
from evalcore.tasks import open_task
from evalcore.version import VERSION

Parts = defaultdict[str, list[pl.LazyFrame]]
"""The rows of each result table, in parts."""


def run_evaluation(spec: Spec, sizes: Sizes | None = None) -> Result:
    with start_run(spec, ThreadRunner(worker_count(spec)), sizes) as run:
        run.plan()
        run.aggregate()
        run.merge()
        run.compute()
        run.judge()
        return run.publish()


@contextmanager
def start_run(spec: Spec, runner: Runner, sizes: Sizes | None = None, *, wait: bool = True) -> Iterator["Run"]:
    """If another run of this evaluation is under way, wait for it, or else raise `AlreadyRunning`."""
    with explaining_a_full_disk(spec.output), ExitStack() as stack:
        layout = stack.enter_context(locked(spec.output, spec.name, wait=wait)) if spec.output else None
        if cache := layout.cache if layout else None:
            cache.mkdir(exist_ok=True)
        # A cluster's workers share only the output folder.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evalcore-", dir=cache))).absolute()
        sizes = sizes or (IN_LITTLE_MEMORY if workers_that_fit(spec) == 1 else Sizes())
        scratch = Scratch(sizes.scratch_bytes_in_memory, None if runner.shares_memory else folder)
        yield Run(spec, Workspace(runner, scratch, sizes, folder, cache), layout)


class Run:
    def __init__(self, spec: Spec, workspace: Workspace, layout: Layout | None) -> None:
        self._spec, self._workspace, self._layout = spec, workspace, layout
        self._started = datetime.now(UTC)
        self._id = new_run_id(self._started, layout.run_folders() if layout else ())

    def plan(self) -> None:
        """List the input, and find what the cache holds of it."""
        self._task: Task = open_task(self._spec, self._workspace)
        self._collector = Collector(self._spec, self._task, self._workspace)

    def aggregate(self) -> None:
        """Reduce each new or changed file to states."""
        self._collector.aggregate()

    def merge(self) -> None:
        """Add up the states over all time."""
        while not self._attempt(self._collector.merge):
            self.aggregate()

    def compute(self) -> None:
        """Make the tables over all time, and for the periods whose rows have changed."""
        while not self._attempt(self._compute_tables):
            self.aggregate()
            self.merge()

    def judge(self) -> None:
        """Check the gates."""
        reused = {table: scan_periods(self._layout, self._reused, table) if self._layout else [] for table in BY_PERIOD}
        self._result = result = Result(self._all_time, self._by_period, reused, self._id)
        checks = judge_gates(self._spec, result.scan("metrics"), self._survey.kind, self._started, self._layout)
        self._all_time["gates"] = [self._with_run_keys("gates", check.lazy()) for check in checks]
        passed = all(check["passed"].all() for check in checks)
        self._all_time["runs"] = [self._with_run_keys("runs", self._run_row(passed).lazy())]

    def publish(self) -> Result:
        """Write the tables, the plots and the report, if the spec has an `output`."""
        result = self._result
        if self._layout:
            cache_files = [*self._collector.cache_files, *self._task.cache_files]
            pictures, workers = partial(add_pictures, result), worker_count(self._spec)
            result.path = publish(self._layout, result, self._periods, pictures, cache_files, workers)
        elif self._survey.has_tallies:
            result.before_tallies = self._add_tallies
        return result

    def _attempt(self, step: Callable[[], object]) -> bool:
        """False if some files must be read again first."""
        try:
            step()
        except DamagedState as damaged:
            self._collector.forget_damaged(damaged.args[0].name)
        except TooCoarse as too_coarse:
            self._collector.forget_coarse(too_coarse.periods)
        else:
            return True
        return False

    def _compute_tables(self) -> None:
        spec, cells = self._spec, Cells(self._collector.over_all_time())
        self._left_out = (
            cells.notes("left_out").group_by("period", "reason").agg(pl.sum("rows")).sort("period", "reason")
        )
        checksums = self._collector.period_checksums()
        self._views = views = Views(cells, Slices(self._refuse_empty(cells), spec), spec, len(checksums))
        self._survey = survey = self._task.survey(views)
        refuse_too_many_views(len(survey.classes), len(views))
        found = survey.classes, survey.positive, survey.settings, views.slices.renamed
        self._schedule = Periods(checksums, spec, settings=(VERSION, list(METRICS), self._task.cache_key, found))
        finished = finished_periods(self._layout) if self._layout else LIST_SCHEMA.to_frame()
        self._reused = finished.join(self._schedule.signatures, "signature", "semi")
        listed = self._schedule.signatures.join(self._reused.drop("period"), "signature", "left", maintain_order="left")
        self._periods = listed.with_columns(pl.col("computed_in").fill_null(self._id), run_id=pl.lit(self._id))
        self._all_time, self._by_period = self._tables(self._workspace, with_tallies=bool(self._layout))
        self._all_time["left_out"] = [self._with_run_keys("left_out", self._left_out.lazy())]

    def _tables(self, workspace: Workspace, *, with_tallies: bool) -> tuple[Parts, Parts]:
        """Those over all time, and those of the periods that are due."""
        all_time, by_period, too_coarse = Parts(list), Parts(list), set()

        def add(views: Views, parts: Parts) -> None:
            for table, rows in self._task.compute(views, workspace, with_tallies=with_tallies):
                parts[table].append(self._with_run_keys(table, views.named(rows)))

        add(whole := self._views, all_time)
        series = len(whole) * len(self._survey.classes) * max(1, len(self._spec.period_lengths))
        for due in self._schedule.rounds(self._reused["signature"], max(1, workspace.sizes.series_per_round // series)):
            try:
                cells = Cells(self._collector.in_periods(due.needs))
                add(Views(cells, whole.slices, self._spec, whole.period_count, due.periods), by_period)
            except TooCoarse:
                too_coarse |= due.needs  # and go on, so that one more pass will do for all the rounds
        if too_coarse:
            raise TooCoarse(too_coarse)
        return all_time, by_period

    def _add_tallies(self) -> None:
        """No other table needs them, so a run that is not published makes them only when they are asked for."""
        workspace = self._workspace._replace(runner=ThreadRunner(worker_count(self._spec)))
        for parts, again in zip(
            (self._all_time, self._by_period), self._tables(workspace, with_tallies=True), strict=True
        ):
            parts["tallies"] = again["tallies"]

    def _refuse_empty(self, cells: Cells) -> Cells:
        if cells.frame.height:
            return cells
        counts = self._left_out.group_by("reason").agg(pl.sum("rows")).sort("reason")
        why = ", ".join(f"{rows:,} {LEFT_OUT_REASONS[reason]}" for reason, rows in counts.iter_rows()) or "it is empty"
        raise EvalcoreError(
            f"There are no rows to evaluate in {self._task.source}: {why}. Check the source and the spec."
        )

    def _with_run_keys(self, table: str, rows: pl.LazyFrame) -> pl.LazyFrame:
        return conformed(table, rows.with_columns(evaluation=pl.lit(self._spec.name), run_id=pl.lit(self._id)))

    def _run_row(self, passed: bool) -> pl.DataFrame:
        spec, survey, used = self._spec, self._survey, int(self._views.rows[0])
        left_out = dict.fromkeys(LEFT_OUT_REASONS, 0) | dict(
            self._left_out.group_by("reason").agg(pl.sum("rows")).rows()
        )
        files = len({id(partition.file) for partition in self._task.partitions})
        row = {
            "task": survey.kind,
            "started_at": self._started,
            "finished_at": datetime.now(UTC),
            "classes": survey.classes,
            "positive": survey.positive,
            "rows_read": used + sum(left_out.values()),
            "rows_used": used,
            **{f"rows_{reason}": rows for reason, rows in left_out.items()},
            "files_read": len(self._collector.files_read),
            "files_reused": files - len(self._collector.files_read),
            "passes": self._collector.passes,
            **survey.counts,
            "passed": passed,
            "level": spec.level if isinstance(spec, ClassificationSpec) else None,
            "spec": spec.model_dump_json(exclude_none=True),
            "versions": json.dumps({"evalcore": VERSION, "polars": pl.__version__, "duckdb": duckdb.__version__}),
            "format_version": FORMAT_VERSION,
        }
        return pl.DataFrame([row])
