"""What the knockoff filter returns."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fastfwd._display.tables import html_table, text_table, to_frame
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.faults import listing
from fastfwd._inputs.labels import column_label
from fastfwd._stored import Stored, reduction
from fastfwd.knockoffs.partitions import members_of
from fastfwd.knockoffs.threshold import least_discoveries, majority_of

SHOWN_ROWS, _SHOWN_NAMES, _SHOWN_MEMBERS = 50, 10, 4
_NEAR_TWIN, _MANY = 0.05, 0.25  # a separation, and the fraction of groups under it that explains a poor selection


@dataclass(frozen=True, eq=False, repr=False)
class KnockoffResult(Stored):
    """The outcome of `knockoff_filter`. Without grouping, each tested column is a group of its own.

    Attributes
    ----------
    selected, names : The positions of the selected groups' columns, ascending, and their labels.
    groups : Each column's group number, from 0, or -1 if it is forced or excluded.
    selected_groups : Their numbers, ascending.
    forced : The positions of the forced columns, which are not among `selected`.
    W : The statistics, copies x groups; joint copies share one row. An order statistic of single columns is 0
        past the point where the selection was settled.
    threshold : Each row's cutoff at `fdr`, which pooled copies share; `inf` where it selects nothing.
    frequency, stability : How many rows of W reach their threshold for each group, and the share that do.
    evalues : Each group's mean e-value, if those made the selection; otherwise None.
    q_values : By group, the smallest `fdr` that would select it from these W or e-values, or 1.
    signs : By column, the direction of its effect in a fit of the selected columns. 0 if it is not selected, has
        little part in its group's effect, or is a factor of more than two levels.
    separation : By group, one minus its mean correlation with its knockoff. Near 0, the data cannot test it.
    constant, duplicated, collinear : Positions of columns that never vary, that equal one in another group up to
        a shift and a factor, and that were found to be combinations of columns outside their group.
    unresolved : Positions of columns that were not tested because they depend on too many others to learn how.
    totals : Positions of columns found to be nearly sums of many others, which leaves little power among those.
    normal_scores : Which of "X" and "y" were replaced by their normal scores.
    curved : Positions of columns whose effects were found to curve or interact. Only their linear parts were tested.
    seed : The `rng` that repeats the run, or None if that was not a number.
    reason : Why nothing was selected, or by pooled copies little, and what would help. None if nothing is amiss.
    labels : The labels of all p columns, or None if X had none.
    group_titles : The names that the `groups` option gave, by group number.
    n_dropped : How many rows `missing="drop"` left out.
    n_components : How many principal components of X were taken out as population structure.
    family : The family of the response.
    aggregate : How several copies decided. It is empty for one copy.
    n_merged : How many rows repeated another's X and shared its noise, and so were averaged with it.
    method : The construction that made the knockoffs. It is empty if 0.1.0 or 0.2.0 stored the result.
    guarantee : What stands behind the FDR of this very call: a "theorem", simulations that "measured" it, or "none".
    assumption : What that theorem needs of the data, beside independent rows.
    """

    selected: NDArray[np.int64]
    selected_groups: NDArray[np.int64]
    groups: NDArray[np.int64]
    forced: NDArray[np.int64]
    W: NDArray[np.float64]
    threshold: NDArray[np.float64]
    frequency: NDArray[np.int64]
    evalues: NDArray[np.float64] | None
    q_values: NDArray[np.float64]
    signs: NDArray[np.int64]
    separation: NDArray[np.float64]
    constant: NDArray[np.int64]
    duplicated: NDArray[np.int64]
    collinear: NDArray[np.int64]
    unresolved: NDArray[np.int64]
    totals: NDArray[np.int64]
    normal_scores: tuple[str, ...]
    curved: NDArray[np.int64]
    fdr: float
    offset: int
    n_copies: int
    statistic: str
    seed: int | None
    labels: list[Hashable] | None
    group_titles: dict[int, str]
    n_dropped: int = 0
    n_components: int = 0
    family: str = "gaussian"
    aggregate: str = ""
    n_merged: int = 0
    method: str = ""
    guarantee: str = "none"
    assumption: str = ""

    @classmethod
    def _of(cls, known: dict[str, Any], later: Callable[[], dict[str, Any]]) -> Self:
        """`later` gives the other fields, when one of them is first read."""
        result = object.__new__(cls)
        vars(result).update(known, _later=later)
        return result

    def _finished(self) -> Self:
        if later := vars(self).get("_later"):
            vars(self).update(later())
            vars(self).pop("_later", None)
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in self.__dataclass_fields__ and name in vars(self._finished()):
                return vars(self)[name]
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.__dataclass_fields__})

    def __reduce__(self) -> tuple[Any, ...]:
        return reduction(self._finished())

    @property
    def names(self) -> list[Hashable]:
        return self._names_of(self.selected)

    def _names_of(self, positions: NDArray[np.int64]) -> list[Hashable]:
        return [column_label(self.labels, j) for j in positions]

    def _listing(self, positions: NDArray[np.int64], most: int) -> str:
        return listing(positions.tolist(), most, lambda j: str(column_label(self.labels, j)))

    def _members(self) -> list[NDArray[np.int64]]:
        tested = np.flatnonzero(self.groups >= 0)
        return [tested[within] for within in members_of(self.groups[tested])]

    @property
    def _noun(self) -> str:
        return "group" if np.count_nonzero(self.groups >= 0) > len(self.q_values) else "variable"

    @property
    def _n_joint(self) -> int:
        return self.n_copies // len(self.W)

    @property
    def reason(self) -> str | None:
        if len(self.selected):
            return self._near_twins() if self._is_pooled else None
        return "; ".join(filter(None, [self._near_twins(), self._shortfall(), self._remedy()]))

    @property
    def stability(self) -> NDArray[np.float64]:
        return self.frequency / len(self.W)

    @property
    def _is_pooled(self) -> bool:
        return self.aggregate == "pooled"

    def _remedy(self) -> str | None:
        if not self.W.any() or not self.method:
            return None
        if not self._is_pooled:
            return "pooled copies, which are the default with no knockoffs given, can select as few as one"
        coarser = 'groups="auto"' if self._noun == "variable" else "larger groups"
        return f"more rows would help, as may covariates that explain y, fewer columns, {coarser} or a higher fdr"

    def _near_twins(self) -> str | None:
        """Says so if too little is selected because many knockoffs are nearly their own columns."""
        varying = np.setdiff1d(self.groups[np.delete(np.arange(len(self.groups)), self.constant)], [-1])
        count = np.count_nonzero(self.separation[varying] < _NEAR_TWIN)
        if count <= _MANY * len(varying) or len(self.selected_groups) >= 2 * least_discoveries(self.fdr):
            return None
        advice = (
            'groups="auto" tests look-alike columns together'
            if self._noun == "variable"
            else 'larger groups would help, from groups="auto" or group_variables with a higher unique_variance'
        )
        return (
            f"{count} of {plural(len(varying), self._noun)} are nearly their own knockoffs "
            f"(separation under {_NEAR_TWIN}), so the data cannot tell them from the rest; {advice}"
        )

    def _shortfall(self) -> str:
        count, noun, least = len(self.q_values), self._noun, least_discoveries(self.fdr * self._n_joint)
        if self._is_pooled and self.W.any():
            if self.offset and len(self.W) < least:
                return f"one discovery at fdr {self.fdr:g} needs n_copies={least}, and there were {len(self.W)}"
            if (q := self.q_values.min()) == 1:
                return f"no {noun} stood out from the knockoffs in most copies"
            strongest = self._listing(np.flatnonzero(self.groups == self.q_values.argmin()), 2)
            return f"the strongest {noun} ({strongest}) has a q-value of {q:.2g}"
        joint = f" with {self._n_joint} joint copies" if self._n_joint > 1 else ""
        minimum = f"knockoff+ at fdr {self.fdr:g}{joint} cannot select fewer than {plural(least, noun)}"
        if self.offset and count < least and not self._is_pooled:
            cause = "the grouping leaves" if noun == "group" else "X has"
            return f'{minimum}, and {cause} only {count} to test; raise fdr, or n_copies with aggregate="joint"'
        if not self.W.any():
            return "every W is zero, as happens when y is constant or each variable equals its knockoff"
        n_selecting = np.count_nonzero(np.isfinite(self.threshold))
        if n_selecting and self.evalues is not None:
            return (
                f"e-values at fdr {self.fdr:g} need about {least_discoveries(self.fdr / 2)} discoveries that "
                f"the copies agree on; {n_selecting} of {self.n_copies} copies made a selection of their own"
            )
        if n_selecting:
            most = f"{self.frequency.max()} of {self.n_copies}"
            return f"no {noun} was selected by more than half the copies ({most} at most)"
        if not self.offset:
            return f"at every threshold, knockoffs won too often for an fdr of {self.fdr:g}"
        leading = np.count_nonzero(-self.W.min(axis=1, keepdims=True, initial=0) < self.W, axis=1).max()
        return f"{minimum}, and only {leading} ranked above the first knockoff"

    def to_frame(self, library: str = "pandas") -> Any:
        """One row for each of the p columns, with its group's figures, as a "pandas" or "polars" frame.

        W is the mean over copies. A column that was not tested has NaN, and a frequency of 0.
        """
        return to_frame(self._columns(), library)

    def _columns(self) -> dict[str, Any]:
        def by_column(values: NDArray[Any], untested: float = np.nan) -> NDArray[Any]:
            return np.append(values, untested)[self.groups]

        everyone = np.arange(len(self.groups))
        return {
            "variable": self._names_of(everyone),
            "selected": np.isin(everyone, self.selected),
            "W": by_column(self.W.mean(axis=0)),
            "frequency": by_column(self.frequency, 0),
            **({"stability": by_column(self.stability)} if self._is_pooled else {}),
            **({} if self.evalues is None else {"evalue": by_column(self.evalues)}),
            "group": self.groups,
            "q_value": by_column(self.q_values),
            "sign": self.signs,
            "separation": by_column(self.separation),
        }

    def plot(self, ax: Any = None) -> Any:
        """W with its threshold, as most pooled copies reach it; for other copies, the frequency. Returns the Axes."""
        from fastfwd._display import plots

        def label(number: int, members: NDArray[np.int64]) -> Hashable:
            if len(members) > 2:
                return self.group_titles.get(number, f"{column_label(self.labels, members[0])} +{len(members) - 1}")
            return self.group_titles.get(number, self._listing(members, 2))

        labels = [label(number, members) for number, members in enumerate(self._members())]
        if len(self.W) == 1 or self._is_pooled:
            return plots.plot_statistics(
                majority_of(self.W)[None], self.threshold[:1], labels, self.selected_groups, ax, self._noun
            )
        return plots.plot_frequency(self.frequency, len(self.W), labels, self.selected_groups, ax, self._noun)

    def _title(self) -> str:
        rule = "e-values" if self.evalues is not None else "frequency"
        copies = f"{self.n_copies} copies by {rule}" if len(self.W) > 1 else "1 copy"
        if self._n_joint > 1 or self._is_pooled:
            copies = f"{self.n_copies} {'pooled' if self._is_pooled else 'joint'} copies"
        return (
            f"Knockoff filter: {len(self.selected_groups)} of {plural(len(self.q_values), self._noun)} selected "
            f"at fdr {self.fdr:g} ({self.statistic}, offset {self.offset}, {copies})"
        )

    def _table(self) -> tuple[list[str], list[list[str]]]:
        chosen, means, members = self.selected_groups, self.W.mean(axis=0), self._members()

        def row(g: int) -> list[str]:
            names, signs = self._listing(members[g], _SHOWN_MEMBERS), set(self.signs[members[g]].tolist())
            return [
                f"{self.group_titles[g]}: {names}" if g in self.group_titles else names,
                "/".join(symbol for sign, symbol in [(1, "+"), (-1, "-")] if sign in signs),
                f"{means[g]:.4g}",
                f"{self.q_values[g]:.2g}",
                *[f"{self.frequency[g]} of {len(self.W)}"] * (len(self.W) > 1),
            ]

        shown = chosen[np.lexsort((-means[chosen], -self.frequency[chosen]))[:SHOWN_ROWS]]
        figures = ["W", "q"] if len(self.W) == 1 else ["mean W", "q", "selected by"]
        return [self._noun, "sign", *figures], [row(g) for g in shown.tolist()]

    def _notes(self) -> list[str]:
        notes = [f"Nothing is selected: {self.reason}."] if not len(self.selected) else []
        if self.n_dropped:
            notes.append(f"Dropped: {plural(self.n_dropped, 'row')} with missing values.")
        if self.n_merged:
            notes.append(f"Merged: {plural(self.n_merged, 'row')} that repeat another's X and share its noise.")
        if len(self.selected_groups) > SHOWN_ROWS:
            notes.append(f"... and {len(self.selected_groups) - SHOWN_ROWS} more; see .names.")
        if len(self.selected) and (near_twins := self._near_twins()):
            notes.append(f"Effects may be missed: {near_twins}.")
        if self.normal_scores:
            notes.append(f"Normal scores of {' and '.join(self.normal_scores)} were used in place of skewed values.")
        if self.n_components:
            notes.append(f"Adjusted for {plural(self.n_components, 'principal component')} of X.")
        for heading, positions in [
            ("Constant columns", self.constant),
            ("Duplicated columns (group them, or keep one of each, to test them)", self.duplicated),
            ("Collinear columns (group each set, or drop one of it, to test them)", self.collinear),
            ("Not tested, since they depend on too many other columns to learn how", self.unresolved),
            ("Nearly sums of many other columns (exclude them to test those with more power)", self.totals),
            ("Curved effects or products, of which only the linear part was tested", self.curved),
        ]:
            if len(positions):
                notes.append(f"{heading}: {self._listing(positions, _SHOWN_NAMES)}.")
        return [*notes, self._basis()]

    def _basis(self) -> str:
        if not self.method:
            return "The release that stored this result recorded neither its knockoffs nor its guarantee."
        if self.guarantee == "theorem":
            reason = f", if {self.assumption}"
        elif self.guarantee == "measured":
            reason = " in simulations, not proved"
        elif self.aggregate == "frequency":
            reason = ". Selection by frequency has no FDR guarantee"
        else:
            reason = (
                ", since shrinkage can exceed it" if self.offset else ", since offset=0 controls only a modified FDR"
            )
        return f"Knockoffs: {self.method}. FDR guarantee: {self.guarantee}{reason}."

    def __repr__(self) -> str:
        table = [text_table(*self._table(), left=[0])] if len(self.selected) else []
        return "\n".join([self._title(), *table, *self._notes()])

    def _repr_html_(self) -> str:
        table = html_table(*self._table(), left=[0]) if len(self.selected) else ""
        title, *notes = (f"<p>{escape(line)}</p>" for line in [self._title(), *self._notes()])
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}{table}{"".join(notes)}</div>'
