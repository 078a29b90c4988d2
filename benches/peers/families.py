"""A model for each row, against one model of the same size for all rows."""

import numpy as np
import pyarrow as pa
import xgboost

from . import boosters
from .setup import Setup, average
from .timing import Run, race, report

MODELS, TREES, ROWS = 100, 100, 1_000_000


def compare(setup: Setup) -> bool:
    features, _ = boosters.data(setup.rows or ROWS, seed=0)
    shops = np.random.default_rng(0).integers(MODELS, size=len(features))
    options = {"objective": "binary:logistic", "max_depth": 6, "nthread": setup.threads}
    expected = np.empty(len(features))
    for shop in range(MODELS):
        model = xgboost.train(options, xgboost.DMatrix(*boosters.data(3000, seed=shop)), TREES)
        model.save_model(setup.folder / f"{shop}.ubj")
        expected[shops == shop] = model.inplace_predict(features[shops == shop])
    of_one = model.inplace_predict(features).mean(dtype=np.float64)
    table = boosters.as_table(features)
    columns = ", ".join(table.column_names[1:])
    with setup.session(t=table.append_column("shop", pa.array(shops))) as session:
        each = average(
            session, f"predict_value('{setup.folder}/{{shop}}.ubj', shop, {columns})", "t"
        )
        one = average(session, f"predict_value('{setup.folder}/{MODELS - 1}.ubj', {columns})", "t")
        # Their answers differ, so each is divided by what it should be.
        runs: dict[str, Run] = {
            "dfpredict": lambda: np.asarray(each()) / expected.mean(),
            "one model": lambda: np.asarray(one()) / of_one,
        }
        times = race(runs, setup.rounds, 1e-5)
    work = f"{MODELS} models of {TREES} trees, chosen at random for each of {len(table):,} rows"
    return report(work, times, ["one model"], 0.5)
