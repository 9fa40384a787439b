"""From keys or a TOML file to a spec, or to a message that says what is wrong."""

import re
import tomllib
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, cast

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from evalcore.errors import EvalcoreError
from evalcore.spec.classification import ClassificationSpec
from evalcore.spec.common import Spec
from evalcore.spec.detection import DetectionSpec
from evalcore.spec.multilabel import MultilabelSpec

MAX_PROBLEMS = 10
UNION_BRANCH = re.compile(r"\[|^constrained-|^int$")
"""Such as "list[str]", which pydantic puts in an error's path among the keys."""


def parse_spec[AnySpec: Spec](kind: type[AnySpec], keys: Mapping[str, Any], file: Path | None = None) -> AnySpec:
    """Validate `keys`. Their paths are relative to `file`, when they came from one."""
    if kind is ClassificationSpec and keys.get("task") == "multilabel":
        kind = cast("type[AnySpec]", MultilabelSpec)
    given = {key: value for key, value in keys.items() if value is not None or key not in kind.model_fields}
    try:
        return kind.model_validate(given, context={"folder": file.absolute().parent} if file else None)
    except ValidationError as error:
        problems = list(dict.fromkeys(_describe(problem, kind) for problem in error.errors()))
        more = [f"and {len(problems) - MAX_PROBLEMS:,} more."] if len(problems) > MAX_PROBLEMS else []
        lines = [f"{file or 'The spec'} is not valid:", *problems[:MAX_PROBLEMS], *more]
        raise EvalcoreError("\n  ".join(lines)) from None


def load_spec(file: Path, as_of: date | str | None = None) -> Spec:
    try:
        keys = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise EvalcoreError(f"Cannot read the spec {file}: {error.strerror}. Check the path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise EvalcoreError(f"{file} is not valid TOML in UTF-8: {error}.") from None
    kind: type[Spec] = DetectionSpec if keys.get("task") == "detection" else ClassificationSpec
    return parse_spec(kind, {"name": file.stem, **keys} | ({"as_of": as_of} if as_of else {}), file)


def _describe(problem: ErrorDetails, kind: type[Spec]) -> str:
    match problem["loc"]:
        case ("models", str(name), *_) if name in kind.model_fields:
            return f"models.{name}: this is no valid model. If you mean the key `{name}`, move it above [models]."
        case ("models",) if problem["type"] == "dict_type":
            return 'models: give each model a name, as in {"v1": "p_v1"}.'
    key = ".".join(str(part) for part in problem["loc"] if not UNION_BRANCH.search(str(part)))
    message = "this key is required." if problem["type"] == "missing" else problem["msg"]
    message = message.removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
