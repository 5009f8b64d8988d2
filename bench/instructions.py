"""Count the instructions in the inner loop of each register tile, and look for the hint in the wait for a job.

`python -m bench.instructions`. Under an emulator times mean nothing, but these counts are the real processor's.
"""

import os
import re
import tempfile

os.environ["NUMBA_CACHE_DIR"] = (cache := tempfile.TemporaryDirectory()).name  # cached code cannot be inspected

from bench.timing import print_table
from fastfwd._native.compiling import kernel
from fastfwd._native.jobs import serve
from fastfwd._native.tile import FLOAT_WIDTH, PAIR_WIDTH, TILE_ROWS, float_tile, int8_tile, int16_tile

LOOP = re.compile(r"^(\.?LBB\w+):((?:(?!^\.?LBB).)*?\1)$", re.DOTALL | re.MULTILINE)
TILES = {
    "float64": (float_tile, TILE_ROWS * FLOAT_WIDTH),
    "int16": (int16_tile, 2 * TILE_ROWS * PAIR_WIDTH),
    "int8": (int8_tile, 2 * TILE_ROWS * PAIR_WIDTH),
}


def assembly_of(compiled):
    (text,) = compiled.dispatcher.inspect_asm().values()
    return text


def instructions_in(text):
    return re.findall(r"^\t([a-z][\w.]*)", text, re.MULTILINE)


def inner_loop(tile):
    @kernel
    def full_tile(c: int, a: int, b: int, stride: int, step: int, depth: int) -> None:
        tile((c, stride, a, stride, step, b, stride, TILE_ROWS, 0, depth, stride), True, 1.0)

    return max((instructions_in(body) for _, body in LOOP.findall(assembly_of(full_tile))), key=len)


def row(name):
    tile, n_products = TILES[name]
    loop = inner_loop(tile)
    return name, n_products, len(loop), f"{n_products / len(loop):.1f}", max(loop, key=loop.count)


if __name__ == "__main__":
    print_table(["Tile", "Products", "Instructions", "Products an instruction", "Commonest"], map(row, TILES))
    hints = {"pause", "yield"}.intersection(instructions_in(assembly_of(serve)))
    print(f"\nThe wait for a job has the hint: {', '.join(hints) or 'none'}")
    raise SystemExit(not hints)
