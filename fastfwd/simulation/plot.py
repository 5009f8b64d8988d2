"""Draw a study's means with their error bands."""

import math
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._display.plots import PLAIN_TEXT, new_axes, set_tick_labels, short_label
from fastfwd.simulation.frames import Row
from fastfwd.simulation.grid import label_of

Drawn = list[tuple[Any, str]]  # each curve's artist and label
_STANDARD_ERRORS = 1.96
_MARKERS = "osD^vP"
_LINE_STYLES = ("-", "--", ":", "-.")
_MAX_NAMED_CURVES = 40  # beyond this, colours and line styles repeat


def plot_summary(rows: list[Row], parameters: list[str], metrics: dict[str, str], x: str | None, ax: Any) -> Any:
    """A panel for each metric against `x`, and a curve for each setting of the other parameters.

    An array's panel is against its index, with a curve for each cell.
    `metrics` maps the key of each mean to the key of its standard error.
    """
    levels = {name: list(dict.fromkeys(label_of(row[name]) for row in rows)) for name in parameters}
    numeric = {name for name in parameters if all(_is_number(row[name]) for row in rows)}
    if x is None:
        x = max(
            parameters, key=lambda name: (name in numeric and len(levels[name]) > 1, len(levels[name])), default=None
        )
    varied = [name for name in parameters if len(levels[name]) > 1]
    curves: dict[str, list[Row]] = {}
    for row in rows:
        curves.setdefault(_setting(row, [name for name in varied if name != x]), []).append(row)

    panels = new_axes(len(metrics)) if ax is None else list(np.ravel(ax))
    if len(panels) not in (1, len(metrics)):
        raise ValueError(f"ax must be one Axes, or one for each of the {len(metrics)} metrics; got {len(panels)}")
    categories = None if x in numeric and len(levels[x]) > 1 else levels.get(x or "", [""])
    drawn = []
    for position, panel in enumerate(panels):
        shown = metrics if len(panels) == 1 else dict([list(metrics.items())[position]])
        arrays = [name for name in shown if np.ndim(rows[0][name])]
        if not arrays:
            drawn.append(_draw_numbers(panel, curves, shown, x, categories))
        elif len(arrays) == len(shown):
            drawn.append(_draw_arrays(panel, rows, shown, varied))
        else:
            raise ValueError(
                f"the arrays {arrays} cannot share one ax with numbers; choose metrics, or give an ax each"
            )
        panel.set_ylabel(f"mean {short_label(next(iter(shown)))}" if len(shown) == 1 else "mean", **PLAIN_TEXT)
    _add_legends(panels, drawn, is_own_figure=ax is None)
    return panels[0] if len(panels) == 1 else np.array(panels)


def _setting(row: Row, parameters: list[str]) -> str:
    return ", ".join(f"{name}={short_label(label_of(row[name]))}" for name in parameters)


def _curve_label(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _draw_numbers(
    ax: Any, curves: dict[str, list[Row]], metrics: dict[str, str], x: str | None, categories: list[str] | None
) -> Drawn:
    """Bands on a numeric axis, error bars between categories."""
    drawn = []
    n_curves = len(metrics) * len(curves)
    for index, (metric, (label, rows)) in enumerate((m, curve) for m in metrics for curve in curves.items()):
        means = np.array([row[metric] for row in rows])
        errors = _STANDARD_ERRORS * np.array([row[metrics[metric]] for row in rows])
        style = {"color": f"C{index % 10}", "marker": _MARKERS[(index + index // 10) % 6], "ms": 4}
        if categories is None:
            values = np.array([row[str(x)] for row in rows], dtype=float)
            order = np.argsort(values)
            artist = _draw_band(ax, values[order], means[order], errors[order], style)
        else:
            places = np.array([categories.index(label_of(row.get(str(x), ""))) for row in rows])
            shift = 0.5 * ((index + 0.5) / n_curves - 0.5)
            artist = ax.errorbar(places + shift, means, errors, ls="", capsize=2, **style)
        drawn.append((artist, _curve_label(metric if len(metrics) > 1 else "", label)))
    if categories is None:
        _scale_axis(ax, np.unique([float(row[str(x)]) for rows in curves.values() for row in rows]))
    else:
        ax.set_xlim(-0.5, len(categories) - 0.5)
        set_tick_labels(ax, range(len(categories)), categories)
    ax.set_xlabel(x or "", **PLAIN_TEXT)
    return drawn


def _draw_arrays(ax: Any, rows: list[Row], metrics: dict[str, str], varied: list[str]) -> Drawn:
    """Bands along the first axis of each cell's array: one for a vector, and one for each column of a matrix."""
    drawn: Drawn = []
    for metric, row in product(metrics, rows):
        means, errors = row[metric], _STANDARD_ERRORS * row[metrics[metric]]
        for column in np.ndindex(means.shape[1:]):
            index = len(drawn)
            style = {"color": f"C{index % 10}", "ls": _LINE_STYLES[index // 10 % 4]}
            if len(means) == 1:  # a line through one point would not show
                style["marker"] = "o"
            artist = _draw_band(ax, np.arange(len(means)), means[:, *column], errors[:, *column], style)
            place = f"[:, {', '.join(map(str, column))}]" if column else ""
            drawn.append((artist, _curve_label((metric if len(metrics) > 1 else "") + place, _setting(row, varied))))
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("index")
    return drawn if len(drawn) <= _MAX_NAMED_CURVES else []


def _draw_band(ax: Any, x: NDArray[Any], means: NDArray[Any], errors: NDArray[Any], style: dict[str, Any]) -> Any:
    (line,) = ax.plot(x, means, **style)
    ax.fill_between(x, means - errors, means + errors, color=style["color"], alpha=0.2, lw=0)
    return line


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


def _add_legends(panels: list[Any], drawn: list[Drawn], is_own_figure: bool) -> None:
    """One legend if every panel has the same curves, and otherwise one in each panel."""
    is_shared = len({tuple(label for _, label in curves) for curves in drawn}) == 1
    for panel, curves in zip(panels[:1] if is_shared else panels, drawn, strict=False):
        if len(curves) > 1:
            _add_legend(panel, curves, is_below=is_shared and is_own_figure)


def _add_legend(ax: Any, curves: Drawn, is_below: bool) -> None:
    artists, labels = zip(*curves, strict=True)
    stand_ins = ["-"] * len(labels)  # matplotlib drops a label that starts with an underscore
    if is_below:
        columns = max(1, int(ax.figure.get_figwidth() / (0.7 + 0.075 * max(map(len, labels)))))
        legend = ax.figure.legend(artists, stand_ins, loc="outside lower center", ncols=columns, frameon=False)
        ax.figure.set_figheight(ax.figure.get_figheight() + 0.2 * (len(labels) // columns))
    else:
        legend = ax.legend(artists, stand_ins, frameon=False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, fontsize=9, **PLAIN_TEXT)
