"""Placing a figure's one plot."""

from matplotlib.figure import Figure
from matplotlib.layout_engine import LayoutEngine
from matplotlib.transforms import Bbox

PAD_INCHES = 3 / 72


class FitMargins(LayoutEngine):
    """Leaves room for the labels, and for a legend on the right.

    It measures them once, where Matplotlib's constrained layout does so up to seven times.
    """

    _adjust_compatible = False
    _colorbar_gridspec = False

    def execute(self, fig: Figure) -> None:
        axes, pad = fig.axes[0], PAD_INCHES * fig.dpi
        outer = axes.get_tightbbox(for_layout_only=True)
        assert outer is not None
        inner = axes.get_window_extent()
        right = min((legend.get_window_extent().x0 - pad for legend in fig.legends), default=fig.bbox.x1)
        box = Bbox.from_extents(
            pad + inner.x0 - outer.x0,
            pad + inner.y0 - outer.y0,
            right - pad - (outer.x1 - inner.x1),
            fig.bbox.y1 - pad - (outer.y1 - inner.y1),
        )
        if box.width > 0 and box.height > 0:
            axes.set_position(box.transformed(fig.transFigure.inverted()))
