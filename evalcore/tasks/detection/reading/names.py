"""The names that a source's class numbers stand for."""

from pathlib import Path
from typing import Any

lazy import yaml

from evalcore.errors import EvalcoreError, listing
from evalcore.labels import label_texts
from evalcore.tasks.detection.reading.folders import read_text

YAML_SUFFIXES = (".yaml", ".yml")


def read_yaml(file: Path, encoding: str) -> dict[str, Any]:
    try:
        document = yaml.load(
            read_text(file, encoding), yaml.BaseLoader
        )  # which keeps a class called "no" or "007" as text
    except yaml.YAMLError as error:
        raise EvalcoreError(f"{file} is not valid YAML. Mend it: {error}") from None
    return document if isinstance(document, dict) else {}


def read_names(given: Path | list[str] | dict[str, str], encoding: str) -> dict[str, str]:
    """Class names by their numbers."""
    names: Any = given
    place = given if isinstance(given, Path) else "`names`"
    if isinstance(given, Path):
        is_yaml = given.suffix.lower() in YAML_SUFFIXES
        names = read_yaml(given, encoding).get("names") if is_yaml else read_text(given, encoding).rstrip().splitlines()
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not names or not isinstance(names, dict):
        raise EvalcoreError(f"{place} has no class names. Give YAML with `names`, or text with one name a line.")
    wrong = [n for n, name in names.items() if not (n.isdecimal() and isinstance(name, str) and name.strip())]
    if wrong:
        raise EvalcoreError(f"In {place}, class {listing(wrong)} needs both a number and a name. Mend the list.")
    return spelled({str(int(number)): names[number].strip() for number in sorted(names, key=int)})


def spelled(names: dict[str, str]) -> dict[str, str]:
    return dict(zip(label_texts(names), label_texts(names.values()), strict=True))
