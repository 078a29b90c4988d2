"""Trains small XGBoost and LightGBM models, and records what those libraries predict with them.

Writes the two diabetes examples, and a folder in trees/ for the installed version of each library.
"""

import warnings

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost as xgb
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from trees_data import MODELS
from trees_lightgbm import write_lightgbm
from trees_xgboost import write_xgboost


def diabetes() -> None:
    """The examples, on the named columns of the table that train.py writes."""
    data = pq.read_table(MODELS / "data" / "diabetes.parquet").to_pandas()
    x, y = data.drop(columns=["id", "features", "target"]), data["target"]
    train, test = train_test_split(list(range(len(x))), test_size=0.25, random_state=0)
    common = {"n_estimators": 40, "learning_rate": 0.08, "n_jobs": 1}
    first = xgb.XGBRegressor(max_depth=2, **common).fit(x.iloc[train], y.iloc[train])
    second = lgb.LGBMRegressor(num_leaves=4, verbose=-1, **common).fit(x.iloc[train], y.iloc[train])
    first.save_model(MODELS / "diabetes_xgboost.json")
    second.booster_.save_model(MODELS / "diabetes_lightgbm.txt")
    for name, model in [("diabetes_xgboost", first), ("diabetes_lightgbm", second)]:
        outputs = np.asarray(model.predict(x))
        vectors = pa.array(outputs[:, None].tolist(), pa.list_(pa.float32()))
        expected = pa.table({"id": pa.array(data["id"], pa.int64()), "outputs": vectors})
        pq.write_table(expected, MODELS / "expected" / f"{name}.parquet")
        print(f"{name}: R2 {r2_score(y[test], outputs[test]):.3f} on {len(test)} held-out rows")


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)

    write_xgboost(MODELS / "trees")
    write_lightgbm(MODELS / "trees")
    diabetes()


if __name__ == "__main__":
    main()
