"""The keys of a table of labels that is joined to the predictions."""

from evalcore.spec.fields import Label, Locations, Name, Names, Section


class LabelTable(Section):
    source: Locations
    on: Names
    missing: Label | None = None
    where: Name | None = None
    derive: dict[Name, Name] = {}
