import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PowerTransformer

from tests.storage.toys import Box, Setting, members_of
from tightfit import Certificate, load, save


def through_file(value, path):
    save(Box().fit(value), path)
    return load(path).content_


plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
nested = st.recursive(
    plain,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.integers() | st.text() | st.tuples(st.booleans()), inner)
    ),
    max_leaves=12,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(nested)
def test_plain_values_keep_their_types(path, value):
    assert repr(through_file(value, path)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        [math.nan, math.inf, -math.inf, -0.0, 2**200, "\ud800名"],
        {"type": "model", "class": "SVC"},
        {np.int64(1): np.float32(0.1), np.str_("a"): np.True_, None: np.float64("nan")},
        np.uint64(2**64 - 1),
    ],
)
def test_awkward_values(path, value):
    assert repr(through_file(value, path)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=np.float32).reshape(2, 3),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(10, dtype=np.uint8)[::3],
        np.empty((0, 4)),
        np.array(2.5),
        np.array([True, False]),
        np.array([["", "né"], ["名", "x"]]).T,
        np.array("text"),
        np.array([b"a", b"bc"]),
        np.array(["2020-01-01"], dtype="datetime64[D]"),
        np.array([["a\0", None], [1, 2.5]], dtype=object),
        np.fromiter([(1, 2), (3, 4)], dtype=object),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_arrays(path, array):
    loaded = through_file(array, path)
    np.testing.assert_array_equal(loaded, array, strict=True)
    assert loaded.flags.writeable
    assert np.isfortran(loaded) == np.isfortran(array)


def test_arrays_load_in_the_byte_order_that_compiled_code_needs(path):
    loaded = through_file(np.arange(3, dtype=np.dtype(np.float64).newbyteorder()), path)
    np.testing.assert_array_equal(loaded, np.arange(3.0), strict=True)


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize("dense", [np.eye(3, 5, dtype=np.float32), np.zeros((0, 2))])
def test_sparse_matrices(path, container, dense):
    loaded = through_file(container(dense), path)
    assert type(loaded) is container
    np.testing.assert_array_equal(loaded.toarray(), dense, strict=True)


@pytest.mark.parametrize("container", [np.random.RandomState, np.random.Generator])
@pytest.mark.parametrize("engine", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_random_streams_go_on_where_they_were(path, container, engine):
    source = container(getattr(np.random, engine)(7))
    source.normal(size=3)
    loaded = through_file(source, path)
    assert type(loaded) is container
    np.testing.assert_array_equal(loaded.normal(size=5), source.normal(size=5))


def test_certificates_keep_what_json_alone_would_lose(path):
    certificate = Certificate(
        kind="gap",
        status="undecided",
        value=math.inf,
        tol=1e-6,
        primal=1.0,
        dual=-math.inf,
        details={"gaps": (0.5, 1.0), "witness": np.ones(2)},
    )
    loaded = through_file(certificate, path)
    assert loaded == certificate
    assert (loaded.value, loaded.dual, loaded.details["gaps"]) == (math.inf, -math.inf, (0.5, 1.0))


def test_unfitted_models_and_stateless_objects_nest_as_parameters(path):
    save(Box([Box(3), Setting(0.5)]).fit(Box().fit("inner")), path)
    loaded = load(path)
    assert vars(loaded.option[0]) == {"option": 3}
    assert vars(loaded.option[1]) == {"width": 0.5}
    assert loaded.content_.content_ == "inner"


def test_pipelines_keep_their_steps_and_output_but_not_their_cache_folder(path):
    inner = make_pipeline(Box(1).fit(0).set_output(transform="pandas"))
    steps = [("inner", inner), ("skip", "passthrough"), ("none", None), ("last", Box(2).fit(0))]
    save(Pipeline(steps, memory="somewhere", verbose=True), path)
    loaded = load(path)
    assert [name for name, _ in loaded.steps] == ["inner", "skip", "none", "last"]
    assert (loaded.memory, loaded.verbose, loaded["last"].option) == (None, True, 2)
    assert isinstance(loaded.transform(np.ones((2, 1))), pd.DataFrame)


def test_the_same_model_gives_the_same_bytes(path):
    save(Box().fit(np.arange(3)), path)
    first = path.read_bytes()
    save(load(path), str(path))
    assert path.read_bytes() == first
    assert all(name.endswith((".json", ".npy")) for name in members_of(path))


class Derived(Box):
    pass


def edited(**attributes):
    model = Box().fit(0)
    vars(model).update(attributes)
    return model


def holding_itself():
    model = Box()
    return model.fit(model)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Box(np.dot).fit(0), r"Box\.option: it is the callable dot"),
        (Box().fit([0, lambda: 0]), r"Box\.content_\[1\]: it is the callable <lambda>"),
        (PowerTransformer(), "sklearn.*PowerTransformer"),
        (
            make_pipeline(PowerTransformer(), Box()),
            r"Pipeline\['powertransformer'\].*PowerTransformer",
        ),
        (Derived().fit(0), "Derived"),
        (type("Box", (Box,), {})().fit(0), "of the class"),
        (Box().fit(np.zeros(1, "i4,i4")), "an array of type"),
        (Box().fit(np.ma.array([1])), "MaskedArray"),
        (Box().fit(np.complex64(1)), "complex64"),
        (Box().fit(sparse.coo_array(np.eye(2))), "coo_array"),
        (holding_itself(), "contains itself"),
        (edited(pair_=np.zeros(3)), "pair_ has shape .* fit it again"),
        ("model.tightfit", "a model and then a path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_stored_is_refused_by_name_and_harms_no_file(path, model, message):
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        save(model, path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("model", [Box(), make_pipeline(Box(), Box().fit(0))])
def test_an_unfitted_model_is_refused(path, model):
    with pytest.raises(NotFittedError, match="Call fit before save"):
        save(model, path)


def test_whatever_depth_is_saved_can_be_loaded(path):
    value = 0
    for _ in range(48):
        value = [value]
    assert through_file(value, path) == value
    with pytest.raises(ValueError, match="nested more than 50"):
        save(Box().fit([value]), path)
