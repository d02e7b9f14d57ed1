"""KKT checks of problems given as matrices or as Python functions. None of them needs SymPy."""
