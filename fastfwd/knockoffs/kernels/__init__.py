"""Compiled loops of the knockoff constructions."""
