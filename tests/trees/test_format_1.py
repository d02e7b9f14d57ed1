"""What `verify` calls the rows of a model from a format-1 file."""

import polars as pl
import pytest

from tests.storage.sample_data import LABELS, TABLE
from tests.storage.write_formats import FOLDER
from tightfit import load, verify


@pytest.mark.parametrize("name", ["random_forest", "bagging"])
def test_the_stored_draws_still_give_the_out_of_bag_score(name):
    model = load(FOLDER / f"v1-{name}_classifier.tightfit")
    found = verify(model, pl.DataFrame(TABLE), LABELS)
    assert (found.details["source"], found.value) == ("out-of-bag", model.oob_score_)


def test_validation_rows_that_cannot_be_found_again_are_not_claimed():
    model = load(FOLDER / "v1-hist_gradient_boosting_classifier.tightfit")
    assert model.certificate_.details["source"] == "validation"
    assert verify(model, pl.DataFrame(TABLE), LABELS).details["source"] == "in-sample"
