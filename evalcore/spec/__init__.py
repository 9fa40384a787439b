"""What to evaluate: one validated model behind the Python call, the command line and the TOML file."""

from evalcore.spec.classification import ClassificationSpec, Model
from evalcore.spec.common import Spec
from evalcore.spec.detection import DetectionSpec
from evalcore.spec.loading import load_spec, parse_spec

__all__ = ["ClassificationSpec", "DetectionSpec", "Model", "Spec", "load_spec", "parse_spec"]
