"""Approximate search in a hierarchical navigable small world (HNSW) graph."""
