import csv
import io

import numpy as np
import pytest
from sklearn.decomposition import PCA

from tightfit.app.embedding import build
from tightfit.app.table.embed import METHODS

X = np.random.default_rng(0).normal(size=(40, 3)) @ [[2, 1, 0], [0, 1, 1], [0, 0, 1]]


@pytest.fixture
def table(write):
    kinds = ["=a", "b", "c", ""] * 10
    return write("x,y,z,kind", [(*row, kind) for row, kind in zip(X, kinds, strict=True)])


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


def test_pca_of_the_standardised_columns_is_the_default(cli, table):
    code, out, err = cli("embed", table, "--color", "kind")
    header, *rows = rows_of(out)
    assert (code, header) == (0, ["line", "component 1", "component 2", "kind"])
    assert [(row[0], row[3]) for row in rows[::3][:2]] == [("2", "'=a"), ("5", "")]
    found = np.array([row[1:3] for row in rows], float)
    np.testing.assert_allclose(abs(found), abs(PCA(2).fit_transform(X / X.std(axis=0))))
    assert "Certified" in err


@pytest.mark.parametrize("method", list(METHODS)[:-3])
def test_each_method_places_every_row(cli, table, method):
    code, out, err = cli("embed", table, "--method", method, "--color", "kind")
    assert (code, len(rows_of(out))) == (0, 41)
    assert "Certified" in err


@pytest.mark.parametrize("method", ["autoencoder", "vae", "VQVAE"])
def test_networks_embed_the_rows(cli, table, method):
    assert build(METHODS[method.lower()], 40, None, 7).random_state == 7
    code, out, _ = cli("embed", table, "--method", method)
    assert (code, len(rows_of(out))) == (0, 41)


@pytest.mark.parametrize("color", ["species", "body_mass_g"])
def test_files(cli, penguins, tmp_path, color):
    out, plot = tmp_path / "places.csv", tmp_path / "places.svg"
    outcome = cli("embed", penguins, "--color", color, "--out", out, "--plot", plot)
    assert outcome[:2] == (0, "")
    assert len(rows_of(out.read_text(encoding="utf-8"))) == 345
    assert color in plot.read_text(encoding="utf-8")


def test_two_classes_give_lda_one_component(cli, penguins):
    _, out, err = cli("embed", penguins, "--method", "lda", "--color", "sex")
    assert rows_of(out)[0] == ["line", "component 1", "sex"]
    assert "only 1 component" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method tsne", "Choose from pca"),
        ("--method lda", "--color"),
        ("--method lda --color x", "needs classes"),
        ("--color knid", "knid"),
        ("--neighbors 5", "no graph"),
        ("--method lle --neighbors 40", "too many"),
        ("--plot picture.txt", "must end in"),
        ("--plot same.png --out same.png", "same file"),
        ("--out table.csv", "is an input"),
    ],
)
def test_bad_input(cli, table, monkeypatch, arguments, message):
    monkeypatch.chdir(table.parent)
    code, out, err = cli("embed", table, *arguments.split())
    assert (code, out) == (2, "")
    assert message in err
