"""Reading tables, deciding what their columns mean, and encoding them as numbers.

Polars' thread pool does not survive a fork, and a child that uses it hangs. So the rules for cells
run on NumPy and on each distinct spelling. Outside `formats`, Polars only holds columns: they are
built, cast, indexed and converted, which it does on the calling thread, and never given to an
expression, a `.str` method, a sort or a method of a whole frame.
"""
