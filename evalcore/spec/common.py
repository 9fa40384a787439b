"""The keys that every task shares."""

from abc import abstractmethod
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, ByteSize, Field, field_validator, model_validator

from evalcore.errors import listing
from evalcore.metrics import Metric
from evalcore.spec.fields import Label, Moment, Name, Names, Output, Section, as_list
from evalcore.spec.gates import Gate

SMALLEST_MEMORY_LIMIT = 500_000_000


class Spec(Section):
    name: Name = "evaluation"
    output: Output | None = None
    plot_formats: Annotated[list[Literal["png", "svg", "pdf"]], BeforeValidator(as_list)] = ["png"]
    by: Annotated[list[Names], BeforeValidator(as_list)] = []
    where: Name | None = None
    derive: dict[Name, Name] = {}
    encoding: str = "utf-8"
    sheet: str | None = None
    time: Name | None = None
    period: Literal["hour", "day", "week", "month"] = "day"
    windows: Annotated[list[Annotated[int, Field(ge=2, le=1000)]], BeforeValidator(as_list)] = []
    lookback: Annotated[int, Field(ge=1, le=100_000)] | None = None
    timezone: str = "UTC"
    as_of: Moment | None = None
    baseline: Label | None = None
    unit: Name | None = None
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    paired_tests: bool = True
    gates: Annotated[list[Gate], BeforeValidator(as_list)] = []
    schedule: Name | None = None
    cluster: Name | None = None
    memory_limit: ByteSize | None = None
    threads: Annotated[int, Field(ge=1)] | None = None

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is unknown. Try 'cp1252', 'cp932' or 'utf-16'.") from None
        return encoding

    @field_validator("timezone")
    @classmethod
    def _timezone_exists(cls, name: str) -> str:
        try:
            ZoneInfo(name if name != "localtime" else "")  # the machine's own zone must play no part
        except KeyError, ValueError, OSError:
            raise ValueError(f"{name!r} is unknown. Give a name such as 'Asia/Tokyo' or 'UTC'.") from None
        return name

    @field_validator("memory_limit")
    @classmethod
    def _memory_is_enough(cls, limit: ByteSize | None) -> ByteSize | None:
        if limit is not None and limit < SMALLEST_MEMORY_LIMIT:
            raise ValueError("give at least '500MB'.")
        return limit

    @model_validator(mode="after")
    def _slicings_are_distinct(self) -> Self:
        names = ["all", *(",".join(columns) for columns in self.by)]
        if len(set(names)) < len(names) or any(len(set(columns)) < len(columns) for columns in self.by):
            raise ValueError(
                "`by` repeats an entry, or names a column 'all', which stands for the whole input. "
                "Remove the repeat, or give the column another name with `derive`."
            )
        return self

    @model_validator(mode="after")
    def _periods_have_a_time(self) -> Self:
        self._require_time({"period": self.period != "day", "windows": self.windows, "lookback": self.lookback})
        return self

    def _require_time(self, given: dict[str, object]) -> None:
        if not self.time and (keys := [key for key, value in given.items() if value]):
            raise ValueError(f"`{keys[0]}` needs `time`, the column that says when a row happened.")

    @model_validator(mode="after")
    def _cluster_has_a_folder(self) -> Self:
        if self.cluster and not self.output:
            raise ValueError("`cluster` needs an `output` that the workers can write to.")
        return self

    @model_validator(mode="after")
    def _gates_can_be_judged(self) -> Self:
        for model in (self.baseline, *(gate.model for gate in self.gates)):
            if model and not self.has_models_in_rows and model not in self.model_names:
                raise ValueError(f"there is no model {model!r}. The models are {listing(self.model_names)}.")
        slicings = [",".join(columns) for columns in self.by]
        for gate in self.gates:
            judged = [gate.model] if gate.model or self.has_models_in_rows else self.model_names
            if gate.against == "baseline" and (not self.baseline or judged == [self.baseline]):
                raise ValueError("a gate against the baseline needs `baseline`, and judges the other models.")
            if gate.against == "last_passed" and not self.output:
                raise ValueError("a gate against the last run that passed needs `output`, where runs are kept.")
            if gate.by and gate.slice_by not in slicings:
                raise ValueError(f"a gate's `by` must be one of the spec's: {listing(slicings)}.")
            if (gate.periods not in (None, "all") or gate.max_age) and not self.period_lengths:
                raise ValueError("a gate's `periods` and `max_age` need `time`.")
            if gate.periods not in (None, "all", *self.period_lengths):
                raise ValueError(f"a gate over {gate.periods} periods needs that length in `windows`.")
        return self

    @property
    @abstractmethod
    def model_names(self) -> list[str]: ...

    def display_name(self, label: str) -> str:
        """What the results call a class."""
        return label

    @property
    def has_models_in_rows(self) -> bool:
        """Whether a column names the models, so that `model_names` does not."""
        return False

    @property
    def period_lengths(self) -> list[int]:
        """1 and the windows' lengths, if results are reported by period."""
        return sorted({1, *self.windows}) if self.time else []

    @property
    def is_always_resampled(self) -> bool:
        """If not, only a small input has intervals from resampling."""
        return bool(self.unit or (self.baseline and self.paired_tests))

    @property
    @abstractmethod
    def metrics(self) -> list[Metric]:
        """Those that these keys ask for."""

    @property
    def slice_columns(self) -> list[str]:
        return list(dict.fromkeys(column for columns in self.by for column in columns))
