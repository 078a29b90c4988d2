import signal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from datafusion import SessionConfig, SessionContext

import datafusion_predict


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ctx():
    return SessionContext(SessionConfig().with_target_partitions(3).with_information_schema(True))


@pytest.fixture
def engine(ctx):
    return datafusion_predict.register(ctx)


@pytest.fixture
def customers(ctx):
    """The tables `customers`, in Parquet, and `in_memory`, with the same rows."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": np.arange(3000),
            "Age": np.where(random.random(3000) < 0.05, np.nan, random.uniform(18, 90, 3000)),
            "plan": pd.Categorical(random.choice(["free", "pro", "team"], 3000)),
            "spend": random.exponential(50, 3000).astype(np.float32),
        }
    )
    table = pa.Table.from_pandas(frame, preserve_index=False)
    pq.write_table(table, "customers.parquet", row_group_size=500)
    ctx.register_parquet("customers", "customers.parquet")
    ctx.from_arrow(table, "in_memory")
    return frame


@pytest.fixture
def train(customers):
    """Saves `churn.json`, and returns XGBoost's probabilities for the customers."""

    def train(seed=0):
        features = customers[["Age", "plan", "spend"]]
        noise = np.random.default_rng(seed).normal(0, 15, len(features))
        left = features.Age.fillna(40) + noise + 20 * (features.plan == "free") > 60
        model = xgboost.XGBClassifier(n_estimators=20, max_depth=4, enable_categorical=True)
        model.fit(features, left).save_model("churn.json")
        return model.predict_proba(features)[:, 1]

    return train


@pytest.fixture
def risk(engine, train):
    return train()


@pytest.fixture
def db(customers):
    """A session with the frame `customers`."""
    session = datafusion_predict.connect()
    session.register("customers", customers)
    return session


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts a background job with Ctrl-C ignored, and an endless query could not end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
