"""Knockoff samplers, statistics and the filter."""
