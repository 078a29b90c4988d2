"""Writes small CatBoost models into the working folder, for the fuzzer to start from."""

import catboost
import numpy as np
import pandas as pd

random = np.random.default_rng(0)
rows = pd.DataFrame(random.integers(5, size=(300, 4)) % [5, 2, 5, 5]).add_prefix("x")
classes = (rows["x0"] + rows["x1"] * rows["x2"] + (rows["x3"] > 2)) % 3
for policy in ["SymmetricTree", "Lossguide"]:
    for count in [2, 3]:
        model = catboost.CatBoostClassifier(
            3,
            depth=3,
            grow_policy=policy,
            cat_features=["x0", "x1", "x2"],
            model_size_reg=0,
            verbose=False,
            allow_writing_files=False,
        ).fit(rows, classes % count)
        for key in {*model.get_metadata()} - {"params", "class_params"}:
            del model.get_metadata()[key]
        model.save_model(f"{policy}-{count}.cbm")
