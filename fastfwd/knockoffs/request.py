"""What the caller asked of the filter, checked."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastfwd._inputs import options
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.genotypes import Genotypes
from fastfwd._inputs.problem import Problem
from fastfwd._memory import check_memory
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.threshold import least_discoveries

Statistic = Callable[[Any, Any, Any], Any]

STATISTICS = ("coef_diff", "partial_f", "omp", "mp")
AGGREGATES = ("evalue", "frequency", "joint", "pooled")
_BYTES_A_W = 32  # with its q-value, and a copy of each


class Request(NamedTuple):
    data: Data
    problem: Problem
    knockoffs: Any
    statistic: str | Statistic
    fdr: float
    offset: int
    n_copies: int | None
    aggregate: str
    chooses_groups: bool
    progress: bool | None

    @property
    def builds_knockoffs(self) -> bool:
        """Whether the filter builds them itself, for the tested columns alone."""
        return self.knockoffs is None or isinstance(self.knockoffs, str)

    @property
    def is_default(self) -> bool:
        """Whether the filter is free to choose the knockoffs, the scales and its guards."""
        return self.knockoffs is None and not callable(self.statistic)

    @property
    def n_joint(self) -> int:
        """How many copies compete in one fit."""
        return self.count() if self.aggregate == "joint" else 1

    @property
    def is_pooled(self) -> bool:
        return self.aggregate == "pooled" and self.n_copies != 1

    @property
    def is_guarded(self) -> bool:
        """Pooling shows faults of the data that one copy hides behind its ten discoveries. The default seeks them."""
        return self.is_default and self.is_pooled

    def count(self, usual: int = tuning.COPIES) -> int:
        """How many copies to draw. Pooled ones must be enough for one discovery."""
        return self.n_copies or (max(usual, least_discoveries(self.fdr)) if self.is_pooled else 1)

    @property
    def has_genotypes(self) -> bool:
        return isinstance(self.data.X, Genotypes)

    def check(self) -> None:
        """Refuses options that cannot go together."""
        problem, is_own_statistic = self.problem, callable(self.statistic)
        if isinstance(self.knockoffs, str):
            options.choice(self.knockoffs, "knockoffs, as a string,", ("fixed",))
        if problem.is_summary and (is_own_statistic or not self.builds_knockoffs):
            option = "a statistic of your own needs" if self.builds_knockoffs else "knockoffs other than 'fixed' need"
            raise ValueError(f"{option} the rows of X, which CrossProducts do not hold")
        if self.aggregate == "joint" and is_own_statistic:
            raise ValueError("aggregate='joint' compares all copies at once, so statistic must be a built-in one")
        for position in () if self.builds_knockoffs else problem.layout.levels:
            raise ValueError(
                f"{problem.table.place(position)} is categorical, but given knockoffs stand for numbers; "
                "encode it as numbers, or leave knockoffs out"
            )
        needed = _BYTES_A_W * (self.count() // self.n_joint) * problem.n_candidates
        check_memory(needed, f"keeping W for {self.count():,} knockoff copies", "lower n_copies")
