"""Compiling and threads."""
