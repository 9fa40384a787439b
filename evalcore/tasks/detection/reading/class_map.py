"""Renaming, merging and dropping classes, so that a detector can meet another set of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from evalcore.labels import label_texts
from evalcore.spec.detection import OTHER_CLASSES, BoxSource, DetectionSpec


@dataclass(frozen=True)
class ClassMap:
    steps: Sequence[dict[str, str | None]]
    """In the order in which they apply: the source's own `class_map`, the spec's, and `ignore`."""

    @classmethod
    def of(cls, spec: DetectionSpec, source: BoxSource) -> Self:
        steps = [source.class_map, spec.class_map, dict.fromkeys(spec.ignore)]
        return cls(
            [{label_texts([old])[0]: new and label_texts([new])[0] for old, new in own.items()} for own in steps]
        )

    def __call__(self, name: str) -> str | None:
        """None if it is dropped."""
        found: str | None = name
        for step in self.steps:
            if found is None or found in step:
                found = found and step[found]
            elif found not in step.values():
                found = step.get(OTHER_CLASSES, found)
        return found

    @property
    def old_names(self) -> list[str]:
        return [name for step in self.steps for name in step if name != OTHER_CLASSES]
