"""Convolutions, pooling and ranking in ONNX, beside the training libraries and ONNX Runtime."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skl2onnx
import torch
from sklearn import datasets, ensemble, multiclass, tree
from torch import nn

from ..interfaces import Refused
from .onnx_support import assert_close, graph, node, pick, predict, runtime, save, select

NETWORKS = {
    "lenet": lambda: (
        (1, 14, 14),
        [nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)],
        [nn.Conv2d(4, 6, 3), nn.Tanh(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(24, 3)],
    ),
    "cube": lambda: (
        (5, 5, 5),
        [nn.Conv2d(5, 5, 3, padding=1), nn.Conv2d(5, 5, 1), nn.GroupNorm(1, 5), nn.SiLU()],
        [nn.Conv2d(5, 10, 3, groups=5), nn.AdaptiveAvgPool2d(1), nn.Flatten()],
    ),
    "uneven": lambda: (
        (2, 9, 12),
        [nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 0)), nn.MaxPool2d(3, 2, 1, ceil_mode=True)],
        [nn.Conv2d(4, 2, 3, padding=2, dilation=2, padding_mode="reflect"), nn.Flatten()],
    ),
    "autoencoder": lambda: (
        (2, 8, 10),
        [nn.Conv2d(2, 4, 3, 2, 1), nn.ReLU(), nn.ConvTranspose2d(4, 4, 3, 2, 1, 1, groups=2)],
        [nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 2, (4, 2), (2, 3), (1, 0)), nn.Sigmoid()],
    ),
    "signal": lambda: (
        (3, 32),
        [nn.Conv1d(3, 6, 5, 2, 2), nn.GELU(), nn.MaxPool1d(2), nn.Conv1d(6, 4, 4, padding="same")],
        [nn.AvgPool1d(3, 2, 1, count_include_pad=False), nn.Flatten(), nn.Linear(16, 2)],
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_convolutional_network_gives_pytorchs_numbers_in_any_batch(python, name, dynamo):
    torch.manual_seed(0)
    shape, first, second = NETWORKS[name]()
    network, x = nn.Sequential(*first, *second).eval(), torch.randn(300, *shape)
    if dynamo:
        rows = {"dynamic_shapes": [{0: torch.export.Dim("rows")}], "verbose": False}
    else:
        rows = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(network, (x[:2],), "network.onnx", dynamo=dynamo, **rows)
    results = predict(python, "network.onnx", {"x": x.numpy()})
    assert_close(results, network(x).detach())
    for some in [slice(0, 1), slice(7, 9), slice(100, 133)]:
        assert np.array_equal(
            predict(python, "network.onnx", {"x": x[some].numpy()}), results[some]
        )


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_kerass_exports_give_its_numbers(python, backend):
    settings = os.environ | {"KERAS_BACKEND": backend, "KERAS_HOME": str(Path.cwd())}
    script = Path(__file__).with_name("keras_exports.py")
    subprocess.run([sys.executable, script], env=settings, check=True)
    for name in ["residual", "digits", "words", "autoencoder", "decoder"]:
        saved = np.load(f"{name}.npz")
        assert_close(predict(python, f"{name}.onnx", {"x": saved["x"]}), saved["y"], about=name)


@pytest.mark.parametrize("batch", ["rows", 6])
@pytest.mark.parametrize(
    ("operator", "pool"), [("MaxPool", np.max), ("AveragePool", np.mean), ("Conv", np.sum)]
)
def test_pooling_over_every_axis_as_jax_exports_it(python, operator, pool, batch):
    x = np.random.default_rng(0).standard_normal((6, 4, 6, 3), np.float32)
    weights = {"w": np.ones((1, 1, 1, 2, 2, 1), np.float32)} if operator == "Conv" else {}
    nodes = [
        node("Unsqueeze", "x axes", "image"),
        node(
            operator,
            " ".join(["image", *weights]),
            "pooled",
            kernel_shape=[1, 2, 2, 1],
            strides=[1, 2, 2, 1],
        ),
        node("Squeeze", "pooled axes"),
    ]
    model = graph(nodes, {"x": x}, weights | {"axes": [0, 1]})
    if batch == "rows":
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = batch
    expected = pool(x.reshape(6, 2, 2, 3, 2, 3), axis=(2, 4))
    assert_close(predict(python, save(model), {"x": x}), expected)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool", "Conv"])
def test_same_padding_with_a_long_stride_starts_at_the_first_value(python, operator):
    inputs = {"x": np.float32([[range(1, 11)]])}
    weights = {"w": np.ones((1, 1, 1), np.float32)} if operator == "Conv" else {}
    options = {"kernel_shape": [1], "strides": [5], "auto_pad": "SAME_UPPER"}
    model = graph([node(operator, " ".join(["x", *weights]), **options)], inputs, weights)
    assert_close(predict(python, save(model), inputs), [[1, 6]])


def test_random_transposed_convolutions_agree_with_onnx_runtime(python, seed):
    random = np.random.default_rng(seed)
    for _ in range(100):
        rank, groups = int(random.integers(1, 3)), pick(random, 1, 1, 2, 4)
        sizes, strides, dilations, image = (random.integers(1, n, rank) for n in (6, 5, 4, 7))
        inputs = {"x": random.standard_normal((1, 4, *image), np.float32)}
        weights = {"w": random.standard_normal((4, 3, *sizes), np.float32)}
        weights["b"] = random.standard_normal(3 * groups, np.float32)
        extra = random.integers(0, strides)
        options = {"strides": strides, "dilations": dilations, "output_padding": extra}
        whole = (image - 1) * strides + (sizes - 1) * dilations + 1 + extra
        modes = ["VALID"] + ["SAME_UPPER", "SAME_LOWER"] * int(all(whole >= image * strides))
        options |= pick(
            random,
            {"pads": random.integers(0, np.tile((whole + 1) // 2, 2))},
            {
                "output_shape": random.integers(
                    np.maximum(whole - 3, image.clip(max=whole)), whole + 1
                )
            },
            {"auto_pad": pick(random, *modes)},
        )
        options = {name: np.asarray(value).tolist() for name, value in options.items()}
        model = graph([node("ConvTranspose", "x w b", group=groups, **options)], inputs, weights)
        expected = runtime(model).run(None, inputs)[0]
        assert_close(predict(python, save(model), inputs), expected, about=(sizes, image, options))


def test_a_nan_reaches_only_its_window_of_a_transposed_convolution(python):
    inputs, weights = {"x": np.float32([[[1, np.nan, 2]]])}, {"w": np.float32([[[1, 2, 3]]])}
    nodes = [
        node("ConvTranspose", "x w", "signal", strides=[2]),
        node("Gather", "signal outside", axis=2),
    ]
    model = graph(nodes, inputs, weights | {"outside": [0, 1, 5, 6]})
    assert predict(python, save(model), inputs).tolist() == [[1, 2, 4, 6]]


def test_random_windows_slide_as_in_onnx_runtime(python, seed):
    random = np.random.default_rng(seed)
    for _ in range(60):
        rank, groups = int(random.integers(1, 3)), pick(random, 1, 1, 2)
        sizes = random.integers(1, 4, rank)
        inputs = {"x": random.standard_normal((1, 4, *random.integers(5, 9, rank)), np.float32)}
        options = {"kernel_shape": sizes.tolist(), "strides": random.integers(1, 4, rank).tolist()}
        options |= {"pads": random.integers(0, np.tile(sizes, 2)).tolist()}
        options |= {"dilations": random.integers(1, 3, rank).tolist()}
        operator, weights = pick(random, "Conv", "Conv", "MaxPool", "AveragePool"), {}
        if operator == "Conv":
            weights["w"] = random.standard_normal((6, 4 // groups, *sizes), np.float32)
            options["group"] = groups
        else:
            options["ceil_mode"] = pick(random, 0, 1)
        if operator == "AveragePool":
            options["count_include_pad"] = pick(random, 0, int(max(options["dilations"]) == 1))
        model = graph(
            [node(operator, " ".join(["x", *weights]), **options)], inputs, weights, opset=22
        )
        expected = runtime(model).run(None, inputs)[0]
        assert_close(predict(python, save(model), inputs), expected, about=(operator, options))


def test_relu_joins_a_convolution_only_if_nothing_else_reads_that(python):
    inputs, weights = {"x": np.float32([[[1, -2, 3]]])}, {"w": np.float32([[[2]]])}
    nodes = [node("Conv", "x w", "filtered"), node("Relu", "filtered", "positive")]
    for last, expected, is_joined in [
        (node("Add", "positive x"), [3, -2, 9], True),
        (node("Add", "positive filtered"), [4, -4, 12], False),
    ]:
        file = save(graph([*nodes, last], inputs, weights))
        assert predict(python, file, inputs).tolist() == [expected]
        assert ("+relu" in str(python.rows(f"SELECT * FROM model_info('{file}')"))) == is_joined


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolution_of_a_volume_is_refused(python, operator):
    inputs = {"x": np.zeros((1, 1, 3, 3, 3), np.float32)}
    model = graph([node(operator, "x w")], inputs, {"w": np.ones((1, 1, 2, 2, 2), np.float32)})
    with pytest.raises(Refused, match="slides along 3 axes"):
        predict(python, save(model), inputs)


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (11, 11), (26, 26), (6, 35), (5, 70)])
def test_pooling_of_pairs_on_short_and_long_rows(python, shape):
    x = np.random.default_rng(0).standard_normal((9, 3, *shape), np.float32)
    for operator, pool in [("MaxPool", nn.MaxPool2d(2)), ("AveragePool", nn.AvgPool2d(2))]:
        model = graph([node(operator, "x", kernel_shape=[2, 2], strides=[2, 2])], {"x": x[:1]})
        assert_close(predict(python, save(model), {"x": x}), pool(torch.from_numpy(x)))


def test_transposed_convolution_with_an_infinite_weight_is_refused(python):
    inputs, weights = {"x": np.float32([[[1, 2]]])}, {"w": np.float32([[[np.inf, 1]]])}
    with pytest.raises(Refused, match="infinite"):
        predict(python, save(graph([node("ConvTranspose", "x w")], inputs, weights)), inputs)


def test_large_products_of_two_inputs_do_not_depend_on_the_batch(python):
    random = np.random.default_rng(0)
    inputs = {"a": random.standard_normal((50, 32, 40)), "b": random.standard_normal((50, 40, 32))}
    file = save(graph([node("MatMul", "a b")], {k: v[:1] for k, v in inputs.items()}))
    results = predict(python, file, inputs)
    assert_close(results, inputs["a"] @ inputs["b"])
    assert np.array_equal(
        predict(python, file, {k: v[3:4] for k, v in inputs.items()}), results[3:4]
    )


def test_a_nan_reaches_only_the_later_sums(local):
    inputs = {"x": np.float32([[1, 2, np.nan, 4]])}
    nodes = [node("CumSum", "x one", "sums"), node("Slice", "sums start end axes")]
    weights = {"one": 1, "start": [0], "end": [2], "axes": [1]}
    assert predict(local, save(graph(nodes, inputs, weights)), inputs).tolist() == [[1, 3]]


def test_positions_are_not_narrowed_to_the_type_of_the_values(local):
    inputs = {"x": np.uint8([[0] * 299 + [7]])}
    model = graph([node("TopK", "x k", "values y")], inputs, {"k": [2]})
    assert predict(local, save(model), inputs).tolist() == [[299, 0]]


def test_weighted_median_of_ada_boost(local):
    x, y = datasets.load_diabetes(return_X_y=True)
    x = np.float32(x)
    model = ensemble.AdaBoostRegressor(n_estimators=12, random_state=0).fit(x, y)
    assert_close(predict(local, save(skl2onnx.to_onnx(model, x[:1])), {"x": x}), model.predict(x))


def test_one_tree_for_each_class(local):
    x, y = datasets.load_iris(return_X_y=True)
    x = np.float32(x)
    model = multiclass.OneVsRestClassifier(tree.DecisionTreeClassifier(max_depth=3)).fit(x, y)
    file = save(skl2onnx.to_onnx(model, x[:1]))
    assert select(local, "predict_label", file, {"x": x}) == model.predict(x).tolist()


@pytest.mark.parametrize(
    ("operator", "options", "phrase"),
    [
        ("MaxPool", {"kernel_shape": [9]}, "spans 9 values"),
        ("MaxPool", {"kernel_shape": [2], "strides": [0]}, "strides"),
        ("MaxPool", {"kernel_shape": [2], "pads": [2**40, 0]}, "pads"),
        ("AveragePool", {"kernel_shape": [2], "pads": [3, 0]}, "only padding"),
        ("AveragePool", {"kernel_shape": [2, 2]}, "does not fit the shape"),
        ("Conv", {"group": 0}, "0 groups"),
        ("Conv", {"kernel_shape": [3]}, "do not fit"),
        ("ConvTranspose", {"group": 0}, "0 groups"),
        ("ConvTranspose", {"group": 3}, "3 groups"),
        ("ConvTranspose", {"pads": [0, -1]}, "its pads"),
        ("ConvTranspose", {"pads": [3, 2]}, "leave nothing"),
        ("ConvTranspose", {"output_shape": [1, 2, 5]}, "output_shape"),
        ("ConvTranspose", {"strides": [3], "auto_pad": "SAME_UPPER"}, "libraries disagree"),
        ("ConvTranspose", {"strides": [2**20]}, "the limit is"),
        ("ConvTranspose", {"strides": [2**18]}, "out of all proportion"),
    ],
)
def test_window_that_does_not_fit_is_refused(python, operator, options, phrase):
    inputs, weights = {"x": np.zeros((1, 2, 4), np.float32)}, {"w": np.ones((2, 2, 2), np.float32)}
    model = graph(
        [node(operator, "x w" if "Conv" in operator else "x", **options)], inputs, weights
    )
    with pytest.raises(Refused, match=phrase):
        predict(python, save(model), inputs)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("CumSum", "x zero", exclusive=1)],
        [
            node("Transpose", "x", "last", perm=[1, 2, 3, 0]),
            node("MaxPool", "last", "pooled", kernel_shape=[1, 3], pads=[0, 1, 0, 1]),
            node("Transpose", "pooled", perm=[3, 0, 1, 2]),
        ],
        [
            node("Transpose", "x", "last", perm=[1, 2, 3, 0]),
            node("MaxPool", "last", "pooled", kernel_shape=[1, 1], strides=[1, 2]),
            node("Transpose", "pooled", perm=[3, 0, 1, 2]),
        ],
    ],
)
def test_work_along_the_rows_is_refused(python, nodes):
    inputs = {"x": np.zeros((1, 1, 2, 3), np.float32)}
    model = graph(nodes, inputs, {"zero": 0})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    with pytest.raises(Refused, match="mixes the rows"):
        predict(python, save(model), inputs)


@pytest.mark.parametrize(
    ("last", "shape", "phrase"),
    [
        (node("CumSum", "empty one"), [1], "empty"),
        (node("AveragePool", "made", kernel_shape=[1, 1]), [1, 0, 8192, 8192], "cannot slide"),
        (node("Conv", "x made", group=2**16), [2**16, 1, 1], "out of all proportion"),
    ],
)
def test_tiny_file_cannot_ask_for_huge_work(python, last, shape, phrase):
    inputs = {"x": np.zeros((1, 2**16, 1), np.float32)}
    weights = {"shape": shape, "one": 1, "empty": np.zeros((0, 2**27), np.float32)}
    model = graph([node("ConstantOfShape", "shape", "made"), last], inputs, weights)
    with pytest.raises(Refused, match=phrase):
        predict(python, save(model), inputs)


def test_tiny_file_cannot_ask_for_a_huge_window(python):
    inputs = {"x": np.ones((1, 1, 1, 1), np.float32)}
    nodes = [
        node("ConstantOfShape", "shape", "w"),
        node("Conv", "x w", pads=[0, 2**20, 47, 0], strides=[1, 2**20]),
    ]
    with pytest.raises(Refused, match="out of all proportion"):
        predict(python, save(graph(nodes, inputs, {"shape": [1, 1, 1, 2**20]})), inputs)
