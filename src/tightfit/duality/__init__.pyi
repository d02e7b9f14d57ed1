from tightfit.duality.derive.duals import conjugate as conjugate
from tightfit.duality.derive.fenchel import fenchel_dual as fenchel_dual
from tightfit.duality.formulas.parsing import ParseError as ParseError
from tightfit.duality.interface import Problem as Problem
from tightfit.duality.numeric.callables import check_callables as check_callables
from tightfit.duality.numeric.matrices import check_linear_program as check_linear_program
from tightfit.duality.numeric.matrices import check_quadratic_program as check_quadratic_program
from tightfit.duality.search.solver import Solution as Solution
