"""Model evaluation at warehouse scale."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evalcore.errors import EvalcoreError
from evalcore.garbage import without_garbage_collection

if TYPE_CHECKING:
    from evalcore.api import evaluate, evaluate_detection
    from evalcore.results.result import Result
    from evalcore.results.store.reading import connect

__all__ = ["EvalcoreError", "Result", "connect", "evaluate", "evaluate_detection"]

# Imported on first use, so that `evalcore --help` does not wait for the engines.
_HOMES = {
    "Result": "evalcore.results.result",
    "connect": "evalcore.results.store.reading",
    "evaluate": "evalcore.api",
    "evaluate_detection": "evalcore.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evalcore' has no attribute {name!r}")
    with without_garbage_collection():
        return getattr(import_module(_HOMES[name]), name)
