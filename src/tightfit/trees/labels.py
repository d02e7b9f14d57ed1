"""Reading a y with several columns of class labels."""

import copy
import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, get_tags

from tightfit.core.data import TrainingData, read_training_data
from tightfit.core.parameters import refuse
from tightfit.core.types import Data


def has_several_columns(model: Any, y: Data) -> bool:
    """Whether y has, and the model takes them."""
    if sparse.issparse(y):
        # The types are those that scikit-learn's forests and its lone trees raise.
        error = ValueError if hasattr(model, "n_estimators") else TypeError
        raise error("A sparse y is not supported. Pass y.toarray().")
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1 and get_tags(model).target_tags.multi_output


def read_several_labels(
    model: Any, X: Data, y: Data, sample_weight: Data, *, reset: bool, **options: Any
) -> TrainingData:
    """`read_training_data` for each column. A row's class weights multiply."""
    columns = check_array(y, dtype=None, input_name="y").T
    wanted, reader, parts = model.class_weight, copy.copy(model), []
    if wanted is None or isinstance(wanted, str):
        wanted = [wanted] * len(columns)
    if not isinstance(wanted, list) or len(wanted) != len(columns):
        refuse("class_weight", f"a list with a dict for each of y's {len(columns)} columns", wanted)
    if not reset:
        model._check_outputs(len(columns))
    for k, column in enumerate(columns):
        reader.class_weight, options["classes"] = wanted[k], None if reset else model.classes_[k]
        parts.append(read_training_data(reader, X, column, sample_weight, reset=reset, **options))
    given, codes = parts[0].sample_weight, np.column_stack([part.y for part in parts])
    weight = given * math.prod(part.class_factors[part.y] * (part.weight > 0) for part in parts)
    if not weight.any():
        raise ValueError("class_weight is zero for a label of every row, which leaves no rows.")
    return TrainingData(X, codes, weight, given, [part.classes for part in parts])
