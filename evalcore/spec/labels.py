"""The keys of a table of labels that is joined to the predictions."""

import re
from datetime import timedelta
from typing import Any, Literal

from pydantic import Field, field_validator

from evalcore.spec.fields import Label, Locations, Name, Names, Section

MAX_UNMATCHED = 0.5
"""The default with `missing`, where each label that finds no prediction leaves a row with the wrong label."""
DURATION = re.compile(r"(\d{1,5}) ?(min|h|d|w)")
UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class LabelTable(Section):
    source: Locations
    on: Names
    missing: Label | None = None
    max_unmatched: float | None = Field(None, ge=0, le=1)
    maturity: str | None = None
    keep: Literal["any"] | dict[Literal["first", "last"], Name] | None = None
    time: Name | None = None
    where: Name | None = None
    derive: dict[Name, Name] = {}

    @field_validator("maturity", mode="before")
    @classmethod
    def _maturity_is_a_duration(cls, text: Any) -> Any:
        if isinstance(text, timedelta):
            text = f"{text.days}d" if not text.seconds else f"{text // timedelta(minutes=1)}min"
        if text is not None and not DURATION.fullmatch(str(text)):
            raise ValueError(f'give a whole number and a unit, as in "45d", "2w", "6h" or "30min", not {text!r}.')
        return text

    @field_validator("keep", mode="before")
    @classmethod
    def _keep_has_one_rule(cls, rule: Any) -> Any:
        if rule not in (None, "any") and not (isinstance(rule, dict) and list(rule) in (["first"], ["last"])):
            raise ValueError('give "any", or the column that orders the rows, as in { first = "t" } or { last = "t" }.')
        return rule

    @property
    def time_to_mature(self) -> timedelta | None:
        match = DURATION.fullmatch(self.maturity or "")
        return timedelta(**{UNITS[match[2]]: int(match[1])}) if match else None
