"""Proofs about the exact optimum of a convex model: one to export, and bounds on its answers."""
