"""Embeddings of a neighbour graph: Isomap, LLE, Laplacian eigenmaps and LPP."""
