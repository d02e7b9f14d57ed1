"""Leading eigenpairs of symmetric matrices: the solvers, and the check that they are leading."""
