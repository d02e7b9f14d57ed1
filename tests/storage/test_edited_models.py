"""Which changes to a fitted model make `save` withdraw its certificate."""

import copy
import pickle

import numpy as np
import pytest

from tightfit import PCA, load, save

X = np.random.default_rng(0).normal(size=(30, 4))


@pytest.fixture
def stays_certified(tmp_path):
    def check(model):
        save(model, tmp_path / "model")
        return load(tmp_path / "model").certificate_.ok

    return check


def test_transposing_a_square_array_is_an_edit(stays_certified):
    model = PCA().fit(X)
    model.components_ = model.components_.T
    assert not stays_certified(model)


def test_a_copy_or_another_layout_in_memory_is_no_edit(stays_certified):
    model = PCA().fit(X)
    model.components_ = np.asfortranarray(model.components_)
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert stays_certified(same)


def test_print_options_are_no_edit(stays_certified):
    model = PCA(2).fit(X)
    model.noise_variance_ = np.float64(model.noise_variance_)
    with np.printoptions(legacy="1.25"):
        assert stays_certified(model)
    assert stays_certified(model)
