"""Running an evaluation from the command line, in this process or as a flow."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from evalcore.errors import GateFailed
from evalcore.garbage import without_garbage_collection


def run_here(spec_class_name: str, keys: dict[str, Any]) -> None:
    with _importing():
        import evalcore.spec

        spec = evalcore.spec.parse_spec(getattr(evalcore.spec, spec_class_name), keys)
        _limit_threads(spec.threads)
        from evalcore.pipeline import run_evaluation

    result = run_evaluation(spec)
    if not result.passed:
        raise GateFailed(repr(result))
    click.echo(repr(result))


def run_flow(spec_file: Path, as_of: str | None = None) -> None:
    with _importing():
        from evalcore.spec import load_spec

        _limit_threads(load_spec(spec_file, as_of).threads)  # and a bad spec is refused before Prefect starts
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
