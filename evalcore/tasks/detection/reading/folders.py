"""Folders that have a file for each image."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from evalcore.errors import EvalcoreError
from evalcore.sources.files import is_hidden

NAMES_FILE = "classes.txt"
"""Labelling tools leave this among the labels."""


def files_below(folders: Sequence[str], suffixes: Collection[str] | None = None) -> list[Path]:
    """Folders are hidden as for any source. Files only by a dot, since cameras write names like _DSC0001.

    A file among `folders` stands for itself.
    """
    found = []
    for folder in map(Path, folders):
        if not folder.exists():
            raise EvalcoreError(f"{folder} is not a folder on this machine. Check the path.")
        below, seen = [folder] * folder.is_file(), set()
        for parent, children, names in os.walk(folder, followlinks=True):
            is_new = (real := os.path.realpath(parent)) not in seen  # a link may lead back
            seen.add(real)
            children[:] = sorted(child for child in children if is_new and not is_hidden((child,)))
            below += (Path(parent, name) for name in names if is_new and not name.startswith("."))
        found += sorted((path for path in below if suffixes is None or path.suffix.lower() in suffixes), key=str)
    return found


def label_files(folders: Sequence[str], suffix: str) -> list[Path]:
    files = []
    for folder in folders:
        present = [path for path in files_below([folder]) if path.name.lower() != NAMES_FILE]
        labels = [path for path in present if path.suffix.lower() == suffix]
        if present and not labels:
            raise EvalcoreError(
                f"{folder} has files such as {present[0].name}, but no {suffix} files. Give the folder "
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


def read_text(file: Path, encoding: str) -> str:
    try:
        return file.read_bytes().decode(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise EvalcoreError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise EvalcoreError(f"{file} is not text in {encoding}. Set `encoding`, or save it as UTF-8.") from None
