"""Runs trained models and vector search inside DataFusion SQL.

ctx = datafusion.SessionContext()
datafusion_predict.register(ctx)
ctx.sql("SELECT predict_value('churn.json', age, plan) FROM customers").to_pandas()
"""

# First, because nothing else may touch a datafusion package of another version.
from . import _version  # noqa: F401
from ._engine import Engine, register
from ._native import PredictError
from ._routes import PredictWarning
from ._sequential import save_sequential

__all__ = ["Engine", "PredictError", "PredictWarning", "register", "save_sequential"]
