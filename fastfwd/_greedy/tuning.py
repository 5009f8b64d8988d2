"""Sizes of batches, blocks and shortlists. They affect speed and memory, and never the path."""

from fastfwd._columns.interface import Columns
from fastfwd._greedy.basis import BLOCK
from fastfwd._greedy.costs import INTEGER_GRAM_ROWS
from fastfwd._greedy.routes.gram_cache import PANEL

RESIDENT_ELEMENTS = 1 << 21  # a float64 copy up to this size counts as workspace
_MOST_PRODUCTS = 3 << 24  # from one pass over bytes


def is_resident(design: Columns) -> bool:
    return design.n_rows * max(design.n_columns, 8) <= RESIDENT_ELEMENTS


def prefers_streaming(design: Columns) -> bool:
    """For one response. A copy of tall columns would leave the cache before use, and one of bytes multiplies slower."""
    n, p = design.n_rows, design.n_columns
    if n >= 8 * p and n * max(p, 8) > 3 << 17:
        return True
    return n > INTEGER_GRAM_ROWS and n * p * p > 1 << 24 and design.has_integer_gram()


def walks_in_batches(design: Columns, steps: int) -> bool:
    """Whether R stays in cache, so that updating the Gram matrix in blocks would gain nothing."""
    return design.is_addressable and (steps <= PANEL or steps * design.n_columns <= 1 << 16)


def updates_in_blocks(n_columns: int, steps: int, is_alone: bool) -> bool:
    """Whether to take each panel of steps out of all Gram rows, or else all steps out of each winner's row.

    Blocks do more arithmetic, but at the rate of a matrix product, and on all threads if the walk `is_alone`.
    """
    return steps > PANEL + n_columns / (4 if is_alone else 2.5) or steps * n_columns > 1 << 20


def shortlist_batch(elements: int, steps: int) -> tuple[int, int]:
    """How many Gram rows of a shortlist to compute at once, and how many to keep."""
    batch = 2 if elements < 1 << 16 else 4 if elements < 1 << 20 else 6
    return min(batch, max(1, steps)), steps + 2 * batch


def prefers_complement(design: Columns, rank: int, steps_left: int) -> bool:
    return 3 * rank > design.n_rows > 100 and 6 * steps_left > design.n_rows


def is_worth_requantizing(rank: int, steps_left: int) -> bool:
    """Whether enough of the path is left to repay projecting and storing every column anew."""
    return steps_left > 4 * rank + 24


def is_worth_finding_plateau(design: Columns, rank: int, steps_left: int) -> bool:
    """Whether scoring every column in float64 at each step left could cost more than fitting them all once."""
    n, p = design.n_rows, design.n_columns
    return steps_left > 2 and steps_left * p * (rank + 30) > min(n, p) ** 2


def suggests_copies(n_spanned: int, rank: int, steps_left: int) -> bool:
    """Whether so many columns have fallen into the model's span that their like must be crowding the shortlist."""
    return steps_left > 2 and n_spanned > 4 * rank + 16


def is_worth_screening(design: Columns) -> bool:
    """Whether following all columns in float64 would cost more than a screen's rounds cost in Python."""
    return design.n_rows * design.n_columns > 1 << 19


def projects_everything(design: Columns, rank: int) -> bool:
    """Whether to project all columns, which needs a float64 copy of them."""
    n, p = design.n_rows, design.n_columns
    is_float64_in_memory = design.is_dense and design.is_in_memory() and design.bytes_per_value() == 8
    is_tall_and_modest = p <= n and n * p <= 1 << 26 and is_float64_in_memory
    return n * p <= RESIDENT_ELEMENTS or p <= max(48, 2 * rank) or is_tall_and_modest


class Pace:
    """Sizes each round of a shortlist search from the shape, and from how many steps recent rounds kept."""

    def __init__(self, design: Columns) -> None:
        self.n_rows, self.n_columns = design.n_rows, design.n_columns
        self.run_length = min(24.0, design.n_rows / 24)
        self.largest_size, self.longest = min(2048, 2 * RESIDENT_ELEMENTS / design.n_rows), BLOCK
        if design.bytes_per_value() == 1:
            # Beside bytes, the shortlist and the products of a pass would each outweigh a tenth of the input.
            self.largest_size = min(self.largest_size, design.n_columns / 200)
            self.longest = min(BLOCK, max(3, design.n_rows // 48) | 1, max(15, _MOST_PRODUCTS // design.n_columns) | 1)

    def record(self, proposed: int, kept: int) -> None:
        could_keep = kept if kept < proposed else max(1.5 * kept + 1, self.run_length)
        self.run_length = 0.6 * self.run_length + 0.4 * could_keep

    def next_round(self, rank: int, steps_left: int, size: int) -> tuple[int, int]:
        """The size of the shortlist and the number of steps to propose. `size` is the last round's."""
        # A shortlist should cost about half as much as the pass that verifies it. Both are per row here.
        per_column = 4 + min(0.04 * rank, 0.02 * (self.n_rows - rank))
        wanted = 0.06 * self.n_columns / per_column * min(1.0, self.run_length / 8)
        wanted = max(48, min(wanted, self.largest_size))
        if not 0.7 < size / wanted < 1.4:
            size = 32 * round(wanted / 32)
        # An odd length makes, with the residual, an even number of vectors.
        length = min(self.longest, max(3, int(1.1 * self.run_length) | 1))
        return size, steps_left if steps_left <= min(self.longest, 1.3 * length) else length
