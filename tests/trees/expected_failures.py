"""scikit-learn's checks that weights equal repeated rows, where something counts rows instead."""

_CHECKS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]

DRAWS_ROWS = dict.fromkeys(_CHECKS, "a sample has as many draws as there are rows")
COUNTS_ROWS = dict.fromkeys(_CHECKS, "min_samples_leaf counts rows")
