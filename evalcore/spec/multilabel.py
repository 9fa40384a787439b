"""The keys of an evaluation in which a row may have any number of the classes."""

from typing import Any, Literal, Self

from pydantic import model_validator

from evalcore.metrics import Metric, Needs
from evalcore.spec.classification import ClassificationSpec
from evalcore.spec.fields import Name, plain

KEYS_OF_ONE_LABEL = ("positive", "ignore", "trials", "labels", "group", "k")


class MultilabelSpec(ClassificationSpec):
    task: Literal["multilabel"]  # type: ignore[assignment]
    label_columns: list[Name] = []
    """What a list in `label` becomes."""

    @model_validator(mode="before")
    @classmethod
    def _take_a_list_of_labels(cls, keys: Any) -> Any:
        if not isinstance(columns := plain(keys.get("label")), list | tuple):
            return keys
        return {"classes": columns, **keys, "label": ", ".join(map(str, columns)), "label_columns": columns}

    @model_validator(mode="after")
    def _each_class_has_a_label_and_a_score(self) -> Self:
        if given := [key for key in KEYS_OF_ONE_LABEL if getattr(self, key)]:
            raise ValueError(f"a multilabel task takes no `{given[0]}`.")
        if not self.label or not all(model.scores and not model.prediction for model in self.models.values()):
            raise ValueError("a multilabel task needs a `label`, and models with `scores` alone, which may be 0 and 1.")
        if self.label_columns and len(self.label_columns) != len(self.classes or ()):
            raise ValueError("`classes` names the columns of `label`, so give as many.")
        return self

    @property
    def is_binary(self) -> bool:
        return False

    @property
    def is_multilabel(self) -> bool:
        return True

    @property
    def metrics(self) -> list[Metric]:
        """There is no matrix of one class against another."""
        kept = (metric for metric in super().metrics if metric.name != "roc_auc_ovo")
        return [metric for metric in kept if metric.needs is not Needs.MATRIX or metric.name == "accuracy"]
