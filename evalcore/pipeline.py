"""One run from start to finish. The Python call, the commands and the flows all come through here."""

import json
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

import duckdb
import polars as pl

from evalcore.findings import Findings
from evalcore.layout import Layout
from evalcore.results.comparisons import compare
from evalcore.results.gates import judge_gates
from evalcore.results.pictures import add_pictures
from evalcore.results.result import Result
from evalcore.results.store.writing import explaining_a_full_disk, locked, new_run_id, publish
from evalcore.runner import Runner, ThreadRunner, worker_count
from evalcore.spec import ClassificationSpec, DetectionSpec, Spec
from evalcore.tables import FORMAT_VERSION, LEFT_OUT_REASONS, SCHEMAS, conformed
from evalcore.tasks.classification.evaluation import evaluate_classifiers


def run_evaluation(spec: Spec, runner: Runner | None = None, *, wait: bool = True) -> Result:
    """If another run of this evaluation is under way, wait for it, or else raise `AlreadyRunning`."""
    runner = runner or ThreadRunner(worker_count(spec))
    holding = locked(spec.output, spec.name, wait=wait) if spec.output else nullcontext()
    with explaining_a_full_disk(spec.output), holding as layout:
        started = datetime.now(UTC)
        findings = _evaluate(spec, runner, layout.cache if layout else None)
        run_id = new_run_id(started, layout.run_folders() if layout else ())
        result = Result(_with_decisions(spec, findings, run_id, started, layout))
        if layout:
            result.path = publish(layout, result, partial(_add_pictures, result), findings.cache_entries)
        return result


def _evaluate(spec: Spec, runner: Runner, cache: Path | None) -> Findings:
    if isinstance(spec, ClassificationSpec):
        return evaluate_classifiers(spec, runner, cache)
    from evalcore.tasks.detection.evaluation import evaluate_detectors

    assert isinstance(spec, DetectionSpec)
    return evaluate_detectors(spec, runner, cache)


def _with_decisions(
    spec: Spec, findings: Findings, run_id: str, started: datetime, layout: Layout | None
) -> dict[str, list[pl.LazyFrame]]:
    """Every result table: what the task found, and the comparisons and gates that follow from it."""

    def finished(table: str, parts: list[pl.LazyFrame]) -> list[pl.LazyFrame]:
        keys = {"evaluation": pl.lit(spec.name), "run_id": pl.lit(run_id)}
        return [conformed(table, part.with_columns(**keys)) for part in parts] or [pl.LazyFrame(schema=SCHEMAS[table])]

    tables = {table: finished(table, findings.tables.get(table, [])) for table in SCHEMAS}
    metrics = pl.concat(tables["metrics"])
    if spec.baseline:
        z = spec.z if isinstance(spec, ClassificationSpec) else 0
        tables["comparisons"] = finished("comparisons", [compare(metrics, spec.baseline, findings.paired_tests, z)])
    checks = judge_gates(spec, metrics, findings.task, started, layout)
    tables["gates"] = finished("gates", [check.lazy() for check in checks])
    passed = all(check["passed"].all() for check in checks)
    tables["runs"] = finished("runs", [_run_row(spec, findings, started, passed).lazy()])
    return tables


def _add_pictures(result: Result, folder: Path) -> None:
    add_pictures(result, folder)


def _run_row(spec: Spec, findings: Findings, started: datetime, passed: bool) -> pl.DataFrame:
    left_out = dict.fromkeys(LEFT_OUT_REASONS, 0)
    for part in findings.tables.get("left_out", []):
        for reason, rows in part.select("reason", "rows").collect().iter_rows():
            left_out[reason] += rows
    versions = {"evalcore": version("evalcore"), "polars": pl.__version__, "duckdb": duckdb.__version__}
    row = {
        "task": findings.task,
        "started_at": started,
        "finished_at": datetime.now(UTC),
        "classes": findings.classes,
        "positive": findings.positive,
        "rows_read": findings.rows_used + sum(left_out.values()),
        "rows_used": findings.rows_used,
        **{f"rows_{reason}": rows for reason, rows in left_out.items()},
        "files_read": findings.files_read,
        "files_reused": findings.files_reused,
        "passes": findings.passes,
        **findings.counts,
        "passed": passed,
        "level": spec.level if isinstance(spec, ClassificationSpec) else None,
        "spec": spec.model_dump_json(exclude_none=True),
        "versions": json.dumps(versions),
        "format_version": FORMAT_VERSION,
    }
    return pl.DataFrame([row])
