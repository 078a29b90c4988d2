"""Boosters trained with random options, beside their libraries' answers on random rows."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from ..interfaces import Refused, plain_rows
from .boosters import check, check_margins, offers, select, with_option

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS = ["age", "Income", "tenure", "zeros"]
PLANS = ["basic", "plus", "pro", "team", "trial", "free", "legacy"]
MODELS_FOR_A_SEED = 6


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def tables(random):
    """For training and for scoring. Some models have never seen a missing value."""
    names = {"plan": PLANS, "shop": [30, -7, 2, 1000], "grade": [1, 2, 3, 4, 5]}
    kinds = {
        name: pd.CategoricalDtype(random.permutation(values), ordered=random.random() < 0.3)
        for name, values in names.items()
        if random.integers(2)
    }
    order = random.permutation([*NUMBERS, *kinds, *pick(random, [], ["count"])]).tolist()

    def table(rows, missing, unused):
        columns = {
            "age": random.integers(18, 80, rows).astype(np.float64),
            "Income": random.lognormal(10, 1, rows),
            "tenure": random.standard_normal(rows).round(3),
            "zeros": random.integers(-1, 3, rows) * random.random(rows),
            "count": random.integers(4, size=rows).astype(np.float64),
        }
        for name, kind in kinds.items():
            codes = random.integers(len(kind.categories) - unused, size=rows)
            columns[name] = pd.Categorical.from_codes(codes, dtype=kind)
        frame = pd.DataFrame(columns)[order]
        return frame.mask(random.random(frame.shape) < missing)

    return table(400, pick(random, 0, 0.1), pick(random, 0, 1)), table(200, 0.1, 0)


def target(random, frame, kind):
    known = frame[NUMBERS].fillna(0)
    signal = known["tenure"] + known["age"] / 30 + np.log1p(known["Income"]) / 4 + known["zeros"]
    for name in frame.columns.difference(NUMBERS):
        signal += frame[name].astype("category").cat.codes % 3
    signal = signal.to_numpy() + random.standard_normal(len(frame)) / 2
    ranks = signal.argsort().argsort() / len(signal)
    return {
        "real": signal,
        "pair": np.c_[signal, ranks],
        "positive": np.exp(signal / 4),
        "unit": ranks,
        "count": (ranks * 6).astype(int),
        "binary": (ranks > 0.6).astype(int),
        "classes": (ranks * 3).astype(int),
    }[kind]


def on_thresholds(random, frame, features, thresholds):
    """Moves half of the values onto a split's threshold, or to the nearest f32 or f64 beside it."""
    frame = frame.copy()
    for name in NUMBERS:
        own = np.array(thresholds[features == name], np.float64)
        own = own[np.abs(own) < 1e30]
        if len(own):
            beside = [
                np.nextafter(own.astype(kind), kind(way))
                for kind in (np.float32, np.float64)
                for way in (-np.inf, np.inf)
            ]
            values = random.choice(np.concatenate([own, own, *beside]), len(frame))
            frame[name] = frame[name].mask(random.random(len(frame)) < 0.5, values)
    return frame


def check_labels(db, model, rows, outputs, names):
    """Between two classes that are very close, rounding may choose either."""
    classes = outputs if outputs.ndim > 1 else np.c_[1 - outputs, outputs]
    second, best = np.sort(classes)[:, -2:].T
    clear = best - second > 1e-5
    if clear.any():
        expected = plain_rows(zip(np.array(names)[classes.argmax(1)][clear]))
        assert select(db, "predicted_label", model, rows[clear]) == expected


def xgboost_options(random):
    objective, kind = pick(
        random,
        *[
            (f"reg:{name}error", "real")
            for name in ["squared", "absolute", "pseudohuber", "quantile"]
        ],
        *[(f"reg:{name}", "positive") for name in ["gamma", "tweedie", "squaredlogerror"]],
        *[(f"binary:{name}", "binary") for name in ["logistic", "logistic", "logitraw", "hinge"]],
        ("reg:squarederror", "pair"),
        ("reg:logistic", "unit"),
        ("count:poisson", "count"),
        ("survival:cox", "positive"),
        ("multi:softprob", "classes"),
        ("multi:softprob", "classes"),
    )
    options = {
        "objective": objective,
        "max_depth": pick(random, 1, 3, 6, 12),
        "grow_policy": pick(random, "depthwise", "lossguide"),
        "tree_method": pick(random, "hist", "approx"),
        "booster": pick(random, "gbtree", "gbtree", "dart"),
        "rate_drop": 0.3,
        "num_parallel_tree": pick(random, 1, 1, 3),
        "subsample": 0.8,
        "max_cat_to_onehot": pick(random, 1, 16),
        "base_score": pick(random, None, None, 0.3),
        "nthread": 1,
        "verbosity": 0,
    }
    if objective in ("reg:quantileerror", "reg:absoluteerror"):
        options |= {"num_parallel_tree": 1, "quantile_alpha": pick(random, 0.3, [0.4, 0.5, 0.6])}
    return options | ({"num_class": 3} if kind == "classes" else {}), kind


@pytest.mark.parametrize("model_number", range(MODELS_FOR_A_SEED))
def test_xgboost(local, seed, model_number):
    random = np.random.default_rng([seed, model_number])
    (options, kind), (x, rows) = xgboost_options(random), tables(random)
    y, file = target(random, x, kind), pick(random, "model.json", "model.ubj")
    rounds, patience = pick(random, 1, 8, 20), pick(random, None, 2)
    missing = pick(random, np.nan, np.nan, 0.0)
    reading = {"enable_categorical": True, "missing": missing}
    model = file if np.isnan(missing) else f"{file}#missing={missing}"
    classifies = options["objective"] in ("binary:logistic", "multi:softprob")
    print(options, rounds, patience, missing)

    is_estimator = random.integers(2)
    if is_estimator:
        kind_of_estimator = xgboost.XGBClassifier if classifies else xgboost.XGBRegressor
        stop = {"n_estimators": rounds, "early_stopping_rounds": patience}
        estimator = kind_of_estimator(**options, **reading, **stop)
        estimator.fit(x[:300], y[:300], eval_set=[(x[300:], y[300:])], verbose=False)
        estimator.save_model(file)
        booster = estimator.get_booster()
    else:
        data = xgboost.DMatrix(x[:300], y[:300], **reading)
        watched = [(xgboost.DMatrix(x[300:], y[300:], **reading), "held")]
        stop = {"evals": watched, "early_stopping_rounds": patience, "verbose_eval": False}
        booster = xgboost.train(options, data, rounds, **stop)
        booster.save_model(file)
    splits = booster.trees_to_dataframe()
    rows = on_thresholds(random, rows, splits["Feature"], splits["Split"])

    end = booster.best_iteration + 1 if patience else rounds
    if not is_estimator and end < booster.num_boosted_rounds():
        every, best = offers(local, model, rows)
        offer, end = pick(random, (every, booster.num_boosted_rounds()), (best, end))
        model += offer

    def predict(rows, **arguments):
        matrix = xgboost.DMatrix(rows, **reading)
        return booster.predict(matrix, iteration_range=(0, end), **arguments)

    if options["objective"] == "binary:hinge":
        # Where the leaves cancel, the sign of their sum is a matter of rounding.
        rows = rows[np.abs(predict(rows, output_margin=True)) > 1e-6]
    if is_estimator and classifies:
        outputs = estimator.predict_proba(rows)[:, 1 if kind == "binary" else slice(None)]
    else:
        outputs = estimator.predict(rows) if is_estimator else predict(rows)
    check(local, model, rows, outputs)
    if classifies:
        check_labels(local, model, rows, outputs, [0, 1, 2])
    explained = booster[:end].predict(xgboost.DMatrix(rows, **reading), pred_contribs=True)
    check_margins(local, model, rows, predict(rows, output_margin=True), explained)


def lightgbm_options(random):
    objective, kind = pick(
        random,
        *[(name, "real") for name in ["regression", "l1", "huber", "fair", "quantile", "mape"]],
        *[(name, "positive") for name in ["poisson", "gamma", "tweedie"]],
        *[(name, "unit") for name in ["cross_entropy", "cross_entropy_lambda"]],
        *[("binary", "binary")] * 3,
        ("multiclass", "classes"),
        ("multiclassova", "classes"),
    )
    options = {
        "objective": objective,
        "num_class": 3 if kind == "classes" else 1,
        "num_iterations": pick(random, 1, 8, 20),
        "num_leaves": pick(random, 2, 15, 100),
        "boosting": pick(random, "gbdt", "gbdt", "dart", "rf"),
        "early_stopping_round": pick(random, 0, 2),
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "sigmoid": pick(random, 1.0, 0.7),
        "reg_sqrt": pick(random, False, False, True),
        "boost_from_average": pick(random, True, False),
        "extra_trees": pick(random, False, False, True),
        "max_bin": pick(random, 3, 255, 255),
        "min_data_in_leaf": 2,
        "min_data_per_group": 5,
        "max_cat_to_onehot": pick(random, 1, 16),
        "num_threads": 1,
        "verbose": -1,
    }
    return options | pick(random, {}, {}, {"zero_as_missing": True}, {"use_missing": False}), kind


@pytest.mark.parametrize("model_number", range(MODELS_FOR_A_SEED))
def test_lightgbm(local, seed, model_number):
    random = np.random.default_rng([seed, model_number])
    (options, kind), (x, rows) = lightgbm_options(random), tables(random)
    y, categories = target(random, x, kind), list(x.select_dtypes("category"))
    declared = pick(random, "auto", [n for n in x if n not in NUMBERS and random.integers(2)])
    print(options, x.dtypes, declared)
    data = lightgbm.Dataset(x[:300], y[:300], categorical_feature=declared)
    booster = lightgbm.train(options, data, valid_sets=[data.create_valid(x[300:], y[300:])])
    booster.save_model(model := "model.txt")

    splits = booster.trees_to_dataframe()
    rows = on_thresholds(random, rows, splits["split_feature"], splits["threshold"])
    outputs = booster.predict(rows, num_threads=1)
    try:
        check(local, model, rows, outputs, 1e-6)
    except Refused:
        # Only a column that could hold a list's codes leaves the owners open.
        assert categories and "count" in x
        model += (true := f"#categories={','.join(categories)}")
        assert true in offers(local, "model.txt", rows)
        check(local, model, rows, outputs, 1e-6)
    if outputs.ndim == 1:
        values = np.ravel(select(local, "predicted_value", model, rows))
        np.testing.assert_allclose(values, outputs, rtol=1e-12, atol=1e-14)
    names = None
    if kind in ("binary", "classes"):
        names = ["low", "mid", "high"][: options["num_class"] + 1]
        model = with_option(model, f"labels={','.join(names)}")
        check_labels(local, model, rows, outputs, names)
    margins, explained = (booster.predict(rows, **{k: True}) for k in ["raw_score", "pred_contrib"])
    check_margins(local, model, rows, margins, explained, names)


@pytest.mark.parametrize("model_number", range(3))
def test_lightgbm_with_linear_trees(local, seed, model_number):
    random = np.random.default_rng([seed, model_number])
    (options, kind), (x, rows) = lightgbm_options(random), tables(random)
    options |= {"linear_tree": True, "early_stopping_round": 0, "zero_as_missing": False}
    options |= {"num_iterations": 8, "min_data_in_leaf": 20, "linear_lambda": 1}
    if options["objective"] == "l1":
        options["objective"] = "l2"
    print(options)
    booster = lightgbm.train(options, lightgbm.Dataset(x, target(random, x, kind)))
    booster.save_model(model := "model.txt")
    if categories := list(x.select_dtypes("category")):
        model += f"#categories={','.join(categories)}"
    check(local, model, rows, booster.predict(rows), 1e-6)
    check(
        local, with_option(model, "output=none"), rows, booster.predict(rows, raw_score=True), 1e-6
    )
    with pytest.raises(Refused, match="cannot be explained"):
        select(local, "baseline", with_option(model, "explain=0"), rows, "explain_table")


@pytest.mark.parametrize(
    ("objective", "kind"),
    [("reg:squarederror", "real"), ("binary:logistic", "binary"), ("multi:softprob", "classes")],
)
def test_xgboost_with_gblinear(db, seed, objective, kind):
    random = np.random.default_rng(seed)
    x, rows = (frame[NUMBERS] for frame in tables(random))
    options = {"booster": "gblinear", "objective": objective, "nthread": 1, "verbosity": 0}
    options |= {"num_class": 3} if kind == "classes" else {}
    booster = xgboost.train(options, xgboost.DMatrix(x, target(random, x, kind)), 10)
    booster.save_model(model := pick(random, "model.json", "model.ubj"))
    predict = partial(booster.predict, xgboost.DMatrix(rows))
    check(db, model, rows, predict())
    check_margins(db, model, rows, predict(output_margin=True), predict(pred_contribs=True))
