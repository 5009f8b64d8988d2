"""The Manhattan plot."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._display.plots import AGAINST, CHOSEN, OTHER, PLAIN_TEXT, RULE, axes_for, legend_in_margin, short_label

_MOST_LABELS = 10
_LABEL_WIDTH, _LABEL_HEIGHT, _TICK_WIDTH = 0.09, 0.06, 0.008  # as fractions of the axes; the last is for a character


class Marks(NamedTuple):
    """The groups that have a W, each at one of its columns."""

    columns: NDArray[np.int64]
    W: NDArray[np.float64]
    is_selected: NDArray[np.bool_]
    labels: Sequence[object]


def plot_manhattan(
    numbers: NDArray[np.int64], chromosome: NDArray[Any], position: NDArray[Any], marks: Marks, threshold: float,
    title: str, ax: Any,
) -> Any:  # fmt: skip
    """`numbers` counts each variant's chromosome from 0. Only the marks are drawn, so the variants may be millions."""
    is_new, ax = ax is None, axes_for(ax, [])
    if is_new:
        ax.figure.set_figwidth(10)
    order = np.lexsort((position, numbers))
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    firsts, lasts = order[starts], order[np.append(starts[1:], len(order)) - 1]
    lows, highs = position[firsts].astype(float), position[lasts].astype(float)
    gap = 0.004 * (highs - lows).sum() or 1.0
    edges = lows[0] - gap / 2 + np.append(0, np.cumsum(highs - lows + gap))
    x = position[marks.columns] + (edges[:-1] + gap / 2 - lows)[numbers[marks.columns]]

    for which, colour, size, label in [
        (~marks.is_selected & (marks.W > 0), OTHER, 3, "not selected"),
        (marks.W < 0, AGAINST, 3, "knockoff won"),
        (marks.is_selected, CHOSEN, 5, "selected"),
    ]:
        ax.plot(x[which], marks.W[which], "o", color=colour, ms=size, mew=0, label=label)
    ax.axhline(0, color=RULE, lw=0.6)
    if np.isfinite(threshold):
        ax.axhline(threshold, color=RULE, ls="--", lw=1, label="threshold")
    ax.set(title=title, ylabel="W", xlim=edges[[0, -1]], ymargin=0.08)
    if len(firsts) > 1:
        _mark_chromosomes(ax, edges, chromosome[firsts])
    else:
        ax.set_xlabel(f"position on chromosome {short_label(chromosome[0])}", **PLAIN_TEXT)
    _label_strongest(ax, x, (x - edges[0]) / np.ptp(edges), marks)
    legend_in_margin(ax)
    return ax


def _mark_chromosomes(ax: Any, edges: NDArray[np.float64], names: NDArray[Any]) -> None:
    """Shade every other one, and name those that leave room for it."""
    shaded = list(zip(edges[1:-1:2], np.diff(edges)[1::2], strict=True))
    ax.broken_barh(shaded, (0, 1), transform=ax.get_xaxis_transform(), color="#F1F1F1", lw=0, zorder=0)
    ticks, free = {}, -np.inf
    for centre, name in zip((edges[:-1] + edges[1:]) / 2, map(short_label, names), strict=True):
        if centre - (half := _TICK_WIDTH * np.ptp(edges) * (len(name) + 0.5) / 2) >= free:
            ticks[centre], free = name, centre + half
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize=8, **PLAIN_TEXT)
    ax.set_xlabel("chromosome")


def _label_strongest(ax: Any, x: NDArray[np.float64], across: NDArray[np.float64], marks: Marks) -> None:
    """`across` is x as a fraction of the axis. A label that would cover another is left out."""
    up, placed = marks.W / np.ptp(np.append(marks.W, 0)), list[int]()
    for i in np.argsort(-marks.W * marks.is_selected, kind="stable")[: np.count_nonzero(marks.is_selected)].tolist():
        is_covered = (np.abs(across[placed] - across[i]) < _LABEL_WIDTH) & (np.abs(up[placed] - up[i]) < _LABEL_HEIGHT)
        if len(placed) < _MOST_LABELS and not is_covered.any():
            placed.append(i)
            side = "left" if across[i] < 0.05 else "right" if across[i] > 0.95 else "center"
            style = {"textcoords": "offset points", "ha": side, "fontsize": 7}
            ax.annotate(short_label(marks.labels[i], 16), (x[i], marks.W[i]), (0, 4), **style, **PLAIN_TEXT)
