import io
import json
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline

from tests.storage.toys import Box, forge, forge_tree, members_of, npy_bytes, rezip
from tightfit import Certificate, load, save
from tightfit.storage import archive


@pytest.fixture
def saved(path):
    save(Box().fit(np.arange(3.0)), path)
    return path


def assert_refused(path, message):
    with pytest.raises(ValueError, match=message) as caught:
        load(path)
    assert str(caught.value).startswith(str(path))
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_not_called_damaged(path):
    with pytest.raises(FileNotFoundError):
        load(path)


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", pickle.dumps([1])])
def test_other_files(path, content):
    path.write_bytes(content)
    assert_refused(path, "not a tightfit model file")


def test_other_zips(path):
    rezip(path, {"a.npy": npy_bytes(np.ones(1))})
    assert_refused(path, "not a tightfit model file")


def test_a_cut_file(saved):
    whole = saved.read_bytes()
    for length in [*range(0, len(whole), 37), len(whole) - 1]:
        saved.write_bytes(whole[:length])
        assert_refused(saved, "cut short")


def test_a_changed_byte_is_refused_or_changes_nothing(saved):
    whole = saved.read_bytes()
    refusals = []
    for position in range(0, len(whole), 3):
        saved.write_bytes(
            whole[:position] + bytes([whole[position] ^ 0x81]) + whole[position + 1 :]
        )
        try:
            model = load(saved)
        except ValueError as error:
            refusals.append(str(error))
        else:
            save(model, saved)
            assert saved.read_bytes() == whole
    assert refusals
    assert all(message.startswith(str(saved)) for message in refusals)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arrays/0.npy": npy_bytes(np.ones(3))}, "altered.*checksum"),
        ({"model.json": b"{}"}, "altered.*checksum"),
        ({"extra.txt": b""}, "altered.*manifest"),
        ({"arrays/0.npy": None}, "altered.*manifest"),
        ({"manifest.json": b"{"}, "damaged"),
    ],
)
def test_a_file_that_was_edited_and_zipped_again(saved, changes, message):
    members = {**members_of(saved), **changes}
    rezip(saved, {name: data for name, data in members.items() if data is not None})
    assert_refused(saved, message)


def test_a_file_that_was_only_compressed_loads(saved):
    rezip(saved, members_of(saved), zipfile.ZIP_DEFLATED)
    assert load(saved).content_.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("version", "message"),
    [(archive.FORMAT_VERSION + 1, "newer tightfit.*Upgrade"), (0, "damaged"), ("1", "damaged")],
)
def test_other_versions(path, version, message):
    rezip(path, {"manifest.json": json.dumps({"format": "tightfit model", "version": version})})
    assert_refused(path, message)


def test_zip_bombs(saved):
    members = members_of(saved)
    rezip(saved, {**members, "arrays/0.npy": bytes(20_000_000)}, zipfile.ZIP_DEFLATED)
    assert_refused(saved, "oversized.*would unpack to 20,00")
    rezip(saved, members, zipfile.ZIP_BZIP2)
    assert_refused(saved, "compressed by a method")


def test_a_bomb_that_understates_its_size_is_not_unpacked(path):
    rezip(path, {"manifest.json": bytes(20_000_000)}, zipfile.ZIP_DEFLATED)
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 20_000_000), b"\x10\0\0\0"))
    tracemalloc.start()
    try:
        assert_refused(path, "damaged")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_file_larger_than_the_memory(saved, monkeypatch):
    monkeypatch.setattr(archive, "machine_memory", lambda: 100)
    assert_refused(saved, "oversized.*this machine has")


def test_the_limit_on_json_holds_for_loading_and_saving(saved, monkeypatch):
    monkeypatch.setattr(archive, "_MAX_JSON_BYTES", 100)
    assert_refused(saved, "oversized.*limit is 100")
    with pytest.raises(ValueError, match="holds at most"):
        save(Box().fit(0), saved)


@pytest.mark.parametrize("depth", [60, 200_000])
def test_deep_nesting(saved, depth):
    forge(saved, {"model.json": b"[" * depth + b"]" * depth})
    assert_refused(saved, "oversized.*nested")


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [
        ("<f8", (10**12,), "claims the shape"),
        ("<f8", (2,), "claims the shape"),
        ("<f8", (-1, -3), "claims the shape"),
        ("<U0", (10**12,), "not allowed"),
        ("|O", (3,), "not allowed"),
        ("|V8", (3,), "not allowed"),
        ("<U2", (3,), "not Unicode"),
    ],
)
def test_lying_array_headers(saved, dtype, shape, message):
    member = io.BytesIO()
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member, header)
    forge(saved, {"arrays/0.npy": member.getvalue() + b"\xff" * 24})
    assert_refused(saved, message)


@pytest.mark.parametrize("name", ["os.system", "save", "Certificate", "Pipeline", "__class__"])
def test_no_class_is_looked_up_outside_the_list(saved, name):
    forge_tree(saved, lambda tree: tree.update({"class": name}))
    assert_refused(saved, "names the class .* does not know")


@pytest.mark.parametrize("name", ["transform", "_check_state", "option", "__dict__", "a b"])
def test_state_cannot_hide_a_method_or_a_parameter(saved, name):
    forge_tree(saved, lambda tree: tree["state"].update({name: 0}))
    assert_refused(saved, "cannot have an attribute")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tree: tree["parameters"].update(depth=1), "parameter 'depth' of Box"),
        (lambda tree: tree["state"].update(content_={"type": "pickle"}), "of type 'pickle'"),
        (lambda tree: tree["state"].update(pair_=tree["state"].pop("content_")), "pair_ has shape"),
        (lambda tree: tree["state"].update(content_=tree["state"]["pair_"]), "1.npy' is missing"),
        (lambda tree: tree["state"].update(n_features_in_="3"), "not a count"),
        (lambda tree: tree["state"].update(feature_names_in_=["a"]), "feature_names_in_"),
        (lambda tree: tree.update(state={"private": 1}), "part of a fitted state"),
        (lambda tree: tree.update(state={}), "no fitted model"),
        (lambda tree: tree.update(type="tuple", items=[]), "no fitted model"),
        (lambda tree: tree.update(state=3), "damaged"),
        (lambda tree: tree.pop("class"), "'class' is missing"),
    ],
)
def test_forged_descriptions(saved, edit, message):
    forge_tree(saved, edit)
    assert_refused(saved, message)


@pytest.mark.parametrize(
    ("indices", "indptr", "message"),
    [
        ([0, 1, 3], [0, 1, 2, 3], "indices out of range"),
        ([0, -1, 2], [0, 1, 2, 3], "indices out of range"),
        ([0, 1, 2], [0, 99, 2, 3], "offsets"),
        ([0, 1, 2], [0, 99, 0, 0], "offsets"),
        ([0, 1, 2], [-1, 1, 2, 3], "offsets"),
        ([0, 1, 2], [0, 1, 3], "do not fit"),
        ([0, 1], [0, 1, 2, 2], "do not fit"),
        ([0, 1, np.nan], [0, 1, 2, 3], "do not fit"),
    ],
)
def test_forged_sparse_indices(path, indices, indptr, message):
    save(Box().fit(sparse.csr_array(np.eye(3))), path)
    forge(path, {"arrays/1.npy": npy_bytes(indices), "arrays/2.npy": npy_bytes(indptr)})
    assert_refused(path, message)


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (np.random.RandomState(0), b", 624]", b", 9999]"),
        (np.random.Generator(np.random.Philox(0)), b", 4, 0, 0]", b", -9999, 0, 0]"),
    ],
)
def test_forged_random_positions(path, source, old, new):
    save(Box().fit(source), path)
    forge(path, {"model.json": members_of(path)["model.json"].replace(old, new)})
    assert_refused(path, "position is out of range")


def test_a_forged_certificate_obeys_the_rules_of_certificates(path):
    save(Box().fit(Certificate(kind="estimate", status="estimate", value=1)), path)
    forge_tree(path, lambda tree: tree["state"]["content_"]["fields"].update(status="certified"))
    assert_refused(path, "cannot be 'certified'")


def test_a_forged_pipeline_step(path):
    save(make_pipeline(Box().fit(0)), path)
    forge_tree(path, lambda tree: tree["steps"].append(["last", 3]))
    assert_refused(path, "step 'last' is not a model")
