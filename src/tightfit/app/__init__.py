"""The command line.

`main`, `options`, `console`, `candidates`, `metrics` and the commands' own files load for
`--help`, so they import NumPy, Polars, scikit-learn and the models only inside functions.
"""
