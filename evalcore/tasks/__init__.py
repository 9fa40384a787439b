"""What is particular to each kind of model: how its rows are aggregated, and which tables follow."""

from evalcore.aggregate.task import Task, Workspace
from evalcore.spec import ClassificationSpec, DetectionSpec, Spec


def open_task(spec: Spec, workspace: Workspace) -> Task:
    # Each is imported only when it is used, which small runs notice.
    if isinstance(spec, ClassificationSpec):
        from evalcore.tasks.classification.task import Classification

        return Classification(spec, workspace)
    from evalcore.tasks.detection.task import Detection

    assert isinstance(spec, DetectionSpec)
    return Detection(spec, workspace)
