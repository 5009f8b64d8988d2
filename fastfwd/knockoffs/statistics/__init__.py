"""Knockoff statistics W, with the exact flip-sign property."""

from fastfwd._upgrade import old_names

__getattr__ = old_names(__name__)
