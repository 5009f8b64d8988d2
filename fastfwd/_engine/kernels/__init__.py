"""Compiled code. Kernels allocate nothing, and their results do not depend on the thread count."""
