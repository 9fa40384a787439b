"""Tallies on disk: how a task hands over its result, and what lets a later run skip the file.

An entry is a zip file, which gives each frame a checksum. It holds the tallies of one chunk with its pieces
kept apart, so that the entry still serves the others when one of them changes.
"""

import hashlib
import io
import json
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.jobs import TallyJob
from evalcore.tasks.classification.merge import Merged
from evalcore.tasks.classification.plan import Plan
from evalcore.tasks.classification.raw_scores import RawScores
from evalcore.tasks.classification.tally import Tally

TALLY_LAYOUT = 2
"""Raise this when the content or meaning of a tally changes. Older entries are then rebuilt."""
DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr((TALLY_LAYOUT, *parts)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Entry:
    path: Path
    fingerprints: list[str | None]
    """Of its pieces. None for a piece that no later run may rely on."""
    bins: list[Bins] | None
    """None if it holds raw scores."""

    def serves(self, bins: Sequence[Bins] | None) -> bool:
        """Whether it is fine enough, and undamaged."""
        if self.bins and not (bins and all(map(Bins.covers, self.bins, bins))):
            return False
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.testzip() is None
        except DAMAGE:
            return False


class Share(NamedTuple):
    """What a run takes from an entry."""

    path: Path
    pieces: list[int] | None = None

    def add_to(self, merged: Merged) -> None:
        for tally in read_tallies(self.path):
            merged.add(tally, self.pieces)


class SaveJob(NamedTuple):
    job: TallyJob
    folder: Path


class MergeJob(NamedTuple):
    shares: Sequence[Share]
    plan: Plan
    bins: Sequence[Bins]
    folder: Path


def tally_chunk(work: SaveJob) -> Path:
    def fingerprints() -> list[str | None]:
        return [
            piece.fingerprint if piece.file.stamp and not piece.file.has_changed() else None
            for piece in work.job.pieces
        ]

    return write_entry(_new_name(work.folder), work.job.tallies(), work.job.bins, fingerprints)


def merge_tallies(work: MergeJob) -> Share:
    merged = Merged(work.plan, work.bins)
    for share in work.shares:
        share.add_to(merged)
    return Share(write_entry(_new_name(work.folder), [merged.as_tally()], work.bins, list))


def write_entry(
    path: Path, tallies: Iterable[Tally], bins: Sequence[Bins] | None, fingerprints: Callable[[], list[str | None]]
) -> Path:
    """The entry appears only once it is complete. `fingerprints` is asked after the tallies are made."""
    unfinished = path.with_suffix(".part")
    try:
        with zipfile.ZipFile(unfinished, "w") as archive:
            index = {
                "batches": [_write_tally(archive, str(batch), tally) for batch, tally in enumerate(tallies)],
                "bins": [asdict(model_bins) for model_bins in bins or ()],
                "fingerprints": fingerprints(),
            }
            archive.writestr("index.json", json.dumps(index))
        return unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read_tallies(path: Path) -> Iterator[Tally]:
    with zipfile.ZipFile(path) as archive:

        def read(name: str) -> pl.DataFrame:
            return pl.read_ipc_stream(archive.read(name))

        def read_raw(name: str) -> RawScores:
            members = (f"{name}/{field}" for field in RawScores._fields)
            return RawScores(*(np.load(archive.open(member)) for member in members if member in present))

        index, present = json.loads(archive.read("index.json")), set(archive.namelist())
        read_scores = read if index["bins"] else read_raw
        for batch, models in enumerate(index["batches"]):
            cells, outcomes, left_out = (read(f"{batch}/{name}") for name in Tally._fields[:3])
            scores = ((model, read_scores(f"{batch}/scores/{part}")) for part, model in enumerate(models))
            yield Tally(cells, outcomes, left_out, scores)


def open_entry(path: Path) -> Entry | None:
    """None if it is absent or damaged, in which case it gets rebuilt."""
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read("index.json"))
    except DAMAGE:
        return None
    bins = [
        Bins(tuple(fields["cuts"]), fields["bits"], tuple(fields["zone_starts"]), tuple(fields["zone_shifts"]))
        for fields in index["bins"]
    ]
    return Entry(path, index["fingerprints"], bins or None)


def find_entries(folder: Path, fingerprints: set[str]) -> list[Entry]:
    """The entries that hold any of these pieces, newest first."""
    paths = sorted(folder.glob("*.zip"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    return [entry for entry in map(open_entry, paths) if entry and fingerprints.intersection(entry.fingerprints)]


def _new_name(folder: Path) -> Path:
    return folder / f"{uuid.uuid4().hex}.zip"


def _write_tally(archive: zipfile.ZipFile, batch: str, tally: Tally) -> list[int]:
    def write(name: str, frame: pl.DataFrame) -> None:
        encoded = io.BytesIO()
        frame.write_ipc_stream(encoded, compression="lz4")
        archive.writestr(f"{batch}/{name}", encoded.getbuffer())

    for name, frame in zip(Tally._fields, (tally.cells, tally.outcomes, tally.left_out), strict=False):
        write(name, frame)
    models = []
    for part, (model, scores) in enumerate(tally.scores):
        if isinstance(scores, RawScores):
            for field, values in scores._asdict().items():
                if values is not None:
                    with archive.open(f"{batch}/scores/{part}/{field}", "w") as member:
                        np.save(member, values)
        else:
            write(f"scores/{part}", scores)
        models.append(model)
    return models
