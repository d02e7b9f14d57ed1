"""The checker of generalised linear models: the objective, two lower bounds, and the verdict.

Both bounds take as their dual point each row's gradient, moved to first order by a change δ of its
scores. By `Loss.fall`, the row then adds at most δᵀHδ to the duality gap.
"""
