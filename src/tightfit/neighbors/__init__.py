"""Nearest neighbours, exact and approximate, and metric learning."""
