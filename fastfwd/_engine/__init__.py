"""The greedy path. Knows no F test and no knockoff."""
