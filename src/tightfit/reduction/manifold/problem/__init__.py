"""The checkers of the graph embeddings."""
