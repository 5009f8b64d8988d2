"""Simulated data and simulation studies."""
