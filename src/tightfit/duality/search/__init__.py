"""The search for minima of a formula. It proposes points, and `proofs` decides what they are."""
