"""Models that are given as fitted objects. None of their libraries is imported here."""

from __future__ import annotations

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote

from . import _native
from ._frames import is_from
from ._names import location
from ._sequential import serialize

Options = dict[str, Iterable[object]]

_FITTED = "a fitted scikit-learn, XGBoost, LightGBM or CatBoost model, or a PyTorch Sequential"
_KINDS = [
    ("xgboost", "XGBModel"),
    ("xgboost", "Booster"),
    ("lightgbm", "LGBMModel"),
    ("lightgbm", "Booster"),
    ("catboost", "CatBoost"),
    ("sklearn.base", "BaseEstimator"),
    ("torch.nn", "Module"),
]


def is_fitted(model: object) -> bool:
    return any(is_from(library, kind, model) for library, kind in _KINDS)


def saved(model: Any, frame: object = None) -> tuple[bytes, str]:
    """The content of the model's file, and the options that the file leaves out, as in a path.

    `frame` has the rows that will be scored, if they are known.
    """
    options: Options = {}
    if isinstance(model, bytes | bytearray | memoryview):
        content = bytes(model)
    elif is_from("xgboost", "XGBModel", model):
        booster = model.get_booster()
        content = bytes(booster.save_raw("ubj"))
        options["trees"] = ["all" if booster.attr("best_iteration") is None else "best"]
        if model.missing is not None:
            options["missing"] = [model.missing]
        if list(classes := getattr(model, "classes_", [])) != list(range(len(classes))):
            options["labels"] = classes
    elif is_from("xgboost", "Booster", model):
        content, options["trees"] = bytes(model.save_raw("ubj")), ["all"]
    elif is_from("lightgbm", "LGBMModel", model):
        content, options = _lightgbm(model.booster_, getattr(model, "classes_", None), frame)
    elif is_from("lightgbm", "Booster", model):
        content, options = _lightgbm(model, None, frame)
    elif is_from("catboost", "CatBoost", model):
        content = _catboost(model)
    elif is_from("sklearn.base", "BaseEstimator", model):
        content = _skops(model)
    elif is_from("torch.nn", "Module", model):
        content = serialize(model, None, None)
    else:
        raise TypeError(
            f"expected the bytes of a model file, {_FITTED}, not {type(model).__name__}"
        )
    pairs = (f"{key}={','.join(map(_text, values))}" for key, values in options.items())
    return content, "&".join(pairs)


def _catboost(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.cbm")
        model.save_model(str(file))
        return file.read_bytes()


def _skops(model: object) -> bytes:
    try:
        skops = import_module("skops.io")
    except ModuleNotFoundError as error:
        raise ImportError("a scikit-learn model needs skops; run `pip install skops`") from error
    return bytes(skops.dumps(model))


def _lightgbm(booster: Any, classes: Any, frame: Any) -> tuple[bytes, Options]:
    text, options = booster.model_to_string(), Options()
    objective = text.partition("\nTree=")[0].partition("\nobjective=")[2].split(maxsplit=1)[:1]
    if objective in (["binary"], ["cross_entropy"], ["multiclass"], ["multiclassova"]):
        numbers = range(max(booster.num_model_per_iteration(), 2))
        options["labels"] = numbers if classes is None else classes
    # The object does not know which columns were categories either. LightGBM asks the frame too.
    if booster.pandas_categorical and is_from("pandas", "DataFrame", frame):
        columns = (str(name).replace(" ", "_") for name in frame.select_dtypes("category").columns)
        categories = sorted({*columns} & {*booster.feature_name()})
        if len(categories) == len(booster.pandas_categorical):
            options["categories"] = categories
    return text.encode(), options


def _text(value: Any) -> str:
    value = value.item() if hasattr(value, "item") else value
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return quote(str(int(value) if is_whole else value), safe="")


def register(engine: _native.Engine, name: str, model: object) -> None:
    """Options after a `#` in `name` replace the model's own."""
    (content, own), (name, _, given) = saved(model), name.partition("#")
    pairs = {pair.partition("=")[0].strip(): pair for pair in f"{own}&{given}".split("&") if pair}
    engine.register_model(f"{name}#{'&'.join(pairs.values())}", content)


class Registration:
    """Keeps a model registered for as long as this object lives."""

    def __init__(self, engine: _native.Engine, name: str, content: bytes, options: str) -> None:
        engine.register_model(f"{name}#{options}", content)
        self.location = f"registered://{name}"
        weakref.finalize(self, engine.unregister_model, name)


class Unnamed:
    """The fitted objects that were given in place of a path.

    Each stays registered, as it was when last given, until it is garbage collected.
    """

    def __init__(self, engine: _native.Engine) -> None:
        self._engine = engine
        # By `id`, because a CatBoost model cannot be hashed.
        self._latest: dict[int, tuple[bytes, Registration, weakref.ref[object]]] = {}

    def hold(self, model: object, frame: object = None) -> Registration:
        content, options = saved(model, frame)
        digest = hashlib.sha256(options.encode() + content).digest()
        known = self._latest.get(id(model))
        if known is None or known[0] != digest:
            name = f"{type(model).__name__.strip('_')}-{os.urandom(6).hex()}"
            registration = Registration(self._engine, name, content, options)
            forget = partial(self._forget, weakref.ref(self), id(model))
            known = self._latest[id(model)] = digest, registration, weakref.ref(model, forget)
        return known[1]

    @staticmethod
    def _forget(owner: weakref.ref[Unnamed], key: int, _model: object) -> None:
        if (unnamed := owner()) is not None:
            unnamed._latest.pop(key, None)

    def location(self, model: Any, frame: object = None) -> str:
        """How SQL names a model that is given as a path or as an object."""
        if isinstance(model, str | os.PathLike):
            return location(model)
        if not is_fitted(model):
            raise TypeError(f"a model is a path, {_FITTED}, not {type(model).__name__}")
        return self.hold(model, frame).location
