"""Dimension reduction, linear and not."""
