"""Models from CatBoost, against its own `predict` on the input that suits it best."""

from collections.abc import Callable
from functools import partial
from typing import Any

import catboost
import numpy as np
import pandas as pd
import pyarrow as pa

from . import boosters
from .setup import Setup, average
from .timing import Run, fastest, race, report

LEVELS = {"plan": 4, "region": 12, "channel": 30, "shop": 300, "product": 5000, "device": 2}


def frame(rows: int, seed: int, has_categories: bool) -> tuple[pd.DataFrame, Any]:
    features, classes = boosters.data(rows, seed, width=16 if has_categories else boosters.WIDTH)
    columns = pd.DataFrame(features).add_prefix("x")
    random, signal = np.random.default_rng(seed), 2.0 * np.asarray(classes) - 1
    for name, levels in LEVELS.items() if has_categories else []:
        codes = random.integers(levels, size=rows)
        columns[name] = pd.Categorical([f"{name} {code}" for code in codes])
        signal += np.sin(codes) * np.where(np.nan_to_num(features[:, levels % 16]) > 0, 1, 0.3)
    return columns, (signal > 0).astype(int)


def compare(setup: Setup, depth: int, has_categories: bool) -> bool:
    categories = list(LEVELS) if has_categories else []
    model = catboost.CatBoostClassifier(
        1000 if depth < 8 else 300,
        depth=depth,
        cat_features=categories,
        thread_count=setup.threads,
        verbose=False,
        allow_writing_files=False,
    )
    file = setup.folder / "model.cbm"
    model.fit(*frame(20_000, 1, has_categories)).save_model(str(file))
    rows, _ = frame(setup.rows or boosters.ROWS, 2, has_categories)

    # A `Pool` is made before the clock starts, and holds the hashes of the categories.
    inputs = {"a frame": rows, "a Pool": catboost.Pool(rows, cat_features=categories)}
    if not has_categories:
        inputs["an array"] = np.asfortranarray(rows)
    predict: Callable[[object], Any] = partial(model.predict_proba, thread_count=setup.threads)
    ways: dict[str, Run] = {
        f"CatBoost, on {name}": partial(lambda given: predict(given)[:, 1].mean(), given)
        for name, given in inputs.items()
    }
    name, peer = fastest(ways)
    table = pa.Table.from_pandas(rows.astype(dict.fromkeys(categories, str)).assign(id=rows.index))
    call = f"predict_value('{file}', {', '.join(rows)})"
    with setup.session(t=table) as session:
        times = race({"dfpredict": average(session, call, "t"), name: peer}, setup.rounds, 1e-6)
    kinds = f"16 numbers and {len(categories)} categories" if has_categories else "32 numbers"
    work = f"CatBoost, {model.tree_count_} trees of depth {depth} on {kinds}, {len(rows):,} rows"
    return report(work, times, [name], 2.0)
