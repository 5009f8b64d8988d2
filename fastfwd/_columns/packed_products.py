"""Integer products of packed vectors with the packed store."""

from fastfwd._columns.moments import CHUNK
from fastfwd._columns.packing import PANEL_WIDTH
from fastfwd._native.arrays import Packed, Products
from fastfwd._native.compiling import kernel, shared_subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.tile import PAIR_EDGE_WIDTH, PAIR_WIDTH, TILE_ROWS, int8_tile, int16_edge_tile, int16_tile

_CACHED_STORE = 1 << 18  # entries; a store this small needs little prefetching


@shared_subroutine
def multiply_panels(
    task: int, worker: int, first: int, count: int, n_pairs: int, n_columns: int, packed: Packed, vectors: Packed,
    products: Products,
) -> None:  # fmt: skip
    """Each task takes `count` panels, starting from panel `first`."""
    n_vectors, is_bytes = vectors.shape[0], packed.shape[1] == PANEL_WIDTH
    b_stride, a_stride, c_stride = packed.strides[0], vectors.strides[0], products.strides[0]
    per_column = 1 if is_bytes else 2
    ahead = b_stride * (32 if packed.size > _CACHED_STORE else 4)
    for panel in range(first + task * count, first + (task + 1) * count):
        width = smaller(PANEL_WIDTH, n_columns - panel * PANEL_WIDTH)
        for top in range(0, n_pairs, CHUNK // 2):
            depth = smaller(CHUNK // 2, n_pairs - top)
            for j in range(0, width, PAIR_WIDTH):
                b = block_address(packed, panel * n_pairs + top, j * per_column, depth, PAIR_WIDTH * per_column)
                for t in range(0, n_vectors, TILE_ROWS):
                    rows = smaller(TILE_ROWS, n_vectors - t)
                    c = block_address(products, t, panel * PANEL_WIDTH + j, rows, PAIR_WIDTH)
                    a = block_address(vectors, t, 2 * top, rows, 2 * depth)
                    layout = c, c_stride, a, a_stride, 4, b, b_stride, rows, PAIR_WIDTH, depth, ahead
                    if is_bytes:
                        int8_tile(layout, top == 0, 1.0)
                    elif n_vectors == 2 and width - j <= PAIR_EDGE_WIDTH:
                        int16_edge_tile(layout, top == 0, 1.0)
                    else:
                        int16_tile(layout, top == 0, 1.0)


@kernel
def multiply_packed(
    board: Board, left: int, right: int, n_pairs: int, packed: Packed, vectors: Packed, products: Products
) -> None:
    """Multiply the stored columns `left:right`, which are whole panels, by an even number of packed vectors."""
    work = job(multiply_panels, (left // PANEL_WIDTH, 8, n_pairs, right, packed, vectors, products))
    share_out(board, ((right - left) // PANEL_WIDTH + 7) // 8, work)
