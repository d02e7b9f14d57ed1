"""The equations of linear and quadratic discriminants, and how far parameters are from them.

With class means μₖ, priors πₖ, x̄ = Σπₖμₖ and the between-class covariance B:

    linear      Σ·wₖ = μₖ − x̄          wₖ·x̄ + bₖ = log πₖ − ½(μₖ − x̄)ᵀΣ⁻¹(μₖ − x̄)
    Fisher      B·aⱼ = λⱼ·Σ·aⱼ          AᵀΣA = I, with λⱼ the j-th largest eigenvalue
    quadratic   MₖᵀΣₖMₖ = I             for Mₖ = rotations / √scalings

Every misfit is taken where the covariance is the identity, so no unit or offset can hide it. Linear
scores are also compared for each pair of classes, so that a far class hides nothing of near ones.

Σ is never singular. In units of each column's own standard deviation, eigenvalues below a floor are
raised to it. A direction with no spread inside the classes is then the surest evidence, and not
lost. One in which the class means do not differ either says nothing, and is left out.
"""
