"""The command line: thin commands over `auto`.

The commands' files load for `--help`, with `auto.candidates`, `auto.metrics` and `tables.wording`.
So these import NumPy, Polars, scikit-learn and the models only inside functions.
"""
