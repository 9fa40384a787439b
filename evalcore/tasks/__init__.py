"""What is particular to each kind of model: how its rows are aggregated, and which tables follow."""

from evalcore.aggregate.task import Task, Workspace
from evalcore.spec import ClassificationSpec, Spec


def open_task(spec: Spec, workspace: Workspace) -> Task:
    # Each is imported only when it is used, which small runs notice.
    assert isinstance(spec, ClassificationSpec)
    from evalcore.tasks.classification.task import Classification

    return Classification(spec, workspace)
