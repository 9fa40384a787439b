"""Joining labels that live in a table of their own, and may arrive late.

Each piece's keys are kept in the cache. Joining those to today's labels shows which pieces' labels have
changed, so that only these are read again.
"""

import glob
import uuid
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from evalcore.engine import Engine
from evalcore.errors import EvalcoreError, listing
from evalcore.labels import label_text
from evalcore.runner import Runner
from evalcore.sources import Column, Kind, Piece, Reading, Source
from evalcore.sources.joined import JoinedColumn, join_key, key_columns
from evalcore.spec.labels import LabelTable


class KeysJob(NamedTuple):
    piece: Piece
    reading: Reading
    columns: dict[str, Column]
    folder: Path


def copy_keys(job: KeysJob) -> Path:
    """Save a piece's keys, and its labels if they are asked for. The file's name holds its checksum."""
    import pyarrow.parquet as parquet

    def rows(frame: pl.DataFrame) -> pl.DataFrame:
        value = label_text(frame["label"]) if "label" in frame else pl.lit(None, pl.String)
        return join_key(frame).to_frame().with_columns(value=value)

    unfinished = job.folder / f"{uuid.uuid4().hex}.part"
    schema = pl.DataFrame(schema={"key": pl.String, "value": pl.String}).to_arrow().schema
    try:
        with parquet.ParquetWriter(unfinished, schema, compression="zstd", use_dictionary=["value"]) as writer:
            for block in job.reading.blocks(job.piece, job.columns):
                writer.write_table(rows(block.frame).to_arrow())
        is_reusable = job.piece.file.stamp and not job.piece.file.has_changed()
        stem = job.piece.fingerprint if is_reusable else unfinished.stem
        return unfinished.replace(job.folder / f"{stem}.{_checksum(unfinished)}.keys")
    finally:
        unfinished.unlink(missing_ok=True)


@dataclass(frozen=True)
class LabelJoin:
    source: Source
    table: LabelTable
    label: str
    engine: Engine
    runner: Runner
    scratch: Path

    def join(self, pieces: Sequence[Piece], reading: Reading, kept: Path) -> tuple[list[Piece], list[Path]]:
        """Return the pieces with their labels attached, and the files in `kept` that hold their keys."""
        labels = _as_patterns(self._copy_labels())
        self._refuse_repeats(labels)
        key_files = self._copy_keys(pieces, reading, kept)
        joined = self.scratch / "labelled.parquet"
        self.engine.register(pieces=pl.DataFrame({"file": [file.name for file in key_files]}).with_row_index("piece"))
        self.engine.execute(
            "labels/join", keys=_as_patterns(key_files), labels=labels, missing=self.table.missing, joined=str(joined)
        )
        digests = self.engine.query("labels/digests", joined=glob.escape(str(joined)))
        if not digests["has_matches"].any():
            self._refuse_strangers(labels, _as_patterns(key_files))
        found = {piece: (rows, digest) for piece, rows, _, digest in digests.iter_rows()}
        attached, first_row = [], 0
        for number, piece in enumerate(pieces):
            rows, digest = found.get(number, (0, 0))
            attached.append(piece._replace(joined=JoinedColumn("label", self.table.on, joined, first_row, digest)))
            first_row += rows
        return attached, key_files

    def _copy_labels(self) -> list[Path]:
        columns = key_columns(self.table.on) | {"label": Column(self.label, Kind.KEY)}
        jobs = [KeysJob(piece, self.source.reading, columns, self.scratch / "labels") for piece in self.source.pieces()]
        (self.scratch / "labels").mkdir()
        return list(self.runner.map(copy_keys, jobs))

    def _copy_keys(self, pieces: Sequence[Piece], reading: Reading, kept: Path) -> list[Path]:
        cached = {path.name.partition(".")[0]: path for path in kept.glob("*.keys")}
        files = {
            number: path
            for number, piece in enumerate(pieces)
            if (path := cached.get(piece.fingerprint)) and path.suffixes[0] == f".{_checksum(path)}"
        }
        unread = [number for number in range(len(pieces)) if number not in files]
        jobs = [KeysJob(pieces[number], reading, key_columns(self.table.on), kept) for number in unread]
        files |= zip(unread, self.runner.map(copy_keys, jobs), strict=True)
        return [files[number] for number in range(len(pieces))]

    def _refuse_strangers(self, *sides: list[str]) -> None:
        """With `missing`, keys that never match would make every row a negative."""
        ours, theirs = (self.engine.query("labels/some_keys", files=files)["key"] for files in sides)
        if len(ours) and len(theirs):
            raise EvalcoreError(
                f"No label in {self.source} matches a prediction on {listing(self.table.on)}. The labels have keys "
                f"such as {listing(ours)}, and the predictions {listing(theirs)}. Make them alike with `derive`."
            )

    def _refuse_repeats(self, labels: list[str]) -> None:
        for key, times, keys in self.engine.query("labels/repeated_keys", labels=labels).iter_rows():
            raise EvalcoreError(
                f"The labels in {self.source} repeat {keys:,} of their keys: {listing(self.table.on)} is "
                f"{listing(key.split(chr(31)))} in {times:,} rows. Keep one label for each key, with `labels.where` "
                "or beforehand, or add columns to `labels.on`."
            )


def _as_patterns(files: Iterable[Path]) -> list[str]:
    return [glob.escape(str(file)) for file in files]


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"
