"""Tabular agents, which learn from episodes."""
