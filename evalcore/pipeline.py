"""One run, stage by stage. The Python calls run the stages in turn, and the flow runs each as a Prefect task."""

import json
import tempfile
import uuid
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
from evalcore.aggregate.notes import LEFT_OUT, left_out_rows
from evalcore.aggregate.rounds import Periods
from evalcore.aggregate.runner import Runner, ThreadRunner, worker_count, workers_that_fit
from evalcore.aggregate.scratch import Scratch
from evalcore.aggregate.state import Cells
from evalcore.aggregate.task import NoRows, TableParts, Task, TooCoarse, Workspace
from evalcore.aggregate.views import Slices, Views
from evalcore.errors import EvalcoreError
from evalcore.layout import file_name
from evalcore.metrics import METRICS
from evalcore.paths import AnyPath, RemotePath, remove_folder
from evalcore.results.gates import judge_gates
from evalcore.results.gates.evidence import Measured
from evalcore.results.pictures import add_pictures
from evalcore.results.references import runs_until
from evalcore.results.result import Result
from evalcore.results.store.periods import LIST_SCHEMA, finished_periods, scan_periods
from evalcore.results.store.stores import TEMPORARY, Store, open_store
from evalcore.results.store.writing import explaining_a_full_disk, new_run_id, publish
from evalcore.sizes import IN_LITTLE_MEMORY, Sizes
from evalcore.spec import Spec
from evalcore.tables import FORMAT_VERSION, LEFT_OUT_REASONS, SCHEMAS, conformed
from evalcore.tasks import open_task
from evalcore.timeframe import moment_of, timeframe_of, wall_clock_of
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
def start_run(spec: Spec, runner: Runner, sizes: Sizes | None = None, *, wait: bool = True) -> Iterator[Run]:
    """If another run of this evaluation is under way, wait for it, or else raise `AlreadyRunning`."""
    with explaining_a_full_disk(spec.output), ExitStack() as stack:
        store = stack.enter_context(open_store(spec.output / file_name(spec.name), wait=wait)) if spec.output else None
        if cache := store.layout.cache if store else None:
            cache.mkdir(exist_ok=True)
        folder = stack.enter_context(_temporary_folder(cache, runner))
        sizes = sizes or (IN_LITTLE_MEMORY if workers_that_fit(spec) == 1 else Sizes())
        scratch = Scratch(sizes.scratch_bytes_in_memory, None if runner.shares_memory else folder)
        started = datetime.now(UTC)
        timeframe = timeframe_of(spec, wall_clock_of(spec, started))
        yield Run(spec, Workspace(runner, scratch, sizes, folder, cache, timeframe), store, started)


@contextmanager
def _temporary_folder(cache: AnyPath | None, runner: Runner) -> Iterator[AnyPath]:
    """A cluster's workers share only the output."""
    if isinstance(cache, RemotePath) and not runner.shares_memory:
        try:
            yield (folder := cache / f"{TEMPORARY}{uuid.uuid4().hex}")
        finally:
            remove_folder(folder)
    else:
        with tempfile.TemporaryDirectory(prefix=TEMPORARY, dir=cache if isinstance(cache, Path) else None) as name:
            yield Path(name).absolute()


class Run:
    def __init__(self, spec: Spec, workspace: Workspace, store: Store | None, started: datetime) -> None:
        self._spec, self._workspace, self._store, self._started = spec, workspace, store, started
        self._layout = layout = store.layout if store else None
        self._id = new_run_id(started, layout.run_folders if layout else ())
        self._as_of = moment_of(spec, started) if spec.as_of else None
        self._earlier_runs, self._is_backfill = runs_until(layout, self._as_of) if layout else ([], False)

    def plan(self) -> None:
        """List the input, and find what the cache holds of it."""
        self._task: Task = open_task(self._spec, self._workspace)
        self._collector = Collector(self._spec, self._task, self._workspace)

    def aggregate(self) -> None:
        """Reduce each new or changed file to states."""
        self._collector.aggregate()

    def merge(self) -> None:
        """Add up the states over all time."""
        while not self._attempt(partial(self._collector.merge, keeps_totals=not self._is_backfill)):
            self.aggregate()

    def compute(self) -> None:
        """Make the tables over all time, and for the periods whose rows have changed."""
        while not self._attempt(self._compute_tables):
            self.aggregate()
            self.merge()

    def judge(self) -> None:
        """Check the gates."""
        layout, survey = self._layout, self._survey
        reused = {table: scan_periods(layout, self._reused, table) for table in SCHEMAS} if layout else {}
        self._result = result = Result(self._all_time, self._by_period, reused, self._id)
        now = wall_clock_of(self._spec, self._started)
        measured = Measured(
            result.scan("metrics"),
            result.scan("operating_points"),
            result.scan("comparisons"),
            survey.kind,
            now,
            self._is_backfill,
        )
        checks = judge_gates(self._spec, measured, survey.models, self._earlier_runs)
        self._all_time["gates"] = [self._with_run_keys("gates", check.lazy()) for check in checks]
        passed = all(check["passed"].all() for check in checks)
        self._all_time["runs"] = [self._with_run_keys("runs", self._run_row(passed).lazy())]

    def publish(self) -> Result:
        """Write the tables, the plots and the report, if the spec has an `output`."""
        result = self._result
        if self._store:
            cache_files = [*self._collector.cache_files, *self._task.cache_files]
            pictures, workers = partial(add_pictures, result), worker_count(self._spec)
            result.path = publish(self._store, result, self._periods, pictures, cache_files, workers)
        else:
            result.on_demand = {self._survey.costly_table: self._add_costly_table}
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
        spec, selections = self._spec, self._collector.over_all_time()
        self._left_out = LEFT_OUT.to_frame().drop("partition")
        if selections:
            cells = Cells(selections)
            self._left_out = left_out_rows(cells, self._workspace.timeframe)
        if not selections or cells.frame.is_empty():
            raise self._no_rows()
        self._views = views = Views(cells, Slices(cells, spec), spec)
        try:
            self._survey = survey = self._task.survey(views, self._collector)
        except NoRows:
            raise self._no_rows() from None
        self._left_out = pl.concat([self._left_out, survey.left_out])
        refuse_too_many_views(len(survey.classes), len(views))
        shared = VERSION, list(METRICS), self._task.cache_key, survey.classes, survey.positive, views.slices.renamed
        checksums = self._collector.period_checksums()
        self._schedules = {
            folder: Periods(checksums, own.periods, spec, settings=(shared, own.settings))
            for folder, own in survey.by_period.items()
        }
        self._reused, self._periods = {}, {}
        for folder, schedule in self._schedules.items():
            finished = finished_periods(self._layout, folder) if self._layout else LIST_SCHEMA.to_frame()
            self._reused[folder] = reused = finished.join(schedule.signatures, "signature", "semi")
            listed = schedule.signatures.join(reused.drop("period"), "signature", "left", maintain_order="left")
            self._periods[folder] = listed.with_columns(
                pl.col("computed_in").fill_null(self._id), run_id=pl.lit(self._id)
            )
        self._all_time, self._by_period = self._tables(self._workspace, with_costly_table=bool(self._layout))
        self._all_time["left_out"] = [self._with_run_keys("left_out", self._left_out.lazy())]

    def _tables(self, workspace: Workspace, *, with_costly_table: bool) -> tuple[Parts, dict[str, Parts]]:
        """Those over all time, and for each folder those of the periods that are due."""
        all_time, by_period, too_coarse = Parts(list), {folder: Parts(list) for folder in self._schedules}, set()

        def add(views: Views, found: TableParts, parts: Parts) -> None:
            for table, rows in found:
                parts[table].append(self._with_run_keys(table, views.named(rows)))

        add(whole := self._views, self._task.compute(whole, workspace, with_costly_table), all_time)
        series = len(whole) * len(self._survey.classes) * max(1, len(self._spec.period_lengths))
        size = max(1, workspace.sizes.series_per_round // series)
        for folder, schedule in self._schedules.items():
            for due in schedule.rounds(self._reused[folder]["signature"], size):
                cells = self._collector.in_periods(due.needs, workspace.timeframe)
                views = Views(cells, whole.slices, self._spec, due.periods)
                try:
                    add(
                        views,
                        self._survey.by_period[folder].compute(views, workspace, with_costly_table),
                        by_period[folder],
                    )
                except TooCoarse:
                    too_coarse |= due.needs  # and go on, so that one more pass will do for all the rounds
        if too_coarse:
            raise TooCoarse(too_coarse)
        return all_time, by_period

    def _add_costly_table(self) -> None:
        table, workspace = (
            self._survey.costly_table,
            self._workspace._replace(runner=ThreadRunner(worker_count(self._spec))),
        )
        all_time, by_period = self._tables(workspace, with_costly_table=True)
        self._all_time[table] = all_time[table]
        for folder, parts in by_period.items():
            self._by_period[folder][table] = parts[table]

    def _no_rows(self) -> EvalcoreError:
        counts = self._left_out.group_by("reason").agg(pl.sum("rows")).sort("reason")
        reasons = [f"{rows:,} {LEFT_OUT_REASONS[reason]}" for reason, rows in counts.iter_rows()]
        first, last, _ = timeframe = self._workspace.timeframe
        if timeframe.is_bounded:
            reasons.append(
                f"only the periods {f'from {first} ' * (first.year > 1)}up to {last} count, by `lookback` or `as_of`"
            )
        elif self._task.files_pruned:
            reasons.append(f"the folders of {self._task.files_pruned:,} files did not pass `where`")
        elif self._spec.where and not reasons:
            reasons.append("it is empty, or none of its rows passed `where`")
        return EvalcoreError(
            f"There are no rows to evaluate in {self._task.source}: {', '.join(reasons) or 'it is empty'}. "
            "Check the source and the spec."
        )

    def _with_run_keys(self, table: str, rows: pl.LazyFrame) -> pl.LazyFrame:
        return conformed(table, rows.with_columns(evaluation=pl.lit(self._spec.name), run_id=pl.lit(self._id)))

    def _run_row(self, passed: bool) -> pl.DataFrame:
        spec, survey = self._spec, self._survey
        left_out = dict.fromkeys(LEFT_OUT_REASONS, 0) | dict(
            self._left_out.group_by("reason").agg(pl.sum("rows")).rows()
        )
        files = len({id(partition.file) for partition in self._task.partitions})
        row = {
            "task": survey.kind,
            "started_at": self._started,
            "finished_at": datetime.now(UTC),
            "as_of": self._as_of,
            "is_backfill": self._is_backfill,
            "models": survey.models,
            "classes": survey.classes,
            "positive": survey.positive,
            "rows_read": survey.rows_used + sum(left_out.values()),
            "rows_used": survey.rows_used,
            **{f"rows_{reason}": rows for reason, rows in left_out.items()},
            "files_read": len(self._collector.files_read),
            "files_reused": files - len(self._collector.files_read),
            "files_pruned": self._task.files_pruned,
            "passes": self._collector.passes,
            **survey.facts,
            "passed": passed,
            "unit": spec.unit,
            "level": spec.level,
            "spec": spec.model_dump_json(exclude_none=True),
            "versions": json.dumps({"evalcore": VERSION, "polars": pl.__version__, "duckdb": duckdb.__version__}),
            "format_version": FORMAT_VERSION,
        }
        return pl.DataFrame([row], SCHEMAS["runs"])
