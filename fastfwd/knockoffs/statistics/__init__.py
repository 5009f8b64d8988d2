"""Knockoff statistics W, with the exact flip-sign property."""
