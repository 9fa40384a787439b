"""Where things lie in an output folder. `sql/store/` reads the same layout."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

LOCK_FILE = ".evalcore-lock"
RESULT_FOLDERS = ("runs", "bulk", "periods", "drift")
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


@dataclass(frozen=True)
class Layout:
    """The folder of one evaluation."""

    root: Path

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def bulk(self) -> Path:
        return self.root / "bulk"

    @property
    def cache(self) -> Path:
        return self.root / ".cache"

    @property
    def cache_in_use(self) -> Path:
        """Lists the cache entries behind the latest run."""
        return self.root / ".cache-in-use"

    @property
    def staging(self) -> Path:
        return self.root / ".staging"

    @property
    def lock(self) -> Path:
        return self.root / LOCK_FILE

    def run_folders(self) -> list[Path]:
        """The published runs, oldest first."""
        return sorted(file.parent for file in self.runs.glob("*/runs.parquet") if RUN_ID.fullmatch(file.parent.name))

    def regular_runs(self) -> list[Path]:
        """Those that are no backfills. The last is the latest result."""
        backfills = {file.parent for file in self.runs.glob(f"*/{BACKFILL_FILE}")}
        return [run for run in self.run_folders() if run not in backfills]
