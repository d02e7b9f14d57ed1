"""Real models: today's round-trip exactly, and the files of every format version keep opening."""

import json

import numpy as np
import pytest

from tests.storage.samples import SAMPLES, certificate_of, outputs
from tests.storage.write_formats import FOLDER, write_sample
from tightfit import load
from tightfit.core.names import PUBLIC_NAMES
from tightfit.storage.rules import NAMESPACE_CLASSES, storable_class


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("samples")


def assert_answers_as_recorded(path, tolerance):
    record = json.loads(path.with_suffix(".json").read_text())
    model = load(path)
    assert certificate_of(model) == record["certificate"]
    found = outputs(model, record["rows"])
    for method, answers in record["outputs"].items():
        expected = np.array(answers)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found[method], expected, rtol=tolerance, atol=tolerance)
        else:
            assert found[method] == answers


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.tightfit")), ids=lambda path: path.stem)
def test_a_kept_file_answers_as_it_did_when_written(path):
    # Another processor may add in another order.
    assert_answers_as_recorded(path, tolerance=1e-9)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_new_file_answers_exactly_as_its_model_does(name, folder):
    assert_answers_as_recorded(write_sample(name, folder), tolerance=0)


def test_every_storable_class_has_a_sample(folder):
    files = b"".join(write_sample(name, folder).read_bytes() for name in SAMPLES)
    storable = filter(storable_class, [*PUBLIC_NAMES, *NAMESPACE_CLASSES])
    assert [name for name in storable if f'"class": "{name}"'.encode() not in files] == []
