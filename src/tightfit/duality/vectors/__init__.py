"""Problems in vectors and matrices of symbolic size, and the derivation of their duals."""
