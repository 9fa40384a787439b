"""Running an evaluation from the command line, in this process or as a flow."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from evalcore.errors import GateFailed
from evalcore.garbage import without_garbage_collection
lazy from evalcore import spec as specs


def run_here(spec_class_name: str, keys: dict[str, Any]) -> None:
    _run(lambda: specs.parse_spec(getattr(specs, spec_class_name), keys))


def run_file_here(spec_file: Path, as_of: str | None) -> None:
    _run(lambda: specs.load_spec(spec_file, as_of))


def _run(make_spec: Callable[[], specs.Spec]) -> None:
    with _importing():
        spec = make_spec()
        _limit_threads(spec.threads)
        from evalcore.pipeline import run_evaluation

    result = run_evaluation(spec)
    if not result.passed:
        raise GateFailed(repr(result))
    click.echo(repr(result))


def run_flow(spec_file: Path, as_of: str | None = None) -> None:
    with _importing():
        _limit_threads(specs.load_spec(spec_file, as_of).threads)  # and a bad spec is refused before Prefect starts
        from evalcore.flows.evaluation import run_spec_file

    click.echo(run_spec_file(spec_file, as_of))


@contextmanager
def _importing() -> Iterator[None]:
    """Modules last as long as the process, and searching them for garbage would take a sixth of a small run."""
    with without_garbage_collection():
        yield
        gc.freeze()


def _limit_threads(threads: int | None) -> None:
    if threads:  # Polars reads this once, as it starts
        os.environ["POLARS_MAX_THREADS"] = str(threads)
