"""One run from start to finish. The Python call, the commands and the flows all come through here."""

import json
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

import duckdb
import polars as pl

from evalcore.classification.evaluation import evaluate_classifiers
from evalcore.findings import Findings
from evalcore.result import Result
from evalcore.runner import Runner, ThreadRunner, worker_count
from evalcore.spec import ClassificationSpec, Spec
from evalcore.store.writing import explaining_a_full_disk, locked, new_run_id, publish
from evalcore.tables import FORMAT_VERSION, LEFT_OUT_REASONS, SCHEMAS, conformed


def run_evaluation(spec: Spec, runner: Runner | None = None, *, wait: bool = True) -> Result:
    """If another run of this evaluation is under way, wait for it, or else raise `AlreadyRunning`."""
    runner = runner or ThreadRunner(worker_count(spec))
    holding = locked(spec.output, spec.name, wait=wait) if spec.output else nullcontext()
    with explaining_a_full_disk(spec.output), holding as layout:
        started = datetime.now(UTC)
        assert isinstance(spec, ClassificationSpec)
        findings = evaluate_classifiers(spec, runner, layout.cache if layout else None)
        findings.tables["runs"] = [_run_row(spec, findings, started).lazy()]
        run_id = new_run_id(started, layout.run_folders() if layout else ())
        result = Result(_whole_tables(findings, spec.name, run_id))
        if layout:
            result.path = publish(layout, result, partial(_add_pictures, result), findings.cache_entries)
        return result


def _add_pictures(result: Result, folder: Path) -> None:
    from evalcore.plots import save_all  # Matplotlib is slow to import

    save_all(result, folder / "plots")


def _whole_tables(findings: Findings, name: str, run_id: str) -> dict[str, list[pl.LazyFrame]]:
    keys = {"evaluation": pl.lit(name), "run_id": pl.lit(run_id)}
    return {
        table: [conformed(table, part.with_columns(**keys)) for part in findings.tables.get(table, [])]
        or [pl.LazyFrame(schema=schema)]
        for table, schema in SCHEMAS.items()
    }


def _run_row(spec: Spec, findings: Findings, started: datetime) -> pl.DataFrame:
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
        "spec": spec.model_dump_json(exclude_none=True),
        "versions": json.dumps(versions),
        "format_version": FORMAT_VERSION,
    }
    return pl.DataFrame([row])
