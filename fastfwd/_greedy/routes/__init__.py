"""The ways to compute a greedy path. Each reports how far it came, and none calls another."""
