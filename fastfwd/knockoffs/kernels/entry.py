"""The order statistic W from an order of entry."""

from fastfwd._runtime.jit import Indices, Vector, kernel


@kernel
def fill_statistic(order: Indices, signs: Indices, W: Vector) -> None:
    """Positions 2j and 2j + 1 are pair j. Going backward leaves each pair with its earlier entry."""
    for step in range(order.size - 1, -1, -1):
        W[order[step] // 2] = (signs.size - step) * signs[order[step]]
