"""The solvers: SMO on working sets for kernels, and Newton's method for explicit features."""
