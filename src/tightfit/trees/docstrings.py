"""An estimator's docstring inherits the entries of its bases, so that each is written once.

Parameters
----------
max_depth : int or None
    The most splits between a tree's root and a leaf. None sets no limit.
max_leaf_nodes : int or None
    The most leaves in a tree. The splits that gain most are kept. None sets no limit.
min_samples_split : int or float
    The fewest rows in a node that is split, as a count or as a share of all rows.
min_samples_leaf : int or float
    The fewest rows in a leaf, as a count or as a share of all rows.
min_weight_fraction_leaf : float
    The least share of the rows' total weight in a leaf.
max_features : int, float, "sqrt", "log2" or None
    How many columns a node draws to choose its split from: a count, a share, the square root or
    logarithm of their number, or None for all.
min_impurity_decrease : float
    The least that a split must lower the tree's mean impurity.
ccp_alpha : float
    Pruning removes a branch unless it lowers the mean impurity by more than this for each split.
categorical_features : "from_dtype", None, or a mask, positions or names
    The columns that are split by sets of values. By default they are a data frame's categorical
    and text columns.
class_weight : dict, "balanced" or None
    A factor on the weight of each class's rows. "balanced" makes all classes equally heavy.
warm_start : bool
    Whether `fit` keeps the trees or members that the model has, and adds to them.
random_state : int, Generator, RandomState or None
    The seed of all random draws. Give an int to get the same model each time.
n_jobs : int or None
    The number of threads, which does not change the model. None uses every core.
verbose : int
    Whether to print progress.

Attributes
----------
is_categorical_ : ndarray of bool or None
    Which columns are categorical, or None if none is.
categories_ : list
    For each column its categories, or None if it is numeric.
"""

import inspect
import re


def with_inherited_entries(kind: type) -> str:
    """The class's docstring, with the entries that it leaves to its bases and to this module."""
    sources = [*(base.__doc__ for base in kind.__mro__ if "tightfit" in base.__module__), __doc__]
    own = inspect.cleandoc(kind.__doc__ or "")
    parts = [re.split(r"\n\n\w+\n-+\n", own)[0]]
    for heading in ("Parameters", "Attributes"):
        entries: dict[str, str] = {}
        for source in sources:
            section = inspect.cleandoc(source or "").partition(f"{heading}\n{'-' * 10}\n")[2]
            for entry in re.finditer(r"^(\w+).*(\n .*)+", section.split("\n\n")[0], re.MULTILINE):
                # A parameter's default is an attribute of the class.
                if heading == "Attributes" or hasattr(kind, entry[1]):
                    entries.setdefault(entry[1], entry[0])
        usual_last = sorted(entries, key=lambda name: name.endswith(("_in_", "certificate_")))
        parts.append("\n".join([heading, "-" * 10, *map(entries.__getitem__, usual_last)]))
    return "\n\n".join([*parts, own[own.index("Examples\n-") :]])
