"""What the knockoff filter returns for `Genotypes`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._display.tables import to_frame
from fastfwd._inputs.genome_map import GenomeMap
from fastfwd._inputs.labels import column_label
from fastfwd.knockoffs.result import SHOWN_ROWS, KnockoffResult
from fastfwd.knockoffs.threshold import majority_of


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GenomeResult(KnockoffResult):
    """A `KnockoffResult` whose groups have places on the genome. `loci()` lists the selected ones.

    Attributes
    ----------
    chromosome, position : Of all p variants, or None where the `Genotypes` had none.
    leads : For each of `selected_groups`, the column that best explains what the other groups leave of y.
    """

    chromosome: NDArray[Any] | None
    position: NDArray[Any] | None
    leads: NDArray[np.int64]

    def _places(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each variant's chromosome and position. Without a map, 1 and its column."""
        p = len(self.groups)
        return (
            np.ones(p, np.int64) if self.chromosome is None else self.chromosome,
            np.arange(p) if self.position is None else self.position,
        )

    @property
    def _map(self) -> GenomeMap:
        return GenomeMap(self.chromosome, self.position)

    def _loci(self) -> dict[str, Any]:
        """The span of a given group that lies on several chromosomes is that on its lead's."""
        (chromosome, position), chosen = self._places(), self.selected_groups
        members = [self.selected[self.groups[self.selected] == group] for group in chosen]
        places = self._map.places(len(position))
        spans = [
            places[own[chromosome[own] == chromosome[lead]]] for own, lead in zip(members, self.leads, strict=True)
        ]
        return {
            "group": chosen,
            "chromosome": chromosome[self.leads],
            "start": np.array([span.min() for span in spans], position.dtype),
            "end": np.array([span.max() for span in spans], position.dtype),
            "n_variants": np.array([len(own) for own in members], np.int64),
            "lead": self._names_of(self.leads),
            "lead_position": position[self.leads],
            "sign": self.signs[self.leads],
            "W": self.W.mean(axis=0)[chosen],
            "q_value": self.q_values[chosen],
        }

    def loci(self, library: str = "pandas") -> Any:
        """A "pandas" or "polars" frame with a row for each selected group: its span, lead variant, sign and q-value."""
        return to_frame(self._loci(), library)

    def _columns(self) -> dict[str, Any]:
        chromosome, position = self._places()
        is_lead = np.isin(np.arange(len(self.groups)), self.leads)
        return super()._columns() | {"chromosome": chromosome, "position": position, "lead": is_lead}

    def plot(self, ax: Any = None) -> Any:
        """A Manhattan plot of each group's W: what most pooled copies reach, or else the mean. Returns the Axes."""
        from fastfwd._display.manhattan import Marks, plot_manhattan

        (chromosome, position), W = self._places(), majority_of(self.W) if self._is_pooled else self.W.mean(axis=0)
        tested = np.flatnonzero(self.groups >= 0)
        columns = tested[np.unique(self.groups[tested], return_index=True)[1]]
        columns[self.selected_groups] = self.leads
        shown = np.flatnonzero(W)
        labels = [self.group_titles.get(g, column_label(self.labels, columns[g])) for g in shown.tolist()]
        marks = Marks(columns[shown], W[shown], np.isin(shown, self.selected_groups), labels)
        numbers, places = self._map.chromosome_numbers(len(position)), self._map.places(len(position))
        threshold = float(self.threshold[0]) if len(self.W) == 1 or self._is_pooled else np.inf
        title = f"Knockoff filter: {len(self.selected_groups):,} of {len(W):,} {self._noun}s selected"
        return plot_manhattan(numbers, chromosome, places, marks, threshold, title, ax)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        loci = self._loci()

        def row(i: int) -> list[str]:
            start, end, group = f"{loci['start'][i]:,}", f"{loci['end'][i]:,}", loci["group"][i]
            lead = str(loci["lead"][i])
            return [
                f"{self.group_titles[group]}: {lead}" if group in self.group_titles else lead,
                str(loci["chromosome"][i]),
                start if start == end else f"{start}-{end}",
                str(loci["n_variants"][i]),
                ("", "+", "-")[loci["sign"][i]],
                f"{loci['W'][i]:.4g}",
                f"{loci['q_value'][i]:.2g}",
            ]

        strongest = np.argsort(-loci["W"], kind="stable")[:SHOWN_ROWS]
        header = ["lead", "chromosome", "span", "variants", "sign", "W", "q"]
        return header, [
            row(i) for i in strongest[np.argsort(self._map.ranks(len(self.groups))[self.leads[strongest]])].tolist()
        ]
