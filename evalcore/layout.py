"""Where things lie in an output folder or bucket. `sql/store/` reads the same layout."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property

from evalcore.paths import AnyPath

LOCK_FILE = ".evalcore-lock"
RESULT_FOLDERS = ("runs", "bulk", "periods", "drift")
RUN_FILE = "runs.parquet"
"""A run is published once its folder has this file."""
BACKFILL_FILE = "backfill"
"""An empty file in the folder of a run whose `as_of` lay before the latest run's time."""
RUN_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{6}")
"""A folder of any other name, such as a copy of a run, is the user's: it is neither read nor removed."""


def file_name(text: str) -> str:
    """A name that is safe on every file system, and that no other text gets."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", text):
        return text
    readable = re.sub(r"[^\w-]+", "_", text).strip("_-")[:40]
    return f"{readable}.{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip(".")


def published_runs(output: AnyPath) -> set[AnyPath]:
    """Their folders, for all the evaluations."""
    return _published(output, "*/runs/*")


def _published(folder: AnyPath, pattern: str) -> set[AnyPath]:
    return {file.parent for file in folder.glob(f"{pattern}/{RUN_FILE}") if RUN_ID.fullmatch(file.parent.name)}


@dataclass(frozen=True)
class Layout:
    """The folder of one evaluation."""

    root: AnyPath

    @property
    def runs(self) -> AnyPath:
        return self.root / "runs"

    @property
    def bulk(self) -> AnyPath:
        return self.root / "bulk"

    @property
    def cache(self) -> AnyPath:
        return self.root / ".cache"

    @property
    def cache_in_use(self) -> AnyPath:
        """Lists the cache entries behind the latest run."""
        return self.root / ".cache-in-use"

    @cached_property
    def run_folders(self) -> list[AnyPath]:
        """The runs that were published when this was first asked, oldest first."""
        return sorted(_published(self.runs, "*"), key=str)

    @cached_property
    def regular_runs(self) -> list[AnyPath]:
        """Those that are no backfills. The last is the latest result."""
        backfills = {file.parent for file in self.runs.glob(f"*/{BACKFILL_FILE}")}
        return [run for run in self.run_folders if run not in backfills]
