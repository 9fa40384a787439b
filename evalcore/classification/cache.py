"""Tallies on disk: how a task hands over its result, and what lets a later run skip the file.

An entry is a zip file, which gives each frame a checksum. It holds the tallies of one chunk with its pieces
kept apart, so that the entry still serves the others when one of them changes.
"""

import hashlib
import io
import json
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from evalcore.classification.bins import Bins
from evalcore.classification.tally import Tally, TallyJob
from evalcore.sources import Piece

TALLY_LAYOUT = 1
"""Raise this when the content or meaning of a tally changes. Older entries are then rebuilt."""


def digest(*parts: object) -> str:
    return hashlib.sha256(repr((TALLY_LAYOUT, *parts)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Entry:
    path: Path
    fingerprints: list[str | None]
    """Of its pieces. None for a piece that no later run may rely on."""
    bins: list[Bins]

    def is_whole(self) -> bool:
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.testzip() is None
        except DAMAGE:
            return False

    def tallies(self) -> Iterator[Tally]:
        with zipfile.ZipFile(self.path) as archive:

            def read(name: str) -> pl.DataFrame:
                return pl.read_ipc_stream(archive.read(name))

            for batch, models in enumerate(json.loads(archive.read("index.json"))["batches"]):
                cells, outcomes, left_out = (read(f"{batch}/{name}") for name in Tally._fields[:3])
                scores = ((model, read(f"{batch}/scores/{part}")) for part, model in enumerate(models))
                yield Tally(cells, outcomes, left_out, scores)


DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile)


@dataclass(frozen=True)
class SaveJob:
    job: TallyJob
    folder: Path


def tally_chunk(work: SaveJob) -> Path:
    """Tally a chunk into a new entry. It appears under its name only once it is complete."""
    job = work.job
    path = work.folder / f"{uuid.uuid4().hex}.zip"
    unfinished = path.with_suffix(".part")
    try:
        with zipfile.ZipFile(unfinished, "w") as archive:
            batches = [_write_tally(archive, str(batch), tally) for batch, tally in enumerate(job.tallies())]
            index = {
                "batches": batches,
                "bins": [asdict(bins) for bins in job.bins if bins],
                "fingerprints": [
                    piece.fingerprint if piece.file.stamp and not piece.file.has_changed() else None
                    for piece in job.pieces
                ],
            }
            archive.writestr("index.json", json.dumps(index))
        return unfinished.rename(path)
    finally:
        unfinished.unlink(missing_ok=True)


def open_entry(path: Path) -> Entry:
    with zipfile.ZipFile(path) as archive:
        index = json.loads(archive.read("index.json"))
    bins = [
        Bins(**{key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()})
        for fields in index["bins"]
    ]
    return Entry(path, index["fingerprints"], bins)


def find_entries(folder: Path, pieces: Sequence[Piece]) -> list[Entry]:
    """The entries that hold any of `pieces`, newest first. A damaged one is passed over, and so rebuilt."""
    wanted = {piece.fingerprint for piece in pieces}
    entries = []
    for path in sorted(folder.glob("*.zip"), key=lambda path: path.stat().st_mtime_ns, reverse=True):
        try:
            entry = open_entry(path)
        except DAMAGE:
            continue
        if wanted.intersection(entry.fingerprints):
            entries.append(entry)
    return entries


def _write_tally(archive: zipfile.ZipFile, batch: str, tally: Tally) -> list[int]:
    def write(name: str, frame: pl.DataFrame) -> None:
        encoded = io.BytesIO()
        frame.write_ipc_stream(encoded, compression="lz4")
        archive.writestr(f"{batch}/{name}", encoded.getbuffer())

    for name, frame in zip(Tally._fields, (tally.cells, tally.outcomes, tally.left_out), strict=False):
        write(name, frame)
    models = []
    for part, (model, frame) in enumerate(tally.scores):
        write(f"scores/{part}", frame)
        models.append(model)
    return models
