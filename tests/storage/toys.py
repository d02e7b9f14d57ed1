"""Small storable classes, and the means to forge model files."""

import hashlib
import io
import json
import zipfile

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from tightfit.core.state import Storable


class Box(Storable, TransformerMixin, BaseEstimator):
    """Stores any value, as a parameter or as its fitted state."""

    def __init__(self, option=None):
        self.option = option

    def fit(self, X, y=None):
        self.content_ = X
        self.pair_ = np.zeros(2)
        return self

    def transform(self, X):
        return X

    def get_feature_names_out(self, input_features=None):
        return np.array(["only"], dtype=object)

    def _check_state(self):
        self._require_array("pair_", (2,))


class Setting(Storable):
    """A parameter object with no state and no `fit`."""

    def __init__(self, width=1.0):
        self.width = width

    def get_params(self, deep=True):
        return {"width": self.width}


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rezip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def forge(path, changes):
    """Replace members and mend their checksums, as someone who knows the format would."""
    members = {**members_of(path), **changes}
    manifest = json.loads(members.pop("manifest.json"))
    manifest["sha256"] = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    rezip(path, {**members, "manifest.json": json.dumps(manifest)})


def forge_tree(path, edit):
    tree = json.loads(members_of(path)["model.json"])
    edit(tree)
    forge(path, {"model.json": json.dumps(tree).encode()})


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
