"""The `evalcore` command. Its lazy imports let `--help` answer at once."""

import io
import os
import shlex
import shutil
import sys
import traceback
from pathlib import Path
from typing import Any, cast

import click

from evalcore.cli import options
from evalcore.cli.detection import evaluate_detection
from evalcore.cli.running import run_file_here, run_flow, run_here
from evalcore.cli.signals import unwinding_on_signals
from evalcore.errors import EvalcoreError, GateFailed, OutsideFault, without_credentials
lazy from evalcore.cli.printing import print_query
lazy from evalcore.demo import write_demo
lazy from evalcore.flows.scheduling import deploy_specs, serve_specs
lazy from evalcore.paths import as_output
lazy from evalcore.results.store import pruning

GATE_FAILED, BAD_INPUT, OTHER_FAILURE = 1, 2, 3


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="evalcore")
def commands() -> None:
    """Model evaluation at warehouse scale.

    Exit status: 0 done, 1 a gate failed, 2 bad spec or input, 3 anything else.
    """


@commands.command()
@click.option("--output", type=Path, default="results", show_default=True, help="Where to publish.")
def demo(output: Path) -> None:
    """Make a sample log and run the flow on it."""
    os.environ.setdefault("PREFECT_LOGGING_LEVEL", "WARNING")
    click.echo("Running the flow. Prefect's temporary server takes a while to start.", err=True)
    run_flow(write_demo(output))
    query = ["query", str(output), "select model, metric, value from metrics limit 15"]
    click.echo(f"Next, open report.html in that folder, or try: {shlex.join([_own_command(), *query])}", err=True)


def _own_command() -> str:
    return "evalcore" if shutil.which("evalcore") else str(Path(sys.executable).with_name("evalcore"))


@commands.command()
@click.argument("spec", type=Path)
@options.as_of
@click.option("--local", is_flag=True, help="Run in this process without Prefect, as in CI.")
def run(spec: Path, as_of: str | None, local: bool) -> None:
    """Run a spec file as a Prefect flow."""
    (run_file_here if local else run_flow)(spec, as_of)


@commands.command()
@click.argument("source", nargs=-1, required=True)
@options.classification
@options.common
def evaluate(**given: Any) -> None:
    """Evaluate classifiers on files, folders, globs or URLs."""
    run_here("ClassificationSpec", options.spec_keys(given))


commands.add_command(evaluate_detection, "evaluate-detection")


@commands.command()
@click.argument("output")
@click.argument("sql")
@click.option("--format", "style", type=click.Choice(["table", "csv", "json"]), default="table")
def query(output: str, sql: str, style: str) -> None:
    """Run SQL over the results in a folder or a bucket."""
    print_query(output, sql, style)


@commands.command()
@click.argument("specs", type=Path, nargs=-1, required=True)
def serve(specs: tuple[Path, ...]) -> None:
    """Run spec files on their schedules, until stopped."""
    serve_specs(specs)


@commands.command()
@click.argument("specs", type=Path, nargs=-1, required=True)
@click.option("--work-pool", required=True, help="An existing Prefect work pool.")
def deploy(specs: tuple[Path, ...], work_pool: str) -> None:
    """Deploy spec files to a Prefect work pool."""
    for name in deploy_specs(specs, work_pool):
        click.echo(f"Deployed {name}")


@commands.command()
@click.argument("output")
@click.option("--keep", type=click.IntRange(1), help="Keep this many of each evaluation's latest runs.")
@click.option("--days", type=click.FloatRange(0, 36_500), help="Keep the runs of this many days.")
@click.option("--dry-run", is_flag=True, help="List what would be removed.")
def prune(output: str, keep: int | None, days: float | None, dry_run: bool) -> None:
    """Remove unused cache entries and, with --keep or --days, old runs."""
    runs, entries = pruning.prune(as_output(output), keep=keep, days=days, dry_run=dry_run)
    for folder in runs:
        click.echo(folder)
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {len(runs)} runs and {len(entries)} cache entries.")


def main() -> None:
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")  # on Windows, a pipe gets a code page
    try:
        with unwinding_on_signals():
            commands.main(prog_name="evalcore", standalone_mode=False)
    except GateFailed as failure:
        click.echo(failure)
        sys.exit(GATE_FAILED)
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except EvalcoreError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(OTHER_FAILURE if isinstance(error, OutsideFault) else BAD_INPUT)
    except click.Abort:
        sys.exit(OTHER_FAILURE)
    except Exception:
        click.echo(without_credentials(traceback.format_exc()), err=True)
        sys.exit(OTHER_FAILURE)
