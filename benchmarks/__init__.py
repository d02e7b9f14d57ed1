"""Races beside the fastest peers, and budgets for start-up and memory: `python -m benchmarks`."""
