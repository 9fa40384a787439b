"""Removing old runs and unused cache entries, when asked to."""

import shutil
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from evalcore.errors import EvalcoreError
from evalcore.layout import LOCK_FILE, RUN_ID, Layout
from evalcore.results.references import runs_with_references
from evalcore.results.store.periods import folders_in_use
from evalcore.results.store.reading import no_results
from evalcore.results.store.writing import RUN_TIME
from evalcore.tables import BY_PERIOD


class Pruned(NamedTuple):
    runs: list[Path]
    cache_entries: list[Path]


def prune(output: Path, *, keep: int | None = None, days: float | None = None, dry_run: bool = False) -> Pruned:
    """A run stays if it is among the latest `keep` or younger than `days`. With neither, all runs stay."""
    markers = [*output.glob("*/runs"), *output.glob(f"*/{LOCK_FILE}")]
    candidates = map(Layout, sorted({marker.parent for marker in markers}))
    layouts = [layout for layout in candidates if layout.lock.exists() or layout.run_folders()]
    if not layouts:
        raise no_results(output)
    pruned = Pruned([], [])
    for layout in layouts:
        try:
            # Taking the lock would write to the folder.
            with nullcontext() if dry_run else FileLock(layout.lock):
                runs, entries = _old_runs(layout, keep, days), _unused_entries(layout)
                pruned.runs.extend(runs)
                pruned.cache_entries.extend(entries)
                if not dry_run:
                    _remove(layout, runs, entries)
        except OSError as error:
            raise EvalcoreError(
                f"Cannot prune {layout.root}: {error.strerror}. Make it writable, or only list with --dry-run."
            ) from None
    return pruned


def _old_runs(layout: Layout, keep: int | None, days: float | None) -> list[Path]:
    if keep is None and days is None:
        return []
    regular = layout.regular_runs()
    # Without these, a gate would have nothing to fail by.
    needed = runs_with_references(regular)
    # Backfills do not count among the latest, and go with the runs of their time.
    oldest_kept = regular[-(keep or 1) :][0] if regular else layout.runs
    runs = [run for run in layout.run_folders() if run < oldest_kept and run not in needed]
    if days is None:
        return runs
    cutoff = f"{datetime.now(UTC) - timedelta(days=days):{RUN_TIME}}"
    return [run for run in runs if run.name < cutoff]


def _unused_entries(layout: Layout) -> list[Path]:
    in_use = set(layout.cache_in_use.read_text().split()) if layout.cache_in_use.exists() else set()
    return [path for path in sorted(layout.cache.rglob("*")) if path.is_file() and path.name not in in_use]


def _remove(layout: Layout, runs: list[Path], entries: list[Path]) -> None:
    shutil.rmtree(layout.staging, ignore_errors=True)
    for run in runs:
        # Out of sight first, so that no query finds part of it.
        shutil.rmtree(run.rename(layout.staging))
        shutil.rmtree(layout.bulk / run.name, ignore_errors=True)
    in_use = folders_in_use(layout, layout.run_folders())
    for folder in (folder for name in BY_PERIOD for folder in layout.root.glob(f"{name}/*")):
        if RUN_ID.fullmatch(folder.name) and folder not in in_use:
            shutil.rmtree(folder.rename(layout.staging))
    for entry in entries:
        entry.unlink()
