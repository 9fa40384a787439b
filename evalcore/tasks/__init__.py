"""What is particular to each kind of model: how its rows are aggregated, and which tables follow."""

from evalcore.aggregate.task import Task, Workspace
from evalcore.spec import ClassificationSpec, DetectionSpec, Spec
lazy from evalcore.tasks.classification.task import Classification
lazy from evalcore.tasks.detection.task import Detection


def open_task(spec: Spec, workspace: Workspace) -> Task:
    if isinstance(spec, ClassificationSpec):
        return Classification(spec, workspace)
    assert isinstance(spec, DetectionSpec)
    return Detection(spec, workspace)
