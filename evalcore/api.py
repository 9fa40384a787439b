"""The Python calls."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalcore.pipeline import run_evaluation
from evalcore.results.result import Result
from evalcore.spec import ClassificationSpec, DetectionSpec, parse_spec


def evaluate(
    source: Any, *, label: str | Sequence[str] | None = None, models: Mapping[str, Any] | None = None, **keys: Any
) -> Result:
    """Evaluate classifiers on a file, folder, glob, URL or frame, or a list of them.

    Every key of a spec file is a keyword here; `docs/spec.md` lists them. With `output`, the tables and
    plots are published there too. Bad input raises `EvalcoreError`.
    """
    return run_evaluation(parse_spec(ClassificationSpec, {"source": source, "label": label, "models": models, **keys}))


def evaluate_detection(source: Any = None, *, truth: Any = None, **keys: Any) -> Result:
    """Evaluate object detectors against ground-truth boxes. `docs/detection.md` lists the keywords."""
    return run_evaluation(parse_spec(DetectionSpec, {"source": source, "truth": truth, **keys}))
