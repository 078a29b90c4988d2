"""Fits random scikit-learn pipelines, and saves them with their answers.

    python pipelines.py SEED COUNT

It runs as a program, so that each version of scikit-learn can have a process of its own. Model N
is written to N.skops, its rows to N.parquet, and scikit-learn's answers to N.json.
"""

import json
import sys
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import sklearn
import skops.io
import xgboost
from sklearn import ensemble, linear_model, neural_network, preprocessing, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import FeatureUnion, make_pipeline

VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
NUMBERS, CATEGORIES = ["age", "Income", "visits"], ["plan", "shop"]
PLANS = ["basic", "plus", "pro", "équipe", "", *(f"plan {number}" for number in range(20))]


class Random:
    def __init__(self, seed):
        self.numbers = np.random.default_rng(seed)
        # Of the last model: its classes, and whether they must be numbered from 0.
        self.classes, self.numbers_classes = 0, False

    def pick(self, *choices):
        return choices[self.numbers.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def table(self, rows, missing, unseen):
        """Training has only even ages, so the odd ones lie exactly on a tree's thresholds."""
        weights = 1 / np.arange(1, len(PLANS) + 1)
        plans = self.numbers.choice(PLANS, rows, p=weights / weights.sum()).astype(object)
        plans[self.numbers.random(rows) < 0.1 * unseen] = "new"
        frame = pd.DataFrame(
            {
                "age": self.numbers.integers(10, 30, rows) * 2.0 + unseen * (np.arange(rows) % 2),
                "Income": self.numbers.lognormal(1, 0.5, rows),
                "note": "never read",
                "visits": self.numbers.poisson(1, rows).astype(float),
                "plan": plans,
                "shop": self.numbers.choice([30.0, -7, 2, 0, 5][: 4 + unseen], rows),
            }
        )
        return frame.mask(self.numbers.random(frame.shape) < missing)

    def scaler(self, is_sparse=False):
        centres = self.flag() and not is_sparse
        return self.pick(
            preprocessing.StandardScaler(with_mean=centres, with_std=self.pick(True, True, False)),
            preprocessing.RobustScaler(with_centering=centres),
            preprocessing.MaxAbsScaler(),
            *([] if is_sparse else [preprocessing.MinMaxScaler((-1, 3), clip=self.flag())]),
        )

    def for_numbers(self, takes_missing):
        strategy = self.pick("mean", "median", "most_frequent", "constant")
        imputer = SimpleImputer(strategy=strategy, add_indicator=self.flag())
        if takes_missing and self.flag():
            return self.pick("passthrough", self.scaler())
        projection = PCA(2, whiten=self.flag())
        weights = self.pick(None, {"scaled": 0.3})
        both = FeatureUnion(
            [("scaled", self.scaler()), ("projected", projection), ("none", "drop")],
            transformer_weights=weights,
        )
        return make_pipeline(imputer, self.pick(self.scaler(), self.scaler(), both, "passthrough"))

    def for_categories(self, is_text, takes_missing):
        rare = self.pick({}, {"min_frequency": 15}, {"max_categories": 3})
        one_hot = preprocessing.OneHotEncoder(
            drop=self.pick(None, "first", "if_binary"),
            handle_unknown=self.pick("ignore", "infrequent_if_exist"),
            sparse_output=self.flag(),
            **rare,
        )
        codes = [np.nan, -1] if takes_missing else [-1, 99]
        ordinal = preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value",
            unknown_value=self.pick(*codes),
            encoded_missing_value=self.pick(*codes),
            **rare,
        )
        encoder = self.pick(one_hot, one_hot, ordinal, preprocessing.TargetEncoder(cv=2))
        fill = self.pick("pro", "absent") if is_text else self.pick(2, -50)
        imputer = self.pick(
            SimpleImputer(strategy="most_frequent"),
            SimpleImputer(strategy="constant", fill_value=fill),
        )
        return self.pick(encoder, make_pipeline(imputer, encoder))

    def estimator(self, number):
        """With whether it takes missing values, and whether it takes a sparse matrix."""
        few, kind = {"n_estimators": 6}, "Classifier" if self.classes else "Regressor"

        def of(module, family, **options):
            return getattr(module, family + kind)(**options)

        if self.classes:
            losses = ["log_loss", "exponential"][: 1 + (self.classes == 2)]
            of_histograms = ["log_loss"]
            linear = [
                linear_model.LogisticRegression(C=0.1),
                linear_model.SGDClassifier(self.pick("log_loss", "modified_huber", "hinge")),
                linear_model.RidgeClassifier(),
                svm.LinearSVC(fit_intercept=self.flag()),
            ]
        else:
            losses = ["squared_error", "absolute_error", "huber", "quantile"]
            of_histograms = ["squared_error", "poisson", "gamma"]
            linear = [
                linear_model.LinearRegression(),
                linear_model.ElasticNet(0.01, fit_intercept=self.flag()),
                linear_model.PoissonRegressor(),
                linear_model.TweedieRegressor(power=self.pick(0, 1.5)),
            ]
        hidden = self.pick("relu", "tanh", "logistic", "identity")
        network = of(neural_network, "MLP", hidden_layer_sizes=(7, 5), activation=hidden)
        histograms = of(ensemble, "HistGradientBoosting", loss=self.pick(*of_histograms))
        choices = [
            (self.pick(*linear), False, True),
            (of(tree, "DecisionTree", min_samples_leaf=self.pick(1, 9)), True, False),
            (
                of(ensemble, self.pick("RandomForest", "ExtraTrees"), **few),
                VERSION >= (1, 6),
                False,
            ),
            (of(ensemble, "GradientBoosting", loss=self.pick(*losses), **few), False, True),
            (histograms.set_params(max_iter=6), True, False),
            (network.set_params(max_iter=20), False, True),
            (self.pick(*linear), False, True),
            (of(xgboost, "XGB", n_jobs=1, **few), True, True),
            (of(lightgbm, "LGBM", n_jobs=1, verbose=-1, **few), True, True),
        ]
        return choices[number % len(choices)]

    def model(self, number):
        self.classes = self.pick(0, 2, 3)
        last, takes_missing, takes_sparse = self.estimator(number)
        columns = ColumnTransformer(
            [
                ("numbers", self.for_numbers(takes_missing), NUMBERS),
                ("plan", self.for_categories(True, takes_missing), ["plan"]),
                ("shop", self.for_categories(False, takes_missing), [-1]),
                ("nothing", self.scaler(), []),
            ],
            sparse_threshold=self.pick(0, 1) if takes_sparse else 0,
            transformer_weights=self.pick(None, {"numbers": 1.7}),
        )
        model = make_pipeline(columns, self.pick("passthrough", self.scaler(True)), last)
        methods = ["sigmoid", "isotonic", "temperature"][: 2 + (VERSION >= (1, 8))]
        calibrated = CalibratedClassifierCV(
            model, method=self.pick(*methods), cv=2, ensemble=self.flag()
        )
        searched = GridSearchCV(model, {"columntransformer__remainder": ["drop"]}, cv=2)
        self.numbers_classes = "XGB" in type(last).__name__
        return self.pick(model, model, searched, calibrated if self.classes else model)

    def target(self, frame):
        known = frame[[*NUMBERS, "shop"]].fillna(1)
        signal = known["age"] / 20 + np.log(known["Income"]) + (known["shop"] > 1)
        signal += frame["plan"].isin(["pro", ""]) + self.numbers.random(len(frame))
        if not self.classes:
            return np.exp(signal / 3)
        codes = (signal.rank().to_numpy().astype(int) - 1) * self.classes // len(frame)
        names = self.pick([0, 1, 2], [7, -3, 100], ["no", "yes", "1"])
        return codes if self.numbers_classes else np.array(names)[codes]


def answers(model, rows):
    """The outputs, with a column for each class, and the labels of a classifier."""
    if not hasattr(model, "classes_"):
        return {"outputs": model.predict(rows).reshape(len(rows), -1).tolist()}
    scores = model.predict_proba if hasattr(model, "predict_proba") else model.decision_function
    outputs = scores(rows)
    outputs = np.c_[-outputs, outputs] if outputs.ndim == 1 else outputs
    return {"outputs": outputs.tolist(), "labels": model.predict(rows).tolist()}


def main(seed, count):
    warnings.simplefilter("ignore")
    for number in range(count):
        random = Random([seed, number, *VERSION])
        np.random.seed(number)
        seen, rows = random.table(300, random.pick(0, 0.1), 0), random.table(150, 0.1, 1)
        model = random.model(number)
        model.fit(seen, random.target(seen))
        skops.io.dump(model, f"{number}.skops")
        rows.to_parquet(f"{number}.parquet")
        description = {"model": model.__repr__(10**6), "version": sklearn.__version__}
        Path(f"{number}.json").write_text(json.dumps(description | answers(model, rows)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
