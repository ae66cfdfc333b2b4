"""What the pictures have in common: the figure, the colours, and how the user's text is drawn."""

from typing import Any

from gpustump.explain.ranges import Range
from gpustump.text import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""Okabe and Ito's, which stay distinct to colour-blind readers."""

GREY = "#dedede"

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which dollar signs and backslashes are drawn as they are."""


def new_figure(width: float, height: float, title: str) -> Any:
    """An empty figure of this many inches, which `pyplot.show` will show."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'plot() needs matplotlib; install the plot extra: pip install ".[plot]"'
        ) from error
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, **PLAIN)
    return figure


def tidy(axes: Any) -> None:
    """Leave only the left and bottom of the frame."""
    axes.spines[["top", "right"]].set_visible(False)


def short(text: object, length: int = 40) -> str:
    """The user's text on one line, with its middle left out if it is too long."""
    line = printable(text)
    return line if len(line) <= length else f"{line[: length // 2]}…{line[1 - length // 2 :]}"


def add_legend(figure: Any, handles: list[Any], labels: list[str]) -> None:
    """A legend under the panels."""
    place = "outside lower center"
    legend = figure.legend(handles, labels, loc=place, ncols=len(labels), frameon=False)
    for text in legend.get_texts():
        text.set(**PLAIN)


def tick_name(item: Range) -> str:
    """A range in so few words that it fits under a bar."""
    if item.missing:
        return "(missing)"
    if item.special:
        return item.words.bound(item.bins[0])
    if item.labels is None:
        return short(item.condition, 30)
    if not item.labels:
        if item.words.labels_are_hidden:
            return "(any)"
        return f"({item.n_pooled:,} rare)" if item.n_pooled else "(new)"
    first, *rest = item.labels
    if not rest and not item.n_pooled:
        return short(first, 20)
    if item.words.nominal:
        return f"{short(first, 12)} and {len(rest) + item.n_pooled:,} more"
    return f"{short(first, 12)} to {short(rest[-1], 12)}"
