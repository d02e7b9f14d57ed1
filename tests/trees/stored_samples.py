import polars as pl

import tightfit
from tests.storage.sample_data import LABELS, TABLE, X


def _sample(name, y, **settings):
    model = getattr(tightfit, name)(random_state=0, **settings)
    return model.fit(pl.DataFrame(TABLE), y), TABLE


SAMPLES = {
    "decision_tree_classifier": lambda: _sample("DecisionTreeClassifier", LABELS),
    "decision_tree_regressor": lambda: _sample("DecisionTreeRegressor", X[:, :2]),
    "random_forest_classifier": lambda: _sample("RandomForestClassifier", LABELS, n_estimators=3),
    "random_forest_regressor": lambda: _sample("RandomForestRegressor", X[:, 1], n_estimators=3),
    "extra_trees_classifier": lambda: _sample("ExtraTreesClassifier", LABELS, n_estimators=3),
    "extra_trees_regressor": lambda: _sample("ExtraTreesRegressor", X[:, 1], n_estimators=3),
    "adaboost_regressor": lambda: _sample("AdaBoostRegressor", X[:, 1], n_estimators=3),
    "bagging_classifier": lambda: _sample("BaggingClassifier", LABELS, n_estimators=3),
    "bagging_regressor": lambda: _sample(
        "BaggingRegressor", X[:, 1], n_estimators=3, max_features=1
    ),
    "adaboost_classifier": lambda: _sample("AdaBoostClassifier", LABELS == "low", n_estimators=3),
}
