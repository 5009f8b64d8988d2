"""The machine layer: compiling, vector instructions, memory and threads. Only it imports Numba and llvmlite."""
