"""Proofs about what trees predict over a box of rows."""
