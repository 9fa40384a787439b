"""The keys of a table of labels that is joined to the predictions."""

from pydantic import Field

from evalcore.spec.fields import Label, Locations, Name, Names, Section

MAX_UNMATCHED = 0.5
"""The default with `missing`, where each label that finds no prediction leaves a row with the wrong label."""


class LabelTable(Section):
    source: Locations
    on: Names
    missing: Label | None = None
    max_unmatched: float | None = Field(None, ge=0, le=1)
    where: Name | None = None
    derive: dict[Name, Name] = {}
