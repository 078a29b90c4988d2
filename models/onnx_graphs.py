"""Graphs in ONNX's text syntax, for what the exporters in onnx_cases.py do not write."""

from typing import Any

import onnx
import onnx.parser

CONSTANTS = """
    float[3] v = {0.5, -2, 3}, float[4,3] w = {1, 2, 3, -1, 0, 1, 0.5, 0.25, 2, -3, 1, 0},
    float half = {0.5}, float one = {1}, float root2 = {1.4142135}, int64 three = {3},
    int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] back = {-1},
    int64[1] far = {-99}, int64[2] i12 = {1, 2}, int64[2] i31 = {3, 1}, int64[2] i01 = {0, 1},
    int64[3] cube = {0, 2, -1}, int64[2] rows = {3, -1}, int64[2] vast = {1000000, 1000000},
    int64[2] large = {20000, 20000}, float[2] pair = {1, 2}, int64[2] merged = {6, -1},
    float16[4] f16 = {15360, 49152, 13312, 0}, bfloat16[4] bf16 = {16256, 49152, 16000, 0},
    double[4] f64 = {1, -2, 0.1, 0}, float[3,4] each_row = {1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2}
"""


def model(body: str, opset: int = 20, rows: str = "N", ml: int = 3) -> Any:
    """A model of `x`, with four features. Values whose names start with a capital are outputs."""
    parsed = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "ai.onnx.ml" : {ml}]>'
        f"g (float[{rows},4] x) => () <{CONSTANTS}> {{ {body} }}"
    )
    graph = parsed.graph
    names = [name for node in graph.node for name in node.output if name[0].isupper()]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    read = {name for node in graph.node for name in node.input}
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in read]:
        graph.initializer.remove(tensor)
    return parsed


def each(operators: str, operands: str) -> str:
    return "\n".join(f"{name} = {name}({operands})" for name in operators.split()) + "\n"


def stumps(modes: list[str], tracks_true: int, extra: str = "", false_child: int = 2) -> str:
    """For each mode, a tree that tests the first feature against 0.1 and has its own target."""
    trees = range(len(modes))
    names = ", ".join(f'"BRANCH_{mode}", "LEAF", "LEAF"' for mode in modes)
    targets = [0 if extra else tree for tree in trees for _ in range(2)]
    weights = [float(weight) for tree in trees for weight in (10 + tree, 20 - tree)]
    return f"""ai.onnx.ml.TreeEnsembleRegressor<{extra} n_targets={max(targets) + 1},
        nodes_treeids={[tree for tree in trees for _ in range(3)]},
        nodes_nodeids={[0, 1, 2] * len(modes)}, nodes_featureids={[0] * 3 * len(modes)},
        nodes_modes=[{names}], nodes_values={[0.1] * 3 * len(modes)},
        nodes_truenodeids={[1, 0, 0] * len(modes)},
        nodes_falsenodeids={[false_child, 0, 0] * len(modes)},
        nodes_missing_value_tracks_true={[tracks_true, 0, 0] * len(modes)},
        target_treeids={[tree for tree in trees for _ in range(2)]},
        target_nodeids={[1, 2] * len(modes)}, target_ids={targets}, target_weights={weights}>(x)
    """


MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
ENSEMBLE = """ai.onnx.ml.TreeEnsemble<n_targets=2, tree_roots=[0, 2], post_transform=%d,
    nodes_featureids=[0, 1, 2], nodes_modes=uint8[3] {0, 6, 3},
    nodes_splits=float[3] {0.1, 0, 0.5}, membership_values=float[4] {0, 1, -1, nan},
    nodes_truenodeids=[1, 0, 3], nodes_trueleafs=[0, 1, 1], nodes_falsenodeids=[2, 1, 4],
    nodes_falseleafs=[1, 1, 1], nodes_missing_value_tracks_true=[1, 0, 0],
    leaf_targetids=[0, 1, 0, 1, 1], leaf_weights=float[5] {1, 2, 3, 0.5, -0.5}>(x)
"""

RUNNABLE = {
    "elementwise": model(
        each("Abs Ceil Cos Erf Exp Floor Neg Round Sign Sin Relu Sigmoid Softplus Tanh", "x")
        + each("Elu Selu Celu Gelu Mish Softsign HardSigmoid HardSwish LeakyRelu", "x")
        + each("Min Max Mean Sum Less LessOrEqual Greater GreaterOrEqual Equal", "x, Round")
        + each("Log Sqrt Reciprocal", "Exp")
        + each("And Or Xor", "Less, LessOrEqual")
        + """Not = Not(Less) Pow = Pow(x, three) Rem = Mod<fmod=1>(x, half) Clip = Clip(x, , half)
        slopes = Constant<value_floats=[0.1, 0.2, 0.3, 0.4]>() PRelu = PRelu(x, slopes)
        hundred = Constant<value_float=100.0>() big = Mul(x, hundred) Int = Cast<to=7>(big)
        Mod = Mod(Int, three) Div = Div(Int, three) Byte = Cast<to=3>(Int) Like = CastLike(Int, x)
        """
    ),
    "reductions": model(
        "c = Reshape(x, cube) e = Exp(c) ReduceLogSum = ReduceLogSum<keepdims=0>(e, i12)"
        + each("ReduceSum ReduceProd ReduceMin ReduceMax ReduceMean ReduceL1 ReduceL2", "c, i1")
        + each("ReduceSumSquare ReduceLogSumExp", "c, back")
        + """r = Round(x) First = ArgMax<axis=1>(r) Last = ArgMax<axis=1, select_last_index=1>(r)
        Least = ArgMin<axis=1, keepdims=0>(c) Soft = Softmax<axis=1>(c) Log = LogSoftmax(c)
        Norm = LayerNormalization<axis=1>(c, pair)
        Batch = BatchNormalization(c, pair, pair, pair, pair)"""
    ),
    "shapes": model(
        """c = Reshape(x, cube) T = Transpose<perm=[0, 2, 1]>(c) Joined = Concat<axis=2>(c, T)
        Reversed = Slice(x, back, far, i1, back) Tiled = Tile(x, i12) A, B = Split<axis=1>(x, i31)
        Picked = Gather<axis=1>(x, back) Square = MatMul(c, T) Vector = MatMul(c, pair)
        at = ArgMin<axis=1, keepdims=0>(x) Row = Gather(w, at) Own = Gather<axis=1>(x, at)
        Gemm = Gemm<alpha=2.0, beta=0.5>(x, w, v) end = Constant<value_float=2.0>()
        zero = Sub(one, one) steps = Range(zero, end, half) Ranged = Add(x, steps)
        Outer = Gemm<transA=1>(x, x)""",
        rows="1",
    ),
    "weight_types": model(
        """a = Cast<to=1>(f16) b = Cast<to=1>(bf16) c = Cast<to=1>(f64)
        Half = Mul(x, a) Brain = Mul(x, b) Double = Mul(x, c)"""
    ),
    "new_opset": model(
        """g = Cast<to=1>(f64) Rms = RMSNormalization(x, g) r = Reciprocal(x) Inf = IsInf(r)
        Below = IsInf<detect_positive=0>(r) i = Cast<to=7>(x) Hot = OneHot(i, three, pair)""",
        opset=23,
    ),
    "old_opset": model(
        """c = Reshape(x, cube) Soft = Softmax(c) Clip = Clip<min=-0.5, max=0.5>(x)
        Slice = Slice<starts=[1], ends=[3], axes=[1]>(x) Sum = ReduceSum<axes=[2]>(c)
        u = Unsqueeze<axes=[1]>(x) Same = Squeeze<axes=[1]>(u) Kept = Dropout(x)""",
        opset=9,
    ),
    "spelled_gelu": model(
        """h = MatMul(x, w) s = Div(h, root2) e = Erf(s) g = Add(e, one) p = Mul(h, g)
        Y = Mul(p, half)""",
        opset=13,
    ),
    "batch_of_three": model("r = Reshape(x, rows) Y = MatMul(r, w)", rows="3"),
    "ml": model(
        """Max = ai.onnx.ml.Normalizer<norm="MAX">(x) L1 = ai.onnx.ml.Normalizer<norm="L1">(x)
        Filled = ai.onnx.ml.Imputer<replaced_value_float=0.1, imputed_value_floats=[7.0]>(x)
        Coded = ai.onnx.ml.LabelEncoder<keys_floats=[0.1, 0.4], values_int64s=[5, 6]>(x)
        Hot = ai.onnx.ml.OneHotEncoder<cats_int64s=[1, 0]>(x)"""
    ),
    "holes_stumps": model(
        f"Left = {stumps(MODES, 1)} Right = {stumps(MODES, 0)}"
        + "".join(
            f"{name} = " + stumps(MODES, 0, f'aggregate_function="{name}", base_values=[0.5],')
            for name in ("AVERAGE", "MIN", "MAX")
        )
    ),
    "holes_ensemble": model(
        "".join(f"Link{link} = {ENSEMBLE % link}" for link in range(4)), opset=21, ml=5
    ),
}

REFUSED = {
    "operators": model("a = Det(x) b = Relu(a) c = Det(b) d = my.own.Step(c) Y = Hardmax(d)"),
    "cycle": model("a = Add(x, Y) Y = Relu(a)"),
    "dangling": model("Y = Add(x, nowhere)"),
    "batch_mean": model("m = ReduceMean(x, i0) Y = Sub(x, m)"),
    "batch_softmax": model("t = Transpose(x) s = Softmax<axis=1>(t) Y = Transpose(s)"),
    "batch_product": model("t = Transpose(x) Y = MatMul(x, t)"),
    "batch_first_row": model("f = Gather(x, i0) Y = Sub(x, f)", rows="3"),
    "batch_merged": model("r = Reshape(x, merged) s = Softmax(r) Y = Reshape(s, rows)", rows="3"),
    "batch_flattened": model("f = Flatten<axis=0>(x) Y = Softmax(f)", rows="3"),
    "batch_constant": model("s = Add(x, each_row) Y = ReduceSum(s, i0)", rows="3"),
    "vast": model("c = ConstantOfShape(vast) Y = Add(x, c)"),
    "large": model("c = ConstantOfShape(large) s = ReduceSum(c) Y = Add(x, s)"),
    "index": model("Y = Gather<axis=1>(x, far)"),
    "widths": model("Y = Add(x, v)"),
    "tree_cycle": model(f"Y = {stumps(['LEQ'], 0, false_child=0)}"),
    "tree_child": model(f"Y = {stumps(['LEQ'], 0, false_child=9)}"),
}
