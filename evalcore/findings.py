"""What an evaluation of any task hands over for publishing."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl


@dataclass
class Findings:
    tables: dict[str, list[pl.LazyFrame]]
    """Parts of the result tables, without the run's keys."""
    task: str
    classes: list[str]
    rows_used: int
    files_read: int
    files_reused: int = 0
    passes: int = 1
    counts: dict[str, int] = field(default_factory=dict)
    """Further columns of `runs`."""
    positive: str | None = None
    paired_tests: list[pl.LazyFrame] = field(default_factory=list)
    cache_entries: list[Path] = field(default_factory=list)
