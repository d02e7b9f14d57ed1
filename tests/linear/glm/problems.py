"""An estimator's own problem, for tests that hand the checker points and hints."""

from tightfit.core.data import read_training_data
from tightfit.core.threads import Workers
from tightfit.numerics.row_source import MemoryRows


def problem_of(model, X, y, weight=None):
    data = read_training_data(model, X, y, weight, reset=False)
    return model._problem(MemoryRows(data, Workers()))
