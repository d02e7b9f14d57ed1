"""The reference is made from the docstrings: they describe everything, and their examples run."""

import doctest
import inspect
import re
from functools import cache

import matplotlib.pyplot as plt
import pytest

from manual.names import PUBLIC, own_members

# They mean the same in every estimator's methods, and the reference describes them once.
USUAL = {"X", "y", "sample_weight"}


def is_exception(item):
    return inspect.isclass(item) and issubclass(item, BaseException)


def described(item, heading):
    """The names in a numpydoc section that have a description below them."""
    pattern = rf"^{heading}\n-+\n(.*?)(?=\n\n\w[\w ]*\n-+\n|\Z)"
    section = re.search(pattern, inspect.getdoc(item) or "", re.MULTILINE | re.DOTALL)
    entries = re.findall(r"^(\S[^:\n]*).*\n +\S", section[1] if section else "", re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(entries)))


def arguments(item):
    names = inspect.signature(item).parameters
    return {name for name in names if name != "self" and not name.startswith("_")}


def methods(kind):
    found = {name: getattr(kind, name, None) for name in own_members(kind)}
    return {name: each for name, each in found.items() if inspect.isroutine(each)}


@cache
def names_left_by_example(name):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    runner = doctest.DebugRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    try:
        runner.run(example, clear_globs=False)
    except doctest.DocTestFailure as failure:
        pytest.fail(f"{failure.example.source}gave\n{failure.got}and not\n{failure.example.want}")
    finally:
        plt.close("all")
    return example.globs


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", [name for name in PUBLIC if not is_exception(PUBLIC[name])])
def test_every_argument_is_described(name):
    item = PUBLIC[name]
    listed = described(item, "Parameters")
    # A record that only the library makes has its fields as attributes.
    assert arguments(item) - listed - described(item, "Attributes") == set()
    assert listed - arguments(item) == set()


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isclass(PUBLIC[name])])
def test_every_method_and_its_arguments_are_described(name):
    faults = {
        method: "no docstring" if not inspect.getdoc(each) else missing
        for method, each in methods(PUBLIC[name]).items()
        if (missing := arguments(each) - USUAL - described(each, "Parameters"))
        or not inspect.getdoc(each)
    }
    assert faults == {}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs_and_what_it_fits_is_described(name):
    item, left = PUBLIC[name], names_left_by_example(name)
    if inspect.isclass(item) and hasattr(item, "fit"):
        models = [value for value in left.values() if type(value) is item]
        assert models, "the docstring needs an example that fits a model and gives it a name"
        names = {*own_members(item), *(key for model in models for key in vars(model))}
        fitted = {key for key in names if key.endswith("_") and not key.startswith("_")}
        assert fitted - described(item, "Attributes") == set()
