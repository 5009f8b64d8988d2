"""Compiling, threads and forks."""
