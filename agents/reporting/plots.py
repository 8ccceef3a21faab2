"""What all figures share. They use no pyplot, so they need no screen and leave no global state."""

import io
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

# Okabe and Ito's colours, which most colour-blind readers tell apart. Dashes show lines that coincide.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_DASHES = ("-", "--", "-.", ":")
DPI = 150
COLUMN_WIDTH = 4.2  # inches. In a paper's column of 3.3, the text then has 8 points.


class _PaperFigure(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # conferences refuse Type 3 fonts
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """A notebook draws a plain figure only once pyplot has been used."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=DPI)  # `encode_figure` would fix a layout that the user may still change
        return image.getvalue()


def new_figure(width: float, height: float) -> Figure:
    return _PaperFigure(figsize=(width, height), layout="constrained")


def column_figure(height: float = 2.9) -> Figure:
    return new_figure(COLUMN_WIDTH, height)


def colour_of(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def draw_band(axes: Axes, x: ArrayLike, band: Iterable[ArrayLike], position: int, marker: str = "") -> Line2D:
    """A line inside its interval; `band` is the mean, the low edge and the high edge."""
    mean, low, high = (np.asarray(edge) for edge in band)
    colour = colour_of(position)
    dashes = _DASHES[position % len(_DASHES)]
    axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    return axes.plot(x, mean, color=colour, linestyle=dashes, linewidth=1.8, marker=marker, markersize=4)[0]


def finish_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def shortened(label: str, most: int = 40) -> str:
    return label if len(label) <= most else f"{label[: most // 2 - 2]}…{label[-most // 2 - 1 :]}"


def add_legend(figure: Figure, lines: Mapping[str, Artist], columns: int = 0) -> None:
    """At the right, or below in `columns`. Labels are users' text, never mathematics."""
    place: Any = "outside lower center" if columns else "outside right center"
    legend = figure.legend(lines.values(), [*map(shortened, lines)], loc=place, ncols=columns or 1, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def add_legend_below(figure: Figure, lines: Mapping[str, Artist]) -> None:
    longest = max(map(len, lines))
    columns = 3 if longest <= 10 and len(lines) != 4 else 2 if longest <= 20 else 1
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(lines) / columns))
    add_legend(figure, lines, columns)


def encode_figure(figure: Figure, file_type: Literal["png", "pdf"]) -> bytes:
    """The content of a file of a finished figure, whose layout is fixed from then on."""
    layout = figure.get_layout_engine()
    if layout is not None:  # while it has one, every `savefig` lays it out again and draws it twice
        layout.execute(figure)
        figure.set_layout_engine(None)
    content = io.BytesIO()
    figure.savefig(content, format=file_type, dpi=DPI)
    return content.getvalue()
