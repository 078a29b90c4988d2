"""How models and columns are written in SQL."""

import os
from typing import Any

Model = str | os.PathLike[str]
"""A string is written as in SQL, with any options after `#`. A path object is only a path."""
ModelOrFitted = Model | Any
"""Or a fitted XGBoost or LightGBM model, or a PyTorch Sequential."""


def location(model: Model) -> str:
    return model if isinstance(model, str) else os.fspath(model).replace("#", "%23")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
