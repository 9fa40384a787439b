"""YOLO's folders: a text file of normalised boxes for each image, and a file of class names."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl
lazy import yaml

from evalcore.errors import EvalcoreError, listing
from evalcore.sources import DataFile
from evalcore.sources.files import is_hidden
from evalcore.tasks.detection.reading.boxes import COORDINATES, BoxBatch

FILES_PER_PART = 5_000
NAMES_FILE = "classes.txt"
"""Labelling tools leave this among the labels."""


def files_below(folders: Sequence[str], suffixes: Sequence[str] | None = None) -> list[Path]:
    """Folders are hidden as for any source. Files only by a dot, since cameras write names like _DSC0001."""
    found = []
    for folder in map(Path, folders):
        if not folder.is_dir():
            raise EvalcoreError(f"{folder} is not a folder on this machine. Check the path.")
        below: list[Path] = []
        for parent, children, names in os.walk(folder):
            children[:] = [child for child in children if not is_hidden((child,))]
            below += (Path(parent, name) for name in names if not name.startswith("."))
        found += sorted((path for path in below if suffixes is None or path.suffix.lower() in suffixes), key=str)
    return found


def label_files(folders: Sequence[str]) -> list[Path]:
    files = []
    for folder in folders:
        present = [path for path in files_below([folder]) if path.name != NAMES_FILE]
        labels = [path for path in present if path.suffix.lower() == ".txt"]
        if present and not labels:
            raise EvalcoreError(
                f"{folder} has files such as {present[0].name}, but none of YOLO's .txt files. Give the folder "
                "of labels, which Ultralytics writes with save_txt=True, or an empty one if nothing was found."
            )
        files += labels
    seen: dict[str, Path] = {}
    for path in files:
        if seen.setdefault(path.stem, path) != path:
            raise EvalcoreError(
                f"{seen[path.stem]} and {path} are both for the image {path.stem!r}. Give the folder of one "
                "split or one run, or rename the files."
            )
    return files


@dataclass(frozen=True)
class YoloPart:
    files: list[Path]
    encoding: str
    is_truth: bool
    size = 0

    @cached_property
    def file(self) -> DataFile:
        return DataFile(str(self.files[0].parent) if self.files else "the folder", "yolo")

    def batches(self) -> Iterator[BoxBatch]:
        files = pl.DataFrame(
            {
                "file": map(str, self.files),
                "image": [path.stem for path in self.files],
                "line": [read_text(path, self.encoding) for path in self.files],
            },
            dict.fromkeys(("file", "image", "line"), pl.String),
        )
        lines = files.with_columns(pl.col("line").str.extract_all(r"\S[^\r\n]*")).explode("line", empty_as_null=False)
        names = ["class", *COORDINATES, *([] if self.is_truth else ["score"])]
        fields = lines["line"].str.extract_all(r"\S+")
        rows = lines.with_columns(
            fields.list.get(number, null_on_oob=True).cast(pl.Float64, strict=False).alias(name)
            for number, name in enumerate(names)
        )
        malformed = rows.filter((fields.list.len() != len(names)) | pl.any_horizontal(pl.col(names).is_null()))
        if malformed.height:
            raise self._malformed(malformed["file"][0], malformed["line"][0])
        yield BoxBatch(rows.drop("line"), "cxcywh", self.file.location)

    def _malformed(self, file: str, line: str) -> EvalcoreError:
        layout = "class x_center y_center width height" + ("" if self.is_truth else " confidence")
        remedy = (
            "Polygons, key points and scores do not belong in box labels."
            if self.is_truth
            else "Ultralytics writes the confidence with save_conf=True."
        )
        return EvalcoreError(f"In {file}, the line {line[:80]!r} is not the numbers `{layout}`. {remedy}")


def yolo_parts(files: list[Path], encoding: str, *, is_truth: bool) -> list[YoloPart]:
    starts = range(0, len(files) or 1, FILES_PER_PART)
    return [YoloPart(files[start : start + FILES_PER_PART], encoding, is_truth) for start in starts]


def read_names(file: Path, encoding: str) -> dict[str, str]:
    """Class names by their numbers."""
    text = read_text(file, encoding)
    if file.suffix.lower() in (".yaml", ".yml"):
        try:
            document = yaml.load(text, yaml.BaseLoader)  # which keeps a class called "no" or "007" as text
        except yaml.YAMLError as error:
            raise EvalcoreError(f"{file} is not valid YAML. Mend it: {error}") from None
        names = document.get("names") if isinstance(document, dict) else None
    else:
        names = text.rstrip().splitlines()
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not names or not isinstance(names, dict):
        raise EvalcoreError(f"{file} has no class names. Give YAML with `names`, or text with one name a line.")
    wrong = [n for n, name in names.items() if not (n.isdecimal() and isinstance(name, str) and name.strip())]
    if wrong:
        raise EvalcoreError(f"In {file}, class {listing(wrong)} needs both a number and a name. Mend the list.")
    return {str(int(number)): names[number].strip() for number in sorted(names, key=int)}


def read_text(file: Path, encoding: str) -> str:
    try:
        return file.read_bytes().decode(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise EvalcoreError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise EvalcoreError(f"{file} is not text in {encoding}. Set `encoding`, or save it as UTF-8.") from None
