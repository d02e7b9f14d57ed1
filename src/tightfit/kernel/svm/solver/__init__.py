"""The solvers: SMO for kernels; Newton's method and coordinate descent for explicit features."""
