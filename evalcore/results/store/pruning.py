"""Removing old runs and unused cache entries, when asked to."""

import math
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.layout import LOCK_FILE, RESULT_FOLDERS, RUN_ID, Layout, published_runs
from evalcore.paths import AnyPath, files_below, remove_files
from evalcore.results.references import runs_with_references
from evalcore.results.store.periods import folders_in_use
from evalcore.results.store.reading import no_results
from evalcore.results.store.stores import Store, open_store
from evalcore.results.store.writing import RUN_TIME

DAYS_TO_FINISH = 1


class Pruned(NamedTuple):
    runs: list[AnyPath]
    cache_entries: list[AnyPath]


def prune(output: AnyPath, *, keep: int | None = None, days: float | None = None, dry_run: bool = False) -> Pruned:
    """A run stays if it is among the latest `keep` or younger than `days`. With neither, all runs stay."""
    if days is not None and math.isnan(days):
        raise EvalcoreError("--days takes a number.")
    pruned = Pruned([], [])
    for root in _evaluations(output):
        try:
            # Taking the lock would write to the folder.
            with nullcontext() if dry_run else open_store(root) as store:
                runs, entries = _old_runs(Layout(root), keep, days), _unused_entries(Layout(root))
                pruned.runs.extend(runs)
                pruned.cache_entries.extend(entries)
                if store:
                    _remove(store, runs)
                    remove_files(entries)
        except OSError as error:
            raise EvalcoreError(
                f"Cannot prune {root}: {error.strerror}. Make it writable, or only list with --dry-run."
            ) from None
    return pruned


def _evaluations(output: AnyPath) -> list[AnyPath]:
    """Those that have a run, or have begun one."""
    roots = {lock.parent for lock in output.glob(f"*/{LOCK_FILE}")}
    roots |= {lease.parent.parent for lease in output.glob(f"*/{LOCK_FILE}/*")}
    roots |= {run.parent.parent for run in published_runs(output)}
    if not roots:
        raise no_results(output)
    return sorted(roots, key=str)


def _old_runs(layout: Layout, keep: int | None, days: float | None) -> list[AnyPath]:
    if keep is None and days is None:
        return []
    regular = layout.regular_runs
    # Without these, a gate would have nothing to fail by.
    needed = runs_with_references(regular)
    # Backfills do not count among the latest, and go with the runs of their time.
    oldest_kept = regular[-(keep or 1) :][0].name if regular else ""
    runs = [run for run in layout.run_folders if run.name < oldest_kept and run not in needed]
    if days is None:
        return runs
    cutoff = f"{datetime.now(UTC) - timedelta(days=days):{RUN_TIME}}"
    return [run for run in runs if run.name < cutoff]


def _unused_entries(layout: Layout) -> list[AnyPath]:
    in_use = set(layout.cache_in_use.read_bytes().decode().split()) if layout.cache_in_use.exists() else set()
    return [path for path in files_below(layout.cache) if path.name not in in_use]


def _remove(store: Store, runs: list[AnyPath]) -> None:
    """Also whatever no remaining run refers to, such as the files of one that was killed before it appeared."""
    for run in runs:
        store.remove(run)
    layout = Layout(store.layout.root)
    remaining = layout.run_folders
    in_use = {*remaining, *(layout.bulk / run.name for run in remaining), *folders_in_use(layout, remaining)}
    folders = {file.parent for name in RESULT_FOLDERS for file in (layout.root / name).glob("*/*")}
    # A writer may have stalled just before its last upload, which would make the run appear after all.
    recent = f"{datetime.now(UTC) - timedelta(days=DAYS_TO_FINISH):{RUN_TIME}}"
    unfinished = {run.name for run in folders - in_use if run.parent == layout.runs and run.name > recent}
    for folder in folders - in_use:
        if RUN_ID.fullmatch(folder.name) and folder.name not in unfinished:
            store.remove(folder)
