"""The networks of format 1."""

from typing import Any


def _rename_setup(parameters: dict[str, Any], state: dict[str, Any]) -> None:
    if training := state.get("training_"):
        training["setup"] = training.pop("occasion").replace("Settings(", "TrainingSettings(")


FROM_FORMAT_1 = {"MLPClassifier": _rename_setup, "MLPRegressor": _rename_setup}
