"""The filter's `knockoffs` argument, turned into copies that arrive one at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fastfwd._inputs import options
from fastfwd._inputs.table import Table
from fastfwd._native.arrays import Indices
from fastfwd.knockoffs.columns import ColumnSummary
from fastfwd.knockoffs.samplers.gaussian import GaussianKnockoffs
from fastfwd.knockoffs.samplers.noise import Draw
from fastfwd.knockoffs.statistics.public import as_knockoffs

_NO_COLUMNS = np.empty(0, np.int64)


class Source(NamedTuple):
    copies: Iterator[Table]
    n_copies: int
    frozen: Indices = _NO_COLUMNS  # variables that the construction makes their own knockoffs


def source_of(
    knockoffs: Any,
    X: Any,
    table: Table,
    columns: ColumnSummary,
    n_copies: int,
    random: Generator,
    progress: bool | None,
) -> Source:
    if knockoffs is None or isinstance(knockoffs, str):
        from fastfwd.knockoffs.samplers.estimators import auto_model
        from fastfwd.knockoffs.samplers.fixed import fixed_model

        if knockoffs is None:
            model = auto_model(table, columns, "maxent", progress)
        else:
            options.choice(knockoffs, "knockoffs, as a string,", ("fixed",))
            model = fixed_model(table, columns)
        return Source(_drawn(model.prepare(table.dense(None)), table, n_copies, random), n_copies, model.frozen)
    if isinstance(knockoffs, GaussianKnockoffs):
        return Source(
            _drawn(knockoffs._prepare(table), table, n_copies, random), n_copies, knockoffs._construction.frozen
        )
    # A data frame has a `sample` method too.
    if hasattr(knockoffs, "sample") and not hasattr(knockoffs, "shape") and not isinstance(knockoffs, type):
        return Source(_drawn(lambda rng: knockoffs.sample(X, rng=rng), table, n_copies, random), n_copies)
    return _given(knockoffs, table, n_copies)


def _drawn(draw: Draw, table: Table, n_copies: int, random: Generator) -> Iterator[Table]:
    return (as_knockoffs(draw(random), table, "the sampled knockoffs") for _ in range(n_copies))


def _given(knockoffs: Any, table: Table, n_copies: int) -> Source:
    if not hasattr(knockoffs, "shape") and not isinstance(knockoffs, Iterable):
        raise TypeError(
            "knockoffs must be an n x p array, a sequence of them, a sampler, 'fixed' or None; "
            f"got {type(knockoffs).__name__}"
        )
    if hasattr(knockoffs, "shape") and len(knockoffs.shape) != 3:
        named = {"knockoffs": knockoffs}
    elif not (items := list(knockoffs)):
        raise ValueError("knockoffs is an empty sequence")
    elif np.ndim(items[0]) < 2:
        named = {"knockoffs": items}
    else:
        named = {f"knockoffs[{i}]": item for i, item in enumerate(items)}
    if n_copies not in (1, len(named)):
        raise ValueError(f"n_copies is {n_copies}, but knockoffs holds {len(named)}; pass a sampler to draw more")
    return Source((as_knockoffs(copy, table, name) for name, copy in named.items()), len(named))
