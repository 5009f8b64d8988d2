"""From what 0.1.0 and 0.2.0 pickled to the records of stored format 1.

This file is frozen. It uses nothing else of fastfwd, and later formats take over from its records.
"""

import math
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_array

Record = dict[str, Any]
_KIND = "fastfwd.kind"
_ENDS = ("steps", "fitted", "exhausted", "small_drop")
_N_MOMENTS = 7


def upgraded(stored: Record) -> Record:
    match stored[_KIND]:
        case "Selection" if "_layout" in stored:
            steps, space = stored["_steps"], _space(stored["_layout"])
            steps = _record("ForwardSteps", path=_path(steps["path"]), ends=steps["ends"], rule=_rule(steps["rule"]))
            return _record("Selection", **_some(stored, "n_steps stop_reason"), _steps=steps, _space=space)
        case "Selection" | "DevianceSelection":
            return _some(stored, f"{_KIND} n_steps stop_reason _steps _space _curve")
        case "Selections" if "_wrap" in stored:
            return _selections(stored)
        case "GaussianKnockoffs" if "_model" in stored:
            return _some(stored, f"{_KIND} _origin _names") | {"_construction": _construction(stored), "groups": None}
        case "KnockoffResult" | "GenomeResult":
            unrecorded = {"aggregate": "", "n_merged": 0, "method": "", "guarantee": "none", "assumption": ""}
            return unrecorded | ({} if "groups" in stored else _ungrouped(stored)) | stored
    return stored


def _record(kind: str, **fields: Any) -> Record:
    return {_KIND: kind, **fields}


def _some(stored: Record, names: str) -> Record:
    return {name: stored[name] for name in names.split()}


# Selections of 0.1.0.


def _rule(rule: Record) -> Record:
    return rule | {_KIND: "StoppingRule"}


def _path(path: Record) -> Record:
    return path | {"end": "small_drop" if path["end"] == "share" else path["end"]}


def _space(stored: Record) -> Record:
    """From a layout. The sum of the weights was not stored."""
    layout: Record = {"levels": {}, "groups": {}, "forced": (), "keep": None} | stored
    lists, widths = layout["groups"].values(), np.ones(layout["width"], np.int64)
    members, sizes = np.fromiter(chain.from_iterable(lists), np.int64), np.fromiter(map(len, lists), np.int64)
    for position, levels in layout["levels"].items():
        widths[position] = len(levels) - (layout["intercept"] and len(levels) > 1)
    keep, everyone = layout["keep"], np.arange(len(widths))
    parts = _record(
        "Layout",
        **_some(layout, "names width intercept levels forced keep"),
        groups=_record("Groups", names=list(layout["groups"]), members=members, sizes=sizes),
        excluded=[] if keep is None else np.setdiff1d(everyone, everyone.repeat(widths)[keep]).tolist(),
    )
    return _record("ModelSpace", layout=parts, covariates=None, keep=keep, total_weight=math.nan, n_dropped=0)


def _selections(stored: Record) -> Record:
    """The items are finished results, or else paths that `_wrap` would finish."""
    items, rule = stored["_items"], _rule(stored["_rule"])
    if stored["_wrap"] is None:
        return _record("Selections", _items=items, _space=items[0]._space, _rule=rule)
    if isinstance(items, list):
        unit, paths = 1.0, [_path(item) for item in items]
    else:
        unit = items["_weight_unit"]
        paths = [_path(item._asdict()) if hasattr(item, "end") else _unpacked(item, unit) for item in items["_items"]]
    paths = [path | {_KIND: "Path"} for path in paths]
    space = _space(vars(stored["_wrap"].args[0]))
    return _record("Selections", _items=_record("Paths", items=paths, weight_unit=unit), _space=space, _rule=rule)


def _unpacked(item: Any, weight_unit: float) -> Record:
    """A packed path's rows are the order, the RSS, the projections, the moments, and maybe the factor."""
    if isinstance(item, dict):
        return _path(item)
    (reason, k, n_forced, start, stop), packed = item
    (order, rss, projections), moments, factor = np.split(packed[start:stop].reshape(-1, k + 1), [3, 3 + _N_MOMENTS])
    return {
        "order": order[:k].astype(np.int64),
        "n_forced": n_forced,
        "rss": rss,
        "projections": projections[:k],
        "end": _ENDS[reason],
        "factor": factor if len(factor) == k else None,
        "moments": moments[:, :k],
        "y_moments": moments[:, k],
        "weight_unit": weight_unit,
    }


# Samplers of 0.1.0. Each model becomes the construction with the same distribution.


def _placing(values: Any, rows: Any, n_rows: int) -> csr_array:
    return csr_array((values, (rows, np.arange(len(values)))), shape=(n_rows, len(values)))


def _construction(stored: Record) -> Record:
    model = stored["_model"]
    p = len(model["s"])
    s_root = _placing(np.sqrt(model["s"]), np.arange(p), p)
    if model[_KIND] == "DenseModel":
        return _record("DenseGaussian", s_root=s_root, shift=model["pull"], **_some(model, "mean unit root"))
    if model[_KIND] == "FactorModel":
        names = "mean kept scoring spreading own_spread last last_from_own last_from_shared last_root"
        return _record("FactorGaussian", s_root=s_root, **_some(model, names))
    scaling, pulls = model["frame"] | {_KIND: "Scaling"}, model["pulls"]
    used, spread = scaling["used"], scaling["spread"]
    units = _placing(spread, used, p)

    def graphical(graph: Any, V: Any, shifts: Any, mixer: Record) -> Record:
        unknown = dict.fromkeys(["loadings", "is_collinear", "is_unresolved", "totals"])
        misfit = _record("Misfit", fraction=0.0, row_weight=0.0)
        fit = _record("Structure", scaling=scaling, graph=graph, V=V, misfit=misfit, **unknown)
        return _record("Graphical", fit=fit, shifts=shifts, mixer=mixer, s_root=s_root[:, used])

    if model[_KIND] == "WideModel":
        ends, loadings = model["sources"]["ends"], _placing(pulls * spread, used, p) @ model["V"]
        weights = model["sources"]["weights"] * spread[ends]
        mixer = _record("SparseMixer", owners=ends[:, 0], targets=used[ends], weights=weights, loadings=loadings)
        return graphical(model["graph"], model["V"], pulls, mixer)
    free, whitening, own = model["free"], model["whitening"], np.arange(len(used))
    embed = _placing(np.ones(len(free)), free, len(used))
    root = np.ascontiguousarray((embed @ model["root"].T).T)
    if not model["is_exact"]:
        mixer = _record("DenseMixer", owners=free, weights=units @ root.T)
        return graphical(csr_array(embed @ whitening), np.empty((len(used), 0)), embed @ pulls, mixer)
    s_root = s_root[:, used[free]]
    recipe = _record(
        "Recipe",
        span=_placing(np.ones(len(used)), own, len(used)),
        whitening=whitening,
        shift=_placing(pulls, free, len(used)),
        root=root,
        s_root=_placing(1 / spread, own, len(used)) @ s_root[used],
    )
    follows_tails = model["follows_tails"]
    return _record("FixedX", s_root=s_root, scaling=scaling, recipe=recipe, units=units, follows_tails=follows_tails)


def _ungrouped(stored: Record) -> Record:
    """What a filter result of 0.1.0 lacks. Signs and separations would need the data."""
    (n_copies, p), none = stored["W"].shape, np.empty(0, np.int64)
    return dict.fromkeys(["forced", "unresolved", "totals", "curved"], none) | {
        "selected_groups": stored["selected"],
        "groups": np.arange(p),
        "q_values": np.minimum(_q_values(stored["W"], stored["offset"], stored["evalues"]), 1),
        "signs": np.zeros(p, np.int64),
        "separation": np.full(p, np.nan),
        "normal_scores": (),
        "n_copies": n_copies,
        "seed": None,
        "group_titles": {},
    }


def _q_values(W: Any, offset: int, evalues: Any) -> Any:
    if evalues is not None:
        order, q = np.argsort(evalues, kind="stable"), np.empty(len(evalues))
        with np.errstate(divide="ignore"):
            q[order] = np.minimum.accumulate(len(q) * (1 - 1e-12) / (evalues[order] * np.arange(len(q), 0, -1)))
        return q
    rows = []
    for row in W:
        ordered, levels = np.sort(row), np.sort(np.abs(row[row != 0]))
        wins, losses = len(row) - np.searchsorted(ordered, levels), np.searchsorted(ordered, -levels, "right")
        estimates = np.append(np.inf, (offset + losses) / np.maximum(1, wins))
        rows.append(np.minimum.accumulate(estimates)[np.searchsorted(levels, row, "right")])
    return np.sort(rows, axis=0)[len(W) // 2]
