"""Draw a study's means with their error bands."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._display.plots import PLAIN_TEXT, new_axes, set_tick_labels, short_label
from fastfwd.simulation.grid import label_of

Row = dict[str, Any]
_STANDARD_ERRORS = 1.96
_MARKERS = "osD^vP"


def plot_summary(rows: list[Row], parameters: list[str], metrics: dict[str, str], x: str | None, ax: Any) -> Any:
    """A panel for each metric against `x`, and a curve for each setting of the other parameters.

    `metrics` maps the key of each mean to the key of its standard error.
    """
    levels = {name: list(dict.fromkeys(label_of(row[name]) for row in rows)) for name in parameters}
    numeric = {name for name in parameters if all(_is_number(row[name]) for row in rows)}
    if x is None:
        x = max(
            parameters, key=lambda name: (name in numeric and len(levels[name]) > 1, len(levels[name])), default=None
        )
    others = [name for name in parameters if name != x and len(levels[name]) > 1]
    curves: dict[str, list[Row]] = {}
    for row in rows:
        label = ", ".join(f"{name}={short_label(label_of(row[name]))}" for name in others)
        curves.setdefault(label, []).append(row)

    panels = new_axes(len(metrics)) if ax is None else list(np.ravel(ax))
    if len(panels) not in (1, len(metrics)):
        raise ValueError(f"ax must be one Axes, or one for each of the {len(metrics)} metrics; got {len(panels)}")
    categories = None if x in numeric and len(levels[x]) > 1 else levels.get(x or "", [""])
    for position, panel in enumerate(panels):
        shown = metrics if len(panels) == 1 else dict([list(metrics.items())[position]])
        labels = _draw_panel(panel, curves, shown, x, categories)
        if len(labels) > 1 and position == 0:
            _add_legend(panel, labels, is_own_figure=ax is None)
    return panels[0] if len(panels) == 1 else np.array(panels)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _draw_panel(
    ax: Any, curves: dict[str, list[Row]], metrics: dict[str, str], x: str | None, categories: list[str] | None
) -> list[tuple[Any, str]]:
    """Bands on a numeric axis, error bars between categories. Returns each curve's artist and label."""
    drawn = []
    n_curves = len(metrics) * len(curves)
    for index, (metric, (label, rows)) in enumerate((m, curve) for m in metrics for curve in curves.items()):
        means = np.array([row[metric] for row in rows])
        errors = _STANDARD_ERRORS * np.array([row[metrics[metric]] for row in rows])
        style = {"color": f"C{index % 10}", "marker": _MARKERS[(index + index // 10) % 6], "ms": 4}
        if categories is None:
            values = np.array([row[str(x)] for row in rows], dtype=float)
            order = np.argsort(values)
            (artist,) = ax.plot(values[order], means[order], **style)
            low, high = (means - errors)[order], (means + errors)[order]
            ax.fill_between(values[order], low, high, color=style["color"], alpha=0.2, lw=0)
        else:
            places = np.array([categories.index(label_of(row.get(str(x), ""))) for row in rows])
            shift = 0.5 * ((index + 0.5) / n_curves - 0.5)
            artist = ax.errorbar(places + shift, means, errors, ls="", capsize=2, **style)
        drawn.append((artist, ", ".join(filter(None, [metric if len(metrics) > 1 else "", label]))))
    if categories is None:
        _scale_axis(ax, np.unique([float(row[str(x)]) for rows in curves.values() for row in rows]))
    else:
        ax.set_xlim(-0.5, len(categories) - 0.5)
        set_tick_labels(ax, range(len(categories)), categories)
    ax.set_xlabel(x or "", **PLAIN_TEXT)
    ax.set_ylabel(f"mean {short_label(next(iter(metrics)))}" if len(metrics) == 1 else "mean", **PLAIN_TEXT)
    return drawn


def _scale_axis(ax: Any, values: NDArray[np.float64]) -> None:
    """A log scale for values that are spaced more evenly on one, such as 100, 1000, 10000."""
    if len(values) > 2 and 0 < 10 * values[0] <= values[-1]:
        gaps, ratios = np.diff(values), np.diff(np.log(values))
        if ratios.max() / ratios.min() < gaps.max() / gaps.min():
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
            ax.tick_params(axis="x", which="minor", labelbottom=False)
            if len(values) <= 7:
                ax.set_xticks(values)


def _add_legend(ax: Any, curves: list[tuple[Any, str]], is_own_figure: bool) -> None:
    artists, labels = zip(*curves, strict=True)
    stand_ins = ["-"] * len(labels)  # matplotlib drops a label that starts with an underscore
    if is_own_figure:
        columns = max(1, int(ax.figure.get_figwidth() / (0.7 + 0.075 * max(map(len, labels)))))
        legend = ax.figure.legend(artists, stand_ins, loc="outside lower center", ncols=columns, frameon=False)
        ax.figure.set_figheight(ax.figure.get_figheight() + 0.2 * (len(labels) // columns))
    else:
        legend = ax.legend(artists, stand_ins, frameon=False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, fontsize=9, **PLAIN_TEXT)
