import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from tightfit import Ridge, verify


@pytest.mark.parametrize("step", [TargetEncoder(), make_column_transformer((TargetEncoder(), [0]))])
def test_a_step_that_fits_on_other_values_is_refused_and_not_blamed_on_the_model(step):
    X, y = np.arange(40)[:, None] % 4, np.arange(40.0) / 3
    with pytest.raises(TypeError, match="TargetEncoder"):
        verify(make_pipeline(step, Ridge()).fit(X, y), X, y)
