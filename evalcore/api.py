"""The Python calls."""

from typing import Any, Unpack

from evalcore.in_memory import with_arrays_as_columns
from evalcore.pipeline import run_evaluation
from evalcore.results.result import Result
from evalcore.spec import ClassificationSpec, DetectionSpec, parse_spec
lazy from evalcore.spec.keywords import ClassifierKeys, DetectorKeys


def evaluate(source: Any = None, **keys: Unpack[ClassifierKeys]) -> Result:
    """Evaluate classifiers on arrays, or on a file, folder, glob, URL, frame or dict of arrays.

        evaluate(label=y, models={"forest": forest.predict_proba(X)})
        evaluate("log/*.parquet", label="clicked", models={"v1": "p_v1"}, by="country")

    Every key of a spec file is a keyword here; `docs/spec.md` lists them. With `output`, the tables and
    plots are published there too. Bad input raises `EvalcoreError`.
    """
    return run_evaluation(parse_spec(ClassificationSpec, with_arrays_as_columns({"source": source, **keys})))


def evaluate_detection(source: Any = None, **keys: Unpack[DetectorKeys]) -> Result:
    """Evaluate object detectors against the boxes in `truth`. `docs/detection.md` lists the keywords."""
    return run_evaluation(parse_spec(DetectionSpec, {"source": source, **keys}))
