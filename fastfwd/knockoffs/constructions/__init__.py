"""The constructions that draw knockoffs, a file for each, and the solvers for their s."""
