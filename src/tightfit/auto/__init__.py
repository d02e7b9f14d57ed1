"""Choosing a model for a table, and the report on it. The commands are thin layers over this."""
