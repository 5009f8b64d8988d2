"""Knockoff models fitted to X. Here variables are held one to a row, as p x n matrices."""
