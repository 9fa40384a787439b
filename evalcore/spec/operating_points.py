"""The keys that ask for thresholds."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from evalcore.spec.fields import Number, Section, as_list

MEASURES = {"fpr": "recall", "precision": "recall", "recall": "precision", "flag_rate": "recall", "top": "recall"}
"""The points that have a constraint, each with the metric that it makes largest."""

Rates = Annotated[list[Annotated[float, Field(ge=0, le=1)]], BeforeValidator(as_list), Field(max_length=100)]


class Costs(Section):
    fp: Annotated[Number, Field(gt=0)]
    fn: Annotated[Number, Field(gt=0)]


class OperatingPoints(Section):
    fpr: Rates = []
    precision: Rates = []
    recall: Rates = []
    flag_rate: Rates = []
    top: Annotated[list[Annotated[int, Field(ge=1)]], BeforeValidator(as_list), Field(max_length=100)] = []
    f1: bool = False
    youden: bool = False
    costs: Costs | None = None
    partial_auc: Annotated[list[Annotated[float, Field(gt=0, le=1)]], BeforeValidator(as_list)] = []
    thresholds: Annotated[list[Number], BeforeValidator(as_list), Field(max_length=200)] = []

    @property
    def requests(self) -> list[tuple[str, float | None]]:
        """Each point that is searched for along a curve, with its target."""
        switched = {"f1": self.f1, "youden": self.youden, "cost": self.costs}
        listed = [(point, own) for point in (*MEASURES, "partial_auc") for own in dict.fromkeys(getattr(self, point))]
        return [*((point, None) for point, is_on in switched.items() if is_on), *listed]


def point_name(point: str, target: float | None) -> str:
    """Its `metric` in `comparisons`, such as recall_at_fpr_0.005 or best_f1."""
    if target is None:
        return "least_cost" if point == "cost" else f"best_{point}"
    return f"{MEASURES[point]}_at_{point}_{target:.15g}" if point in MEASURES else f"{point}_{target:.15g}"
