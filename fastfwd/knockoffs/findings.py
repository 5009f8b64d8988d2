"""From the statistics to the result. What few trials read is worked out when it is first read, from small summaries."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastfwd._columns.copies import first_alike
from fastfwd._columns.moments import SCALE
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.layout import Layout
from fastfwd._linalg.cholesky import back_substitute, cholesky
from fastfwd._linalg.matrices import plus_diagonal
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.constructions.interface import Copies, Untested
from fastfwd.knockoffs.genome_result import GenomeResult
from fastfwd.knockoffs.partitions import has_company, is_split, members_of, sum_by
from fastfwd.knockoffs.plan import guarantee_of
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.result import KnockoffResult
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.threshold import Verdict
from fastfwd.knockoffs.variables import SAME

_MINOR = 0.3  # of its group's largest coefficient; the sign of a smaller one is mostly noise
_RIDGE_ALONE, _RIDGE_IN_GROUP = 1e-8, 0.1
_MOST_KEPT = 1 << 18  # numbers that a result holds until it is read


def result_of(
    request: Request, sample: Sample, copies: Copies, verdict: Verdict, separation: Vector, rng: Any
) -> KnockoffResult:
    data, layout, statistic = request.data, request.problem.layout, request.statistic
    selected = verdict.is_selected[copies.groups].nonzero()[0]
    guarantee, assumption = guarantee_of(request, copies)
    known = {
        "selected": np.unique(sample.positions[selected]) if layout.levels else sample.positions[selected],
        "selected_groups": verdict.is_selected.nonzero()[0],
        "W": verdict.W,
        "threshold": verdict.threshold,
        "evalues": verdict.evalues,
        "normal_scores": sample.normal_scores,
        "fdr": request.fdr,
        "offset": request.offset,
        "n_copies": copies.count,
        "statistic": statistic if isinstance(statistic, str) else getattr(statistic, "__name__", "custom"),
        "seed": int(rng) if isinstance(rng, int | np.integer) else None,
        "labels": None if layout.names is None else list(layout.names),
        "n_dropped": data.n_dropped,
        "n_components": copies.n_components,
        "family": data.family,
        "aggregate": request.aggregate if copies.count > 1 else "",
        "n_merged": request.problem.table.shape[0] - sample.n_observations,
        "method": copies.method,
        "guarantee": guarantee,
        "assumption": assumption,
    }
    if request.has_genotypes:
        known |= {"chromosome": data.X.chromosome, "position": data.X.position}
    variables = sample.variables
    details = _Details(
        layout, sample.positions, copies.groups, selected, copies.sums(selected), separation, sample.curved,
        variables.design.moments[SCALE, : variables.p] > 0, copies.untested(),
    )  # fmt: skip
    later = partial(details.fields, verdict, request.has_genotypes)
    result = (GenomeResult if request.has_genotypes else KnockoffResult)._of(known, later)
    return result._finished() if len(selected) ** 2 + 8 * variables.p > _MOST_KEPT else result


class _Details(NamedTuple):
    """By tested column. It holds none of the data."""

    layout: Layout
    positions: Indices
    groups: Indices
    selected: Indices
    sums: tuple[Matrix, Vector]  # the selected columns' correlations with one another and with y
    separation: Vector
    curved: list[int]
    varies: np.ndarray
    untested: Untested

    def fields(self, verdict: Verdict, has_leads: bool) -> dict[str, Any]:
        layout, positions, selected = self.layout, self.positions, self.selected
        numbers, signs = np.full(layout.width, -1), np.zeros(layout.width, np.int64)
        numbers[positions] = self.groups
        signs[positions[selected]], leads = fit_effects(*self.sums, self.groups[selected])
        totals = [members[0] for members in self.untested.totals]
        return {
            "groups": numbers,
            "group_titles": _group_titles(layout, numbers),
            "forced": np.sort(np.array(layout.forced, np.int64)),
            "frequency": np.count_nonzero(verdict.threshold[:, None] <= verdict.W, axis=0),
            "q_values": np.minimum(verdict.q_values(), 1),
            "signs": signs * (np.bincount(positions, minlength=layout.width) == 1),
            "separation": sum_by(self.groups, self.separation) / np.bincount(self.groups),
            **{name: np.unique(positions[columns]) for name, columns in self._untestable().items()},
            "totals": np.unique(positions[totals]),
            "curved": np.unique(positions[self.curved]),
            **({"leads": positions[selected[leads]]} if has_leads else {}),
        }

    def _untestable(self) -> dict[str, np.ndarray]:
        """Each column under its first cause."""
        columns, (probes, frozen, unresolved, _) = np.arange(len(self.groups)), self.untested
        first = columns.copy()
        if probes is not None:
            first[self.varies] = first_alike(probes, columns[self.varies], SAME)
        duplicated = is_split(first, self.groups)
        is_unresolved = np.isin(columns, unresolved) & ~duplicated
        collinear = np.isin(columns, frozen) & self.varies & ~(duplicated | is_unresolved)
        return {"constant": ~self.varies, "duplicated": duplicated, "collinear": collinear, "unresolved": is_unresolved}


def fit_effects(gram: Matrix, products: Vector, groups: Indices) -> tuple[Indices, Indices]:
    """Each column's sign, and for each group the column that best explains what the others leave.

    By least squares, with a ridge that keeps look-alikes in a group from cancelling.
    """
    signs, leads = np.zeros(len(groups), np.int64), []
    if len(groups):
        ridge = np.where(has_company(groups), _RIDGE_IN_GROUP, _RIDGE_ALONE)
        factor = cholesky(np.column_stack([plus_diagonal(gram.copy(), ridge), products]))
        assert factor is not None
        coef = back_substitute(factor, factor[:, -1:].copy())[:, 0]
        for own in members_of(groups):
            signs[own] = np.sign(coef[own]) * (np.abs(coef[own]) > _MINOR * np.abs(coef[own]).max())
            slopes = ridge[own] * coef[own] + np.einsum("jk,k->j", gram[own[:, None], own], coef[own])
            leads.append(own[best := np.abs(slopes).argmax()])
            signs[own[best]] = np.sign(slopes[best])
    return signs, np.array(leads, np.int64)


def _group_titles(layout: Layout, numbers: Indices) -> dict[int, str]:
    """The given groups' names, where those say more than their members' labels do."""
    firsts = ((name, layout.groups[name][0]) for name in layout.groups if isinstance(name, str))
    return {int(numbers[j]): name for name, j in firsts if str(column_label(layout.names, j)) not in name.split("+")}
