"""A hard-margin SVM on five points: its Lagrange, Wolfe and Fenchel duals, and what `SVC` finds."""

import numpy as np

from tightfit import SVC, duality

X = np.array([[1, 3], [3, 2], [4, 4], [1, 0], [-1, -1]])
y = np.array([1, 1, 1, -1, -1])

margins = [f"{label}*({a}*w1 + {c}*w2 + b) >= 1" for (a, c), label in zip(X, y, strict=True)]
primal = duality.Problem("(w1^2 + w2^2)/2", margins)
names = [multiplier.name for multiplier in primal.multipliers]

# Lagrange: minimise L over w and b first. It is finite only where Σλᵢyᵢ = 0.
lagrange = primal.dual_problem()
# Wolfe: keep w and b, and ask for ∇L = 0, which says w = Σλᵢyᵢxᵢ.
wolfe = primal.wolfe_dual()
# Fenchel: no constraints, but a loss that is ∞ inside the margin. Its uᵢ is λᵢyᵢ.
fenchel = duality.fenchel_dual("l2", "hard_margin", X, y, intercept=True).dual


def optimum(title, problem, variables):
    print(f"{title} dual\n{problem}\n")
    solution = problem.solve()
    return np.array([solution.x[name] for name in variables])


multipliers = {
    "Lagrange": optimum("Lagrange", lagrange, names),
    "Wolfe": optimum("Wolfe", wolfe, names),
    "Fenchel": y * optimum("Fenchel", fenchel, [f"u{i + 1}" for i in range(len(y))]),
}

# No multiplier comes near C, so this is the hard margin.
svc = SVC(kernel="linear", C=100, tol=1e-9).fit(X, y)
multipliers["SVC"] = np.zeros(len(y))
multipliers["SVC"][svc.support_] = np.abs(svc.dual_coef_[0])

for title, values in multipliers.items():
    print(f"{title:>8}", np.round(values, 6) + 0.0)
print(primal.duality_gap())
