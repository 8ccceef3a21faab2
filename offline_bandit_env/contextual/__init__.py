"""Bandits in which the best arm depends on a context."""
