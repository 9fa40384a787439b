"""What every plot has in common: it draws on the axes that it is given, and says what its legend holds."""

from dataclasses import dataclass, field
from typing import Any, Literal

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from evalcore.errors import EvalcoreError
from evalcore.results.plots.style import LITERAL

DIAGONALS = {"Chance", "Perfect"}


class NothingToDraw(EvalcoreError):
    """The run lacks the numbers for a plot."""


@dataclass
class Drawing:
    title: str
    legend: list[tuple[Artist, str]] = field(default_factory=list)
    free_corner: str | None = None
    """Where a short legend hides nothing."""
    legend_title: str | None = None
    inches: tuple[float, float] = (5.2, 4.9)
    """The size of a figure of its own, without a legend beside the axes."""
    grid: Literal["both", "x"] | None = "both"

    def add_legend(self, axes: Axes, *, beside: bool = False) -> None:
        """What the axes had in their legend stays in it."""
        if not self.legend:
            return
        earlier = list(zip(*axes.get_legend_handles_labels(), strict=True))
        drawn_once = {label for _, label in earlier} & DIAGONALS
        own = [(artist, label) for artist, label in self.legend if label not in drawn_once]
        for artist, label in own:
            artist.set_label(label)
        handles, labels = zip(*earlier, *own, strict=True)
        holder: Any = axes.figure if beside else axes
        place = "outside right center" if beside else self.free_corner or "best"
        # Matplotlib's default size would cover a figure that is one column wide.
        size = "small" if rcParams["legend.fontsize"] == "medium" else None
        legend = holder.legend(handles, labels, loc=place, title=self.legend_title, fontsize=size, alignment="left")
        legend.set_in_layout(beside)
        for text in legend.get_texts():
            text.set(**LITERAL)
