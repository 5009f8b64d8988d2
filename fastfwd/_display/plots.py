"""Plots of selections. Plain arrays in, a matplotlib Axes out."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfwd._display.numbers import label_text
from fastfwd._extras import require
from fastfwd._inputs.labels import column_label

# Blue and vermilion stay distinct under the common kinds of colour blindness.
CHOSEN, AGAINST, OTHER, RULE = "#0072B2", "#D55E00", "#9E9E9E", "#222222"
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_LABELS = 40
_MAX_LABEL_LENGTH = 24
_PERFECT_F = 1e20  # beyond this the residual is rounding noise, and would flatten every other score


def plot_path(
    labels: Sequence[object],
    scores: ArrayLike,
    cutoffs: ArrayLike | None,
    rejected: bool,
    score_name: str,
    ax: Any = None,
    is_removal: ArrayLike = False,
    title: str = "Forward selection",
) -> Any:
    """Each step's score against the score it needed. If `rejected`, the last entry is the one that failed."""
    scores = np.asarray(scores, dtype=float)
    scores = np.where(scores > _PERFECT_F, np.inf, scores)
    left = np.broadcast_to(np.asarray(is_removal, bool), scores.shape)
    if left.any():
        labels = [f"{'-' if removed else '+'} {label}" for label, removed in zip(labels, left, strict=True)]
    ticks = _tick_labels(labels, range(len(scores)))
    ax = axes_for(ax, ticks)
    needed = np.broadcast_to(np.asarray(np.nan if cutoffs is None else cutoffs, dtype=float), scores.shape)
    entered = ~left & (np.arange(len(scores)) < len(scores) - bool(rejected))
    ax.set_title(
        f"{title}: {_count(int(entered.sum()), 'term')} entered" + (f", {left.sum()} removed" if left.any() else "")
    )
    ax.set_ylabel(score_name, **PLAIN_TEXT)
    if not len(scores):
        return _nothing_to_show(ax, "No step was taken")
    steps = np.arange(1, len(scores) + 1)
    heights = _fit_score_axis(ax, scores, needed)
    size = 6 if len(scores) <= _MAX_LABELS else 2.5
    if entered.any():
        ax.plot(steps[entered], heights[entered], "o-", color=CHOSEN, ms=size, lw=1, label="entered")
    if left.any():
        ax.plot(steps[left], heights[left], "v", color=AGAINST, ms=size + 1, label="removed")
    if np.isinf(scores).any():
        perfect = np.isinf(scores)
        ax.plot(steps[perfect], heights[perfect], "^", color=CHOSEN, ms=11, label="perfect fit, off the scale")
    if rejected:
        ax.plot(steps[-1:], heights[-1:], "X", color=AGAINST, ms=8, label="best candidate left")
    if np.isfinite(needed).any():
        edges = np.column_stack([steps - 0.5, steps + 0.5]).ravel()
        ax.plot(
            edges,
            np.repeat(needed, 2),
            "--",
            color=RULE,
            lw=1,
            label="needed to enter" + " or stay" * bool(left.any()),
        )
    _label_positions(ax, ticks, len(scores))
    ax.set_xlabel("terms in order of entry" if ticks and not left.any() else "step")
    ax.legend(loc="best", frameon=False)
    return ax


def plot_cross_validation(
    error: NDArray[np.float64], standard_error: NDArray[np.float64], best: int, name: str, ax: Any
) -> Any:
    """The held-out error by size, in a band of one standard error."""
    ax, sizes = axes_for(ax, []), np.arange(len(error))
    band = error - standard_error, error + standard_error
    ax.fill_between(sizes, *band, color=CHOSEN, alpha=0.2, lw=0, label="one standard error")
    ax.plot(sizes, error, "o-", color=CHOSEN, ms=4 if len(sizes) <= _MAX_LABELS else 0, lw=1, label="mean")
    ax.axvline(best, color=RULE, ls="--", lw=1, label="least error")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(title=f"Cross-validation: {_count(best, 'term')} chosen", xlabel="terms", ylabel=f"held-out {name}")
    ax.legend(loc="best", frameon=False)
    return ax


def _fit_score_axis(ax: Any, scores: NDArray[np.float64], needed: NDArray[np.float64]) -> NDArray[np.float64]:
    """Choose the scale, and return heights that put infinite and zero scores at its ends."""
    values = np.concatenate([scores, needed])
    values = values[np.isfinite(values)]
    positive = values[values > 0]
    top = positive.max() if len(positive) else 1.0
    if not len(positive) or values.min() < 0 or top < 5 * positive.min():
        ax.update_datalim([(1, 0)])
        return np.minimum(scores, 1.2 * top)
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="y", which="minor", labelleft=False)
    if top < 300 * positive.min():
        ax.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
    return np.clip(scores, positive.min() / 2, 3 * top)


def plot_statistics(
    W: ArrayLike,
    threshold: ArrayLike,
    names: Sequence[Any] | None,
    selected: ArrayLike,
    ax: Any = None,
    noun: str = "variable",
) -> Any:
    """The first copy's W in order of size, with its threshold. `names` labels all the variables or groups."""
    copies = np.atleast_2d(np.asarray(W, dtype=float))
    values, cutoff = copies[0], float(np.ravel(threshold)[0])
    shown = _largest(np.abs(values), cutoff)
    ticks = _tick_labels(names, shown)
    ax = axes_for(ax, ticks)
    ax.set_title(_selection_title(selected, len(values), noun))
    ax.set_ylabel("W" if len(copies) == 1 else f"W of the first of {len(copies)} copies")
    if not len(shown):
        return _nothing_to_show(ax, "Every W is zero")
    heights, chosen = values[shown], np.isin(shown, selected)
    _bars(ax, heights, chosen, CHOSEN, "selected")
    _bars(ax, heights, ~chosen & (heights > 0), OTHER, "not selected")
    _bars(ax, heights, ~chosen & (heights < 0), AGAINST, "knockoff won")
    ax.axhline(0, color=RULE, lw=0.6)
    if np.isfinite(cutoff):
        size = f"{cutoff:,.0f}" if 100 <= cutoff < 1e9 else f"{cutoff:.3g}"
        ax.axhline(cutoff, color=RULE, ls="--", lw=1, label=f"threshold \N{PLUS-MINUS SIGN}{size}")
        ax.axhline(-cutoff, color=RULE, ls="--", lw=1)
        # Order statistics give bars of nearly one height, so the cut is also marked between the ranks.
        edge = np.count_nonzero(np.abs(heights) >= cutoff) + 0.5
        ax.plot([edge, edge], [min(heights.min(), -cutoff), max(heights.max(), cutoff)], color=RULE, ls="--", lw=1)
    else:
        ax.plot([], [], " ", label="no threshold meets the FDR")
    _label_positions(ax, ticks, len(shown))
    ax.set_xlabel(f"the {_count(len(shown), noun)} of largest |W|")
    legend_in_margin(ax)
    return ax


def plot_frequency(
    frequency: ArrayLike,
    n_copies: int,
    names: Sequence[Any] | None,
    selected: ArrayLike,
    ax: Any = None,
    noun: str = "variable",
) -> Any:
    """How many knockoff copies select each variable, most first. `names` labels all the variables or groups."""
    counts = np.asarray(frequency, dtype=float)
    is_selected = np.isin(np.arange(len(counts)), selected)
    priority = counts + is_selected / 2
    shown = _largest(priority, priority[is_selected].min(initial=np.inf))
    ticks = _tick_labels(names, shown)
    ax = axes_for(ax, ticks)
    ax.set_title(_selection_title(selected, len(counts), noun))
    ax.set_ylabel(f"copies that select it, of {n_copies}")
    if not len(shown):
        return _nothing_to_show(ax, f"No copy selects any {noun}")
    _bars(ax, counts[shown], is_selected[shown], CHOSEN, "selected")
    _bars(ax, counts[shown], ~is_selected[shown], OTHER, "not selected")
    ax.set_ylim(0, 1.05 * n_copies)
    ax.yaxis.get_major_locator().set_params(integer=True)
    _label_positions(ax, ticks, len(shown))
    ax.set_xlabel(f"the {_count(len(shown), noun)} selected most often")
    legend_in_margin(ax)
    return ax


def new_axes(n_panels: int = 1) -> list[Any]:
    """The panels of a new figure, at most three to a row."""
    pyplot = require("matplotlib.pyplot", "plot()")
    columns = 2 if n_panels == 4 else min(n_panels, 3)
    rows = -(-n_panels // columns)
    size = (7.0, 3.6) if n_panels == 1 else (4.0 * columns, 3.2 * rows + 0.4)
    figure = pyplot.figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(rows, columns, position + 1) for position in range(n_panels)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return panels


def short_label(label: object, length: int = _MAX_LABEL_LENGTH) -> str:
    return label_text(label, length, "\N{HORIZONTAL ELLIPSIS}")


def set_tick_labels(ax: Any, positions: Iterable[int], labels: Iterable[object]) -> None:
    texts = [short_label(label) for label in labels]
    inches = ax.get_position().width * ax.figure.get_figwidth() / max(len(texts), 1)
    longest = max(map(len, texts), default=0)
    style: dict[str, Any] = {"fontsize": min(9.0, 62 * inches)}
    if longest * style["fontsize"] * 0.65 > 72 * inches:
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        style |= slanted if inches > 0.25 else {"rotation": 90}
    ax.set_xticks(list(positions), texts, **style, **PLAIN_TEXT)


def legend_in_margin(ax: Any) -> None:
    """A one-row legend in room made for it under the data, or above it when the data start at zero."""
    low, high = ax.get_ylim()
    room = 0.14 * (high - low)
    ax.set_ylim((low - room, high) if low < 0 else (low, high + room))
    ax.legend(loc="lower center" if low < 0 else "upper center", ncols=4, frameon=False, fontsize=9)


def axes_for(ax: Any, ticks: list[str]) -> Any:
    """The given Axes, or that of a new figure with room for the tick labels."""
    if ax is not None and not hasattr(ax, "set_xticks"):
        raise TypeError(f"ax must be a matplotlib Axes or None; got {type(ax).__name__}")
    if ax is None:
        (ax,) = new_axes()
        ax.figure.set_figheight(ax.figure.get_figheight() + 0.05 * max(map(len, ticks), default=0))
    return ax


def _largest(sizes: NDArray[np.float64], cutoff: float) -> NDArray[np.intp]:
    """Positions of the sizes that reach `cutoff`, largest first, then of enough more to give them context."""
    n_needed = int(np.count_nonzero(sizes >= cutoff))
    n_shown = _MAX_LABELS if n_needed <= _MAX_LABELS - 5 else n_needed + n_needed // 2
    return np.argsort(-sizes, kind="stable")[: min(n_shown, np.count_nonzero(sizes))]


def _bars(ax: Any, heights: NDArray[np.float64], which: NDArray[np.bool_], colour: str, label: str) -> None:
    """One artist for all the bars: a patch for each would take seconds at large p."""
    if not which.any():
        return
    half_width = 0.4 if len(heights) <= 150 else 0.5
    x = np.flatnonzero(which)[:, None] + 1 + half_width * np.array([-1, -1, 1, 1])
    y = heights[which][:, None] * np.array([0, 1, 1, 0])
    ax.fill(x.ravel(), y.ravel(), color=colour, lw=0, label=label)


def _tick_labels(names: Sequence[Any] | None, shown: Collection[int]) -> list[str]:
    """Empty if there are too many to read."""
    return [short_label(column_label(names, j)) for j in shown] if len(shown) <= _MAX_LABELS else []


def _label_positions(ax: Any, ticks: list[str], n_positions: int) -> None:
    ax.set_xlim(0.3, n_positions + 0.7)
    if ticks:
        set_tick_labels(ax, range(1, n_positions + 1), ticks)
    else:
        ax.xaxis.get_major_locator().set_params(integer=True)


def _selection_title(selected: ArrayLike, p: int, noun: str) -> str:
    return f"Knockoff filter: {np.size(selected):,} of {_count(p, noun)} selected"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _nothing_to_show(ax: Any, reason: str) -> Any:
    ax.text(0.5, 0.5, reason, transform=ax.transAxes, ha="center", va="center")
    ax.set(xticks=[], yticks=[])
    return ax
