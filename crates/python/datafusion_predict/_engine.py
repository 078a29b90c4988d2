"""The engine as a guest in a context of the `datafusion` package, which runs the queries."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast

from . import _fitted, _native
from ._host import host
from ._names import Model, ModelOrFitted, location, quoted

if TYPE_CHECKING:
    from datafusion import AggregateUDF, DataFrame, Expr, ScalarUDF, SessionContext

    Column = Expr | str
    """A string is a column's name."""
    Vector = Column | Sequence[float]


# The ids of the contexts that have our functions, which another engine may replace, each with
# the names under which it has kept a function of its own.
_joined: dict[str, set[str]] = {}
_COMMON_NAMES = {
    "cosine_similarity",
    "to_vector",
    "vector_avg",
    "predict_contributions",
    "chunk_text",
    "roc_auc",
    "log_loss",
}


def native_engine(
    confine_to: Model | Iterable[Model] | None,
    stores: bool,
    instance_credentials: bool,
    profile: str | os.PathLike[str] | None,
) -> _native.Engine:
    if isinstance(confine_to, str | os.PathLike):
        confine_to = [confine_to]
    prefixes = None if confine_to is None else [location(prefix) for prefix in confine_to]
    return _native.Engine(prefixes, stores, instance_credentials, profile)


class Engine:
    """Owns loaded models, GPU memory and the `predict.*` settings. Contexts may share one.

    Args:
        confine_to: Read models only from these folders and URL prefixes.
        stores: Read models from the hub and from object stores, by the environment's variables.
        instance_credentials: Let those stores ask the machine's metadata service for credentials.
        profile: The file for the timings that place work, in place of the user's cache folder.
    """

    def __init__(
        self,
        *,
        confine_to: Model | Iterable[Model] | None = None,
        stores: bool = False,
        instance_credentials: bool = False,
        profile: str | os.PathLike[str] | None = None,
    ) -> None:
        self._native = native_engine(confine_to, stores, instance_credentials, profile)
        self._unnamed = _fitted.Unnamed(self._native)

    @cached_property
    def _functions(self) -> dict[str, ScalarUDF]:
        adopt = host().ScalarUDF.from_pycapsule
        return {name: adopt(capsule) for name, capsule in self._native.scalar_functions()}

    @cached_property
    def _aggregates(self) -> dict[str, AggregateUDF]:
        adopt = host().AggregateUDF.from_pycapsule
        return {name: adopt(capsule) for name, capsule in self._native.aggregate_functions()}

    def register(self, ctx: SessionContext) -> None:
        """Adds the functions to `ctx`."""
        if not isinstance(ctx, host().SessionContext):
            raise TypeError(f"register takes a datafusion.SessionContext, not {type(ctx).__name__}")
        if (kept := _joined.get(ctx.session_id())) is None:
            own = {*ctx.udfs(), *ctx.udafs(), *ctx.udwfs()} - {*host().SessionContext().udfs()}
            kept = own & _COMMON_NAMES
            if taken := sorted((own - kept) & {*self._functions, "dot_product"}):
                message = f"the context has its own {', '.join(taken)}; rename or remove that first"
                raise _native.PredictError(f"register: {message}")
        _joined[ctx.session_id()] = kept
        for name, function in self._functions.items():
            if name not in kept:
                ctx.register_udf(function)
        for name, aggregate in self._aggregates.items():
            if name not in kept:
                ctx.register_udaf(aggregate)
        for name, capsule in self._native.table_functions():
            ctx.register_udtf(host().user_defined.TableFunction(name, _TableFunction(capsule)))

    def set(self, key: str, value: str | bool | int) -> None:
        """Changes a setting, as in `set("device", "cpu")`. The prefix `predict.` is optional."""
        self._native.set("predict." + key.removeprefix("predict."), str(value))

    def settings(self) -> dict[str, str]:
        """Every setting, by its full name."""
        return dict(self._native.settings())

    def preload(self, model: Model) -> str:
        """Loads a model now, so that the first query need not, and returns its version."""
        return self._native.preload(location(model))

    def register_model(self, name: str, content: object) -> None:
        """Makes a fitted model, or a file's bytes, `registered://name`, in place of any other."""
        _fitted.register(self._native, name, content)

    def unregister_model(self, name: str) -> bool:
        """Forgets such a model, and says whether it was there."""
        return self._native.unregister_model(name)

    def unload(self, model: Model) -> bool:
        """Drops a model from the cache, and says whether it was there."""
        return self._native.unload(location(model))

    def release_device_memory(self) -> None:
        """Returns the GPU memory that no query is using to the driver."""
        self._native.release_device_memory()

    def calibrate(self) -> str:
        """Times the CPU and each GPU afresh, saves the profile, and returns a report on it."""
        return self._native.calibrate()

    def predict(self, model: ModelOrFitted, *features: Column) -> Expr:
        """All of the model's outputs, as a list."""
        return self._call("predict", model, features)

    def predict_value(self, model: ModelOrFitted, *features: Column) -> Expr:
        """The model's only output, or the second of two class probabilities."""
        return self._call("predict_value", model, features)

    def predict_label(self, model: ModelOrFitted, *features: Column) -> Expr:
        """The winning class."""
        return self._call("predict_label", model, features)

    def predict_contributions(self, model: ModelOrFitted, *features: Column) -> Expr:
        """Each feature's SHAP value, and then the baseline, as a list."""
        return self._call("predict_contributions", model, features)

    def embed(self, model: Model, text: Column) -> Expr:
        """The vector of each text. For a constant text, pass `datafusion.lit(text)`."""
        return self._call("embed", model, [text])

    def chunk_text(
        self, model: Model, text: Column, tokens: int | None = None, overlap: int = 0
    ) -> Expr:
        """Each text as a list of pieces that the model reads whole, or of at most `tokens`."""
        if overlap and tokens is None:
            raise ValueError("chunk_text: an overlap needs the number of tokens too")
        sizes = [] if tokens is None else [host().lit(tokens), host().lit(overlap)]
        return self._call("chunk_text", model, [text, *sizes])

    def l2_distance(self, a: Vector, b: Vector) -> Expr:
        """The Euclidean distance."""
        return self._functions["l2_distance"](_vector(a), _vector(b))

    def cosine_distance(self, a: Vector, b: Vector) -> Expr:
        """One minus the cosine of the angle."""
        return self._functions["cosine_distance"](_vector(a), _vector(b))

    def inner_product(self, a: Vector, b: Vector) -> Expr:
        """The sum of the products."""
        return self._functions["inner_product"](_vector(a), _vector(b))

    def cosine_similarity(self, a: Vector, b: Vector) -> Expr:
        """The cosine of the angle."""
        return self._functions["cosine_similarity"](_vector(a), _vector(b))

    def to_vector(self, value: Expr | str) -> Expr:
        """A list, from a column of pgvector's text or of Spark ML's structs."""
        return self._functions["to_vector"](_vector(value))

    def vector_avg(self, vector: Vector) -> Expr:
        """An aggregate: the mean of each position."""
        return self._aggregates["vector_avg"](_vector(vector))

    def roc_auc(self, label: Column, score: Column) -> Expr:
        """An aggregate: the area under the ROC curve."""
        return self._aggregates["roc_auc"](_column(label), _column(score))

    def log_loss(self, label: Column, probability: Column) -> Expr:
        """An aggregate: the mean cross-entropy."""
        return self._aggregates["log_loss"](_column(label), _column(probability))

    def predict_table(self, model: ModelOrFitted, frame: DataFrame, prefix: str = "") -> DataFrame:
        """The frame's columns, and the model's results for those that have its features' names.

        It adds `prediction` and, where they apply, `predicted_value` and `predicted_label`,
        each after `prefix`.
        """
        path = self._unnamed.location(model)
        calls = self._native.table_calls("predict_table", path, frame.schema().names, prefix)
        results = []
        for result, function, names in calls:
            features = host().functions.named_struct([(name, _column(name)) for name in names])
            results.append(self._call(function, model, [features]).alias(result))
        return frame.select(*map(_column, frame.schema().names), *results)

    def _call(self, function: str, model: ModelOrFitted, features: Iterable[Column]) -> Expr:
        path = host().lit(self._unnamed.location(model))
        return self._functions[function](path, *map(_column, features))


def register(
    ctx: SessionContext,
    *,
    confine_to: Model | Iterable[Model] | None = None,
    stores: bool = False,
) -> Engine:
    """Adds the functions to `ctx`, on a new `Engine`."""
    engine = Engine(confine_to=confine_to, stores=stores)
    engine.register(ctx)
    return engine


class _TableFunction:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __datafusion_table_function__(self, session: object) -> object:
        return self._capsule


def _column(column: Column) -> Expr:
    if isinstance(column, str):
        return cast("Expr", host().col(quoted(column)))
    if not isinstance(column, host().Expr):
        raise TypeError(f"expected an expression or a column's name, not {type(column).__name__}")
    return cast("Expr", column)


def _vector(vector: Vector) -> Expr:
    if isinstance(vector, str | host().Expr):
        return _column(cast("Column", vector))
    return cast("Expr", host().lit([float(value) for value in cast("Sequence[float]", vector)]))
