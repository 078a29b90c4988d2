"""Support vector machines and several targets in ONNX, beside scikit-learn."""

import numpy as np
import onnxmltools
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, linear_model, multioutput, svm, tree

from ..interfaces import Refused
from .onnx_support import assert_close, predict, save, select

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

KERNELS = ["linear", "poly", "rbf", "sigmoid"]


def data(seed):
    random = np.random.default_rng(seed)
    x, rows = random.standard_normal((2, 150, 4), np.float32)
    return x, np.sin(x @ random.standard_normal((4, 5))), rows


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("probability", [False, True])
def test_a_classifier(python, seed, kernel, classes, probability):
    x, y, rows = data(seed)
    names = np.array([*"abcde"]) if seed % 2 else np.arange(5) * 3
    model = svm.SVC(kernel=kernel, coef0=0.3, probability=probability, random_state=0)
    model.fit(x, names[y[:, :classes].argmax(1)])
    file = save(skl2onnx.to_onnx(model, x[:1], options={"zipmap": kernel < "q"}))
    expected = model.predict_proba(rows) if probability else model.decision_function(rows)
    expected = np.c_[-expected, expected] if expected.ndim == 1 else expected
    # The file rounds the coefficients to f32, and libsvm's iteration may then take one more step.
    errors = np.abs(predict(python, file, {"x": rows}) - expected).max(axis=1)
    assert np.quantile(errors, 0.98) < 1e-5 and errors.max() < 5e-3
    assert select(python, "predict_label", file, {"x": rows}) == model.predict(rows).tolist()


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_regressor_and_a_detector_of_outliers(local, seed, kernel):
    x, y, rows = data(seed)
    model = svm.SVR(kernel=kernel, coef0=0.3).fit(x, y[:, 0])
    assert_close(
        predict(local, save(skl2onnx.to_onnx(model, x[:1])), {"x": rows}), model.predict(rows)
    )
    model = svm.OneClassSVM(kernel=kernel).fit(x)
    file = save(skl2onnx.to_onnx(model, x[:1])) + "#result=scores"
    assert_close(predict(local, file, {"x": rows}), model.decision_function(rows))


def test_features_far_from_zero_lose_no_digits(python):
    x, y, rows = data(0)
    x, rows = x + 30_000, rows + 30_000
    model = svm.SVR(gamma=0.5).fit(x, y[:, 0])
    assert_close(
        predict(python, save(skl2onnx.to_onnx(model, x[:1])), {"x": rows}), model.predict(rows)
    )


@pytest.mark.parametrize(
    "model",
    [
        linear_model.Ridge(),
        ensemble.RandomForestRegressor(3),
        multioutput.MultiOutputRegressor(svm.SVR()),
    ],
)
def test_several_numeric_targets(python, model):
    x, y, rows = data(0)
    file = save(skl2onnx.to_onnx(model.fit(x, y), x[:1]))
    assert_close(predict(python, file, {"x": rows}), model.predict(rows))


def test_several_classes_for_each_row(python):
    x, y, rows = data(0)
    y = np.c_[y[:, 0] > 0, y[:, 1:4].argmax(1)]
    model = multioutput.MultiOutputClassifier(linear_model.LogisticRegression()).fit(x, y)
    file = save(skl2onnx.to_onnx(model, x[:1]))
    assert_close(predict(python, f"{file}#result=label", {"x": rows}), model.predict(rows))
    expected = np.hstack(model.predict_proba(rows))
    assert_close(predict(python, f"{file}#result=probabilities", {"x": rows}), expected)


@pytest.mark.parametrize(
    "model", [tree.DecisionTreeClassifier(), ensemble.RandomForestClassifier(3)]
)
def test_trees_with_several_classes_for_each_row(python, model):
    x, y, rows = data(0)
    model.fit(x, (y[:, :3] > 0).astype(int))
    with pytest.raises(Refused, match="zipmap"):
        predict(python, save(skl2onnx.to_onnx(model, x[:1])), {"x": rows})
    file = save(skl2onnx.to_onnx(model, x[:1], options={"zipmap": False}))
    assert_close(predict(python, f"{file}#result=label", {"x": rows}), model.predict(rows))


def test_an_export_that_has_lost_its_targets_is_refused(python):
    x, y, rows = data(0)
    model = xgboost.XGBRegressor(n_estimators=2).fit(x, y)
    file = save(
        onnxmltools.convert_xgboost(model, initial_types=[("x", FloatTensorType([None, 4]))])
    )
    with pytest.raises(Refused, match=r"all 5 targets to the first.*save_model"):
        predict(python, file, {"x": rows})
