"""Where things lie in an output folder. `sql/store/` reads the same layout."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import polars as pl

LOCK_FILE = ".evalcore-lock"
RESULT_FOLDERS = ("runs", "bulk")


def file_name(text: str) -> str:
    """A name that is safe on every file system, and that no other text gets."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", text):
        return text
    readable = re.sub(r"[^\w-]+", "_", text).strip("_-")[:40]
    return f"{readable}.{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip(".")


class PastRun(NamedTuple):
    folder: Path
    started_at: datetime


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
        return sorted(file.parent for file in self.runs.glob("*/runs.parquet"))

    def last_passed(self) -> PastRun | None:
        """The latest run that passed all its gates."""
        for folder in reversed(self.run_folders()):
            run = pl.read_parquet(folder / "runs.parquet", glob=False, hive_partitioning=False)
            if run["passed"].item():
                return PastRun(folder, run["started_at"].item())
        return None
