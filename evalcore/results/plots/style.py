"""The look of published figures, and how users' text and colours get into any figure."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6B4C9A", "#8C6D31")
DASHES = ("-", "--", "-.", ":")
DPI = 200
FAINT = "#BBBBBB"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For users' text: a class may be called "$5 to $10"."""
CJK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans JP", "IPAexGothic", "IPAGothic", "IPAPGothic", "TakaoGothic", "VL Gothic"),
    *("Hiragino Sans", "Yu Gothic", "Meiryo", "Source Han Sans", "WenQuanYi Zen Hei", "Arial Unicode MS"),
)


@cache
def installed_cjk_fonts() -> list[str]:
    manager = font_manager.fontManager
    # Matplotlib lists the system's fonts once and for all, so it misses those installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            manager.addfont(path)
    installed = {font.name for font in manager.ttflist}
    return [name for name in CJK_FONTS if name in installed]


def fonts_for(names: Iterable[str]) -> list[str]:
    """Each further font slows every label, and so does the search for them."""
    return ["DejaVu Sans", *([] if all(map(str.isascii, names)) else installed_cjk_fonts())]


@contextmanager
def house_style(names: Iterable[str]) -> Iterator[None]:
    settings: dict[Any, Any] = {
        "font.family": fonts_for(names),
        "font.size": 10,
        "axes.prop_cycle": cycler(linestyle=DASHES) * cycler(color=COLOURS),
        "axes.grid": False,
        "text.usetex": False,
        "savefig.dpi": DPI,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 11,
        "axes.titley": 1.0,  # spares the search for a free place
        "grid.color": "#EBEBEB",
        "legend.fontsize": 9,
        "legend.frameon": False,
        "lines.linewidth": 1.6,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def next_styles(axes: Axes, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For each name, the next colour and dash of the axes' own cycle."""
    styles = {}
    for name in names:
        [line] = axes.plot([], [])
        styles[name] = {"color": line.get_color(), "linestyle": line.get_linestyle()}
        line.remove()
    return styles


def shortened(name: str, most: int = 30) -> str:
    """Cut from the middle, since long names tend to differ at one of their ends."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most // 2 - 1) :]}"
