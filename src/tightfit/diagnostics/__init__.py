"""Checks of fitted models."""
