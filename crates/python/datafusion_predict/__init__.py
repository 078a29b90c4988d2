"""Runs trained models and vector search inside DataFusion SQL.

db = datafusion_predict.connect()
db.register("customers", frame)
db.sql("SELECT predict_value('churn.json', age, plan) FROM customers").to_pandas()
"""

# The `dfpredict` command starts here too, so no module imports pyarrow until it is needed.
from ._engine import Engine, register
from ._native import PredictError, PredictWarning
from ._result import Result
from ._sequential import save_sequential
from ._session import Session, connect

__all__ = [
    "Engine",
    "PredictError",
    "PredictWarning",
    "Result",
    "Session",
    "connect",
    "register",
    "save_sequential",
]
