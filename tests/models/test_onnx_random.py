"""Random models, options and rows, beside scikit-learn, PyTorch and ONNX Runtime."""

import io

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import skl2onnx
import torch
import xgboost
from onnxmltools.convert.common import data_types as booster_types
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import (
    compose,
    ensemble,
    impute,
    linear_model,
    multiclass,
    naive_bayes,
    neural_network,
    preprocessing,
    tree,
)
from sklearn.pipeline import make_pipeline
from torch import nn

from .onnx_support import assert_close, graph, node, pick, predict, runtime, save, select

pytestmark = pytest.mark.filterwarnings("ignore")

NUMBERS = ["age", "income", "tenure", "zeros"]
PLANS = ["basic", "plus", "pro", "team", "trial"]


def table(random, rows, missing):
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "income": random.lognormal(3, 1, rows),
            "tenure": random.standard_normal(rows).round(3),
            "zeros": random.integers(-1, 3, rows) * random.random(rows),
        },
        dtype=np.float32,
    )
    frame["plan"] = pd.Series(random.choice(PLANS, rows), dtype=object)
    return frame.mask(random.random(frame.shape) < missing)


def target(random, frame, classes):
    """Numbers if `classes` is 0."""
    signal = frame[NUMBERS].fillna(0).to_numpy() @ [0.03, 0.01, 1, 1] + (frame["plan"] == "pro")
    signal = signal.to_numpy() + random.standard_normal(len(frame)) / 2
    return signal.argsort().argsort() * classes // len(signal) if classes else signal


def onto_thresholds(random, rows, model):
    """Moves half of the numbers onto a threshold of the model's trees, or just beside one."""
    for step in model.graph.node:
        lists = {a.name: np.array(a.floats or a.ints) for a in step.attribute}
        for feature, name in enumerate(NUMBERS if "nodes_values" in lists else []):
            own = lists["nodes_values"][lists["nodes_featureids"] == feature].astype(np.float32)
            if len(own := own[np.abs(own) < 1e30]):
                near = [own, *(np.nextafter(own, np.float32(way)) for way in (-np.inf, np.inf))]
                values = random.choice(np.concatenate(near), len(rows))
                rows[name] = rows[name].mask(random.random(len(rows)) < 0.5, values)


def assert_labels(db, file, rows, labels, scores, about):
    """Between two classes whose scores are this close, rounding may choose either."""
    scores = np.asarray(scores).reshape(len(labels), -1)
    second, best = np.sort(np.hstack([scores, -scores]) if scores.shape[1] == 1 else scores).T[-2:]
    clear = best - second > 1e-4 * np.maximum(1, np.abs(best))
    actual = np.array(select(db, "predict_label", file, rows))
    np.testing.assert_array_equal(actual[clear], labels[clear], err_msg=str(about))


def random_estimator(random, family):
    """An estimator, and its number of classes."""
    classes, seeded = pick(random, 2, 3, 4), {"random_state": 0}
    if family == "trees":
        deep = {"max_depth": pick(random, 2, 6, None), **seeded}
        few = {"n_estimators": pick(random, 1, 8), **deep}
        return pick(
            random,
            (tree.DecisionTreeClassifier(**deep), classes),
            (tree.DecisionTreeRegressor(**deep), 0),
            (ensemble.RandomForestClassifier(**few), classes),
            (ensemble.ExtraTreesRegressor(**few), 0),
            (ensemble.GradientBoostingClassifier(**few), classes),
            (ensemble.GradientBoostingRegressor(loss=pick(random, "huber", "quantile"), **few), 0),
            (ensemble.HistGradientBoostingClassifier(max_iter=5, **deep), classes),
        )
    if family == "networks":
        activation = pick(random, "relu", "tanh", "logistic", "identity")
        options = {"activation": activation, "max_iter": 20, **seeded}
        return pick(
            random,
            (neural_network.MLPClassifier((9, 5), **options), classes),
            (neural_network.MLPRegressor(hidden_layer_sizes=(7,), **options), 0),
            (naive_bayes.GaussianNB(var_smoothing=1e-2), classes),
        )
    bias = {"fit_intercept": pick(random, True, False)}
    return pick(
        random,
        (linear_model.Ridge(**bias), 0),
        (linear_model.PoissonRegressor(**bias), 0),
        (linear_model.LogisticRegression(**bias), classes),
        (linear_model.SGDClassifier(pick(random, "log_loss", "hinge"), **seeded, **bias), classes),
        (multiclass.OneVsRestClassifier(linear_model.LogisticRegression(C=100)), classes),
        (linear_model.RidgeClassifier(**bias), 3),
    )


def random_encoder(random):
    """An encoder of text that has a place for a missing value, and for an unseen one."""
    one_hot = {"handle_unknown": "ignore", "sparse_output": False}
    ordinal = {"handle_unknown": "use_encoded_value", "unknown_value": -2}
    return pick(
        random,
        preprocessing.OneHotEncoder(drop=pick(random, None, "first"), **one_hot),
        preprocessing.OrdinalEncoder(encoded_missing_value=pick(random, -1, 9), **ordinal),
    )


@pytest.mark.parametrize("family", ["linear", "networks", "trees"])
def test_scikit_learn_pipeline(python, seed, family):
    random = np.random.default_rng([seed, len(family)])
    estimator, classes = random_estimator(random, family)
    steps = [impute.SimpleImputer(strategy=pick(random, "mean", "median", "most_frequent"))]
    if family != "trees":
        scalers = ["StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler"]
        steps.append(getattr(preprocessing, pick(random, *scalers))())
    columns = [
        ("numbers", make_pipeline(*steps), NUMBERS),
        ("plan", random_encoder(random), ["plan"]),
    ]
    training, rows = table(random, 300, pick(random, 0, 0.1)), table(random, 200, 0.1)
    rows.loc[:5, "plan"] = "never seen"
    y = target(random, training, classes)
    names = pick(random, ["low", "mid", "high", "top"], [10, 20, 30, -5])
    pipeline = make_pipeline(compose.ColumnTransformer(columns), estimator)
    pipeline.fit(training, np.array(names)[y] if classes else np.abs(y))

    inputs = [(name, FloatTensorType([None, 1])) for name in NUMBERS]
    model = skl2onnx.convert_sklearn(
        pipeline,
        initial_types=[*inputs, ("plan", StringTensorType([None, 1]))],
        target_opset={"": pick(random, 13, 15, 18, 21), "ai.onnx.ml": pick(random, 2, 3)},
        options={id(estimator): {"zipmap": False}}
        if hasattr(estimator, "predict_proba") and random.random() < 0.5
        else None,
    )
    # HistGradientBoosting's thresholds are doubles, which the exporter rounds.
    if not isinstance(estimator, ensemble.HistGradientBoostingClassifier):
        onto_thresholds(random, rows, model)
    if any(step.op_type == "LpNormalization" for step in model.graph.node):
        pytest.skip("LpNormalization is refused")
    file = save(model)
    methods = ["predict_proba", "decision_function", "predict"]
    expected = getattr(pipeline, next(name for name in methods if hasattr(pipeline, name)))(rows)
    actual = predict(python, file, rows)
    # Two classes have one decision function, which is the second of the file's two scores.
    assert_close(actual[:, -1:] if expected.ndim == 1 else actual, expected, 2e-4, pipeline)
    if classes:
        scores = getattr(pipeline, "decision_function", None) or pipeline.predict_proba
        assert_labels(python, file, rows, pipeline.predict(rows), scores(rows), pipeline)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_exported_booster(python, seed, library):
    random = np.random.default_rng(seed)
    training, rows = table(random, 300, pick(random, 0, 0.1)), table(random, 200, 0.1)
    classes = pick(random, 0, 2, 3)
    x, y = training[NUMBERS].to_numpy(), target(random, training, classes)
    options = {"n_estimators": pick(random, 1, 8), "max_depth": pick(random, 2, 7), "n_jobs": 1}
    inputs = {"initial_types": [("x", booster_types.FloatTensorType([None, 4]))]}
    if library == "xgboost":
        booster = (xgboost.XGBClassifier if classes else xgboost.XGBRegressor)(**options)
        model = onnxmltools.convert_xgboost(booster.fit(x, y), **inputs)
    else:
        options |= {"verbose": -1, "min_data_per_group": 3, "min_child_samples": 3}
        booster = (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(**options)
        booster.fit(x, y, categorical_feature=pick(random, [], [0]))
        model = onnxmltools.convert_lightgbm(booster, zipmap=False, **inputs)
    onto_thresholds(random, rows, model)
    rows, file = rows[NUMBERS], save(model)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    *labels, expected = runtime(model).run(None, {"x": rows.to_numpy()})
    assert_close(predict(python, file, rows), expected, about=booster)
    if classes:
        assert_labels(python, file, rows, labels[0], expected, booster)


def random_layer(random, width):
    slope = pick(random, -1.5, 0.2, 3.0)
    return pick(
        random,
        *(kind() for kind in [nn.ReLU, nn.ReLU6, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.Mish, nn.SELU]),
        *(
            kind()
            for kind in [nn.Hardswish, nn.Hardsigmoid, nn.Softsign, nn.Dropout, nn.Tanhshrink]
        ),
        *(kind(slope) for kind in [nn.LeakyReLU, nn.ELU, nn.CELU]),
        nn.GELU(pick(random, "none", "tanh")),
        nn.Softplus(pick(random, 1, 2)),
        nn.Hardtanh(-0.3, 0.6),
        nn.PReLU(pick(random, 1, width)),
        nn.BatchNorm1d(width, eps=pick(random, 1e-5, 0.1), affine=pick(random, True, False)),
        nn.LayerNorm(width, eps=pick(random, 1e-3, 0.1), bias=pick(random, True, False)),
        nn.GroupNorm(2, width, eps=0.1),
    )


@pytest.mark.parametrize("dynamo", [False, True])
def test_pytorch_network(python, seed, dynamo):
    random, layers, width = np.random.default_rng([seed, dynamo]), [], 4
    torch.manual_seed(seed)
    for after in random.choice([6, 8, 20], pick(random, 1, 2, 4)).tolist():
        layers += [nn.Linear(width, after, pick(random, True, False)), random_layer(random, after)]
        width = after
    last = pick(random, nn.Identity(), nn.Sigmoid(), nn.Softmax(1), nn.LogSoftmax(1))
    network = nn.Sequential(*layers, nn.Linear(width, pick(random, 1, 3)), last)
    rows = torch.randn(100, 4) * 3
    # This gives batch normalisation its statistics.
    network(rows)
    network.eval()
    options = {"opset_version": pick(random, *([18, 20] if dynamo else [12, 14, 17, 20]))}
    is_dynamic = pick(random, True, False)
    example = (rows[:2] if is_dynamic else rows[:1],)
    if dynamo:
        options["dynamic_shapes"] = [{0: "rows"}] if is_dynamic else None
        model = torch.onnx.export(network, example, verbose=False, **options).model_proto
    else:
        options |= {"input_names": ["x"], "dynamic_axes": {"x": [0]} if is_dynamic else None}
        torch.onnx.export(network, example, file := io.BytesIO(), dynamo=False, **options)
        model = onnx.load_from_string(file.getvalue())
    actual = predict(python, save(model), {"x": rows.numpy()})
    assert_close(actual, network(rows).detach().numpy(), 1e-4, network)


def float_operators(random):
    """Nodes on `x` and `w`, both of the shape [1, 3, 4], and on the other weights of the test."""

    def odd():
        return pick(random, -2.0, -0.5, 0.0, 0.3, 1.0, 4.0)

    def flag():
        return pick(random, 0, 1)

    def axis():
        return pick(random, 1, 2, -1, -2)

    yield from (node(name, "x", alpha=odd()) for name in ["LeakyRelu", "Elu"])
    yield node("Celu", "x", alpha=odd() or 2.0)
    yield node("Selu", "x", alpha=odd(), gamma=odd())
    yield node("HardSigmoid", "x", alpha=odd(), beta=odd())
    yield node("Gelu", "x", approximate=pick(random, "none", "tanh"))
    yield node("PRelu", pick(random, "x w", "x low", "x vector"))
    yield node("Clip", pick(random, "x low", "x low high", "x high low"))
    yield node("Mod", "x w", fmod=1)
    yield node(pick(random, "Min", "Max", "Mean", "Sum"), "x w vector")
    yield node(pick(random, "Round", "Sign", "Floor", "Ceil", "Softsign", "Softplus"), "x")
    yield node(pick(random, "Softmax", "LogSoftmax"), "x", axis=axis())
    yield node("LayerNormalization", "x vector vector", epsilon=pick(random, 1e-5, 0.5))
    yield node("Gemm", "flat square vector", alpha=odd() or 2.0, beta=odd(), transB=flag())
    for name in ["ArgMax", "ArgMin"]:
        yield node(name, "x", axis=axis(), keepdims=flag(), select_last_index=flag())
    for name in random.choice(["Sum", "Prod", "Min", "Max", "Mean", "L1", "L2", "LogSumExp"], 3):
        yield node(f"Reduce{name}", "x axes", keepdims=flag())
    yield node("Slice", "x starts ends axes steps")
    yield node("Transpose", "x", perm=random.permutation(3).tolist())


def test_operators_at_random_attributes(python, seed):
    random = np.random.default_rng(seed)

    def halves(*shape):
        return (random.integers(-8, 9, shape) / 2).astype(np.float32)

    x = {"x": halves(1, 3, 4)}
    weights = {"w": halves(1, 3, 4) + np.float32(0.25), "vector": halves(4), "square": halves(4, 4)}
    weights |= {"low": np.float32(-1.5), "high": np.float32(2), "shape": [3, 4]}
    weights |= {"axes": [pick(random, 1, 2, -1)]}
    start, end, step = pick(random, (1, 99, 2), (-1, -99, -1), (99, 0, -2), (-99, -1, 1))
    weights |= {"starts": [start], "ends": [end], "steps": [step]}
    for step in float_operators(random):
        model = graph([node("Reshape", "x shape", "flat"), step], x, weights)
        actual = predict(python, f"{save(model)}#result=y", x)
        assert_close(actual, runtime(model).run(None, x)[0], about=step)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32])
def test_integer_arithmetic(python, seed, dtype):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    x = {"x": random.integers(limits.min, limits.max, (1, 16), dtype, endpoint=True)}
    weights = {f"k{at}": random.integers(1, min(limits.max, 2**30), 16, dtype) for at in range(4)}
    operators = random.choice(["Add", "Sub", "Mul", "Div", "Mod"], 4)
    names = ["x", "a", "b", "c", "d"]
    nodes = [node(name, f"{names[at]} k{at}", names[at + 1]) for at, name in enumerate(operators)]
    model = graph([*nodes, node("Cast", "d", to=onnx.TensorProto.DOUBLE)], x, weights)
    expected = runtime(model).run(None, x)[0]
    assert_close(predict(python, save(model), x), expected, 1e-7, operators)
