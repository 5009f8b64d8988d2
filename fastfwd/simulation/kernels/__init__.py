"""Compiled loops of the simulators."""
