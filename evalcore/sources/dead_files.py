"""Folders that keep files which are no longer, or not yet, part of their data. Those must not be counted."""

import json
import re
from collections.abc import Callable, Collection
from functools import cache

from evalcore.errors import EvalcoreError
from evalcore.sources.files import first_bytes
from evalcore.sources.iceberg import METADATA_FILE

MARKERS = ("_delta_log", "metadata", ".hoodie", "_spark_metadata")
HIVE_ACID = re.compile(r"base_\d+(_v\d+)?|(delete_)?delta_\d+_\d+.*")
TRANSACTION = re.compile(r"-tid-(\d+)-")


class Folders:
    """Paths are absolute, with / between their parts."""

    def __init__(self, names_in: Callable[[str], Collection[str]], root: str) -> None:
        """`root` is the folder that the user named."""
        self.names_in: Callable[[str], Collection[str]] = cache(lambda folder: set(names_in(folder)))
        self._root = root
        self._committed_by_stream = cache(self._find_committed_by_stream)
        self._removed_by_databricks = cache(self._find_removed_by_databricks)

    def is_iceberg_table(self, folder: str) -> bool:
        names = self.names_in(f"{folder}/metadata") if "metadata" in self.names_in(folder) else ()
        return any(map(METADATA_FILE.search, names))

    def is_live(self, path: str) -> bool:
        """By the logs of Spark's and Databricks' writers. A file that only its table can judge is refused."""
        folder, _, name = path.rpartition("/")
        if (committed := self._committed_by_stream(folder)) is not None:
            return name in committed
        if not (transaction := TRANSACTION.search(name)):
            return True
        names = self.names_in(folder)
        is_unfinished = f"_started_{transaction[1]}" in names and f"_committed_{transaction[1]}" not in names
        return not is_unfinished and name not in self._removed_by_databricks(folder)

    def _find_committed_by_stream(self, folder: str) -> set[str] | None:
        """The names of the files that a streaming job has committed in or above the folder, if it writes there."""
        self._refuse_table(folder)
        if "_spark_metadata" not in self.names_in(folder):
            return self._committed_by_stream(folder.rpartition("/")[0]) if "/" in folder else None
        log = f"{folder}/_spark_metadata"
        batches = sorted(
            (int(name.partition(".")[0]), name) for name in self.names_in(log) if re.fullmatch(r"\d+(\.compact)?", name)
        )
        start = max((number for number, name in batches if name.endswith(".compact")), default=0)
        lines = (
            line for number, name in batches if number >= start for line in _read(f"{log}/{name}").splitlines()[1:]
        )
        return {json.loads(line)["path"].rpartition("/")[2] for line in lines}

    def _find_removed_by_databricks(self, folder: str) -> set[str]:
        commits = (name for name in self.names_in(folder) if name.startswith("_committed_"))
        return {
            removed for name in commits for removed in json.loads(_read(f"{folder}/{name}") or "{}").get("removed", ())
        }

    def _refuse_table(self, folder: str) -> None:
        names = self.names_in(folder)
        if "_delta_log" in names or self.is_iceberg_table(folder):
            kind = "a Delta" if "_delta_log" in names else "an Iceberg"
            raise EvalcoreError(
                f"The source is part of {kind} table, whose folder also keeps deleted rows. "
                f"Give {folder} as the source, and choose rows with `where`."
            )
        is_acid = folder.startswith(self._root) and sum(bool(HIVE_ACID.fullmatch(name)) for name in names) > 1
        if is_acid or ".hoodie" in names:
            raise EvalcoreError(
                f"{folder} is a {'transactional Hive' if is_acid else 'Hudi'} table, whose folder also keeps deleted "
                "rows. Export its current rows as Parquet, or convert it to Delta or Iceberg."
            )


def _read(path: str) -> str:
    return first_bytes(path, -1).decode()
