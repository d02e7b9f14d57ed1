"""The problem that every support vector machine solves, its dual, and the checker of both.

    primal   minimise  ½‖w‖² + Σ Cₖ·max(0, ξₖ),   ξₖ = sₖ(tₖ − f(xₖ)),   f(x) = ⟨w, φ(x)⟩ + b
    dual     maximise  Σ tₖβₖ − ½‖Σ βₖφ(xₖ)‖²,    0 ≤ αₖ = sₖβₖ ≤ Cₖ,    Σ βₖ = 0

A classifier has one hinge k per row, with s = t = y = ±1. A regressor has two, with s = ±1 and
t = y ∓ ε. Squaring a hinge lifts the cap on its α and takes αₖ²/4Cₖ off the dual. Without the
intercept b, Σβ is free. C = ∞ is the hard margin.

Every figure that rounding could flatter is moved against the model by an allowance for it. Sums
over the hinges and over the support vectors are compensated, so their allowance does not grow with
their length. That of a kernel value grows with the number of columns; see `Features.rounding`.
"""
