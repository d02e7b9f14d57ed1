"""The neighbour estimators, which search exactly unless asked to use an HNSW graph."""
