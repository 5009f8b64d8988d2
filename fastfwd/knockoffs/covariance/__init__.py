"""Fitting a covariance to X. Nothing here draws a knockoff."""
