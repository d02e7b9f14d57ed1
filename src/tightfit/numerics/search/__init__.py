"""Exact nearest-neighbour search: by a k-d tree, by tiles of products, or among sparse rows."""
