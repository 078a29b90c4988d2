"""Networks in safetensors files, against PyTorch."""

import pickle
import random
import re
from collections import OrderedDict
from itertools import count
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import xgboost
from safetensors.torch import save_file, save_model
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

from datafusion_predict import save_sequential

from ..interfaces import Refused

FUNCTIONS = {
    "relu": nn.ReLU(),
    "tanh": nn.Tanh(),
    "sigmoid": nn.Sigmoid(),
    "silu": nn.SiLU(),
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "softplus": nn.Softplus(),
    "leaky_relu(0.2)": nn.LeakyReLU(0.2),
    "elu(0.5)": nn.ELU(0.5),
}
OVER_ROWS = {"softmax": nn.Softmax(1), "log_softmax": nn.LogSoftmax(1)}
PLAIN = {"activation": "relu", "output": "none"}
# Each file gets a name of its own, so that a test need not wait for a change to be noticed.
FILES = (f"net{number}.safetensors" for number in count())


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randomise(model):
    """Norms start as the identity, which would hide a wrong order or a wrong eps."""
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.1, 2)
        elif tensor.is_floating_point() and tensor.dim() == 1:
            tensor.uniform_(-1, 1)
    return model.eval()


def saved(model, metadata=None):
    path = next(FILES)
    save_model(randomise(model), path, metadata and dict(metadata))
    return path


def named(**modules):
    return nn.Sequential(OrderedDict(modules))


def refusal(db, model):
    """The message for a query on a model of four features that has no rows to score."""
    with pytest.raises(Refused) as refused:
        db.rows(f"SELECT predict('{model}', value, 0, 0, 0) FROM range(0)")
    return str(refused.value).strip()


def offered(message):
    return re.search(r"#\S+$", message.strip())[0]


def assert_as_pytorch(db, argument, model, rows=None):
    rows = torch.randn(20, 4) if rows is None else rows
    with torch.no_grad():
        expected = model.double()(rows.double()).numpy()
    table = next(FILES).replace("safetensors", "parquet")
    pq.write_table(pa.table({"id": range(len(rows)), "x": list(rows.numpy())}), table)
    outputs = ", ".join(f"p[{index + 1}]" for index in range(expected.shape[1]))
    scored = f"SELECT id, predict('{argument}', x) AS p FROM '{table}'"
    found = np.array(db.rows(f"SELECT {outputs} FROM ({scored}) ORDER BY id"), dtype=float)
    scale = np.nanmax(np.abs(expected), axis=1, initial=1, keepdims=True)
    found, expected = found / scale, expected / scale
    np.testing.assert_allclose(found, expected, atol=5e-4, err_msg=f"{argument}\n{model}")


def mlp(function, *last):
    return nn.Sequential(nn.Linear(4, 8), function, nn.Linear(8, 2), *last)


def with_named_norm(*order):
    steps = {"bn1": nn.BatchNorm1d(8), "act": nn.ReLU()}
    return named(fc1=nn.Linear(4, 8), **{name: steps[name] for name in order}, fc2=nn.Linear(8, 2))


def with_norm(norm):
    return nn.Sequential(nn.Linear(4, 8), norm, nn.ReLU(), nn.Linear(8, 2))


NAMED_NORM = "#layers=fc1,bn1,relu,fc2&output=none&eps=1e-5"
LAYER_NORM = "#layers=0,1:layer_norm,relu,3&output=none&eps=1e-5"
# A network, the reading that is offered, and what its author would correct in it.
UNDECLARED = {
    "relu": (lambda: mlp(nn.ReLU()), "#activation=relu&output=none", ("", "")),
    "tanh": (lambda: mlp(nn.Tanh()), "#activation=relu&output=none", ("relu", "tanh")),
    "last function": (
        lambda: nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()),
        "#output=none",
        ("none", "sigmoid"),
    ),
    "norm first": (lambda: with_named_norm("bn1", "act"), NAMED_NORM, ("", "")),
    "norm second": (lambda: with_named_norm("act", "bn1"), NAMED_NORM, ("bn1,relu", "relu,bn1")),
    "layer norm": (lambda: with_norm(nn.LayerNorm(8)), LAYER_NORM, ("", "")),
    "eps": (
        lambda: with_norm(nn.BatchNorm1d(8, eps=0.5)),
        "#activation=relu&output=none&eps=1e-5",
        ("1e-5", "0.5"),
    ),
    "order": (
        lambda: named(mix=nn.Linear(4, 4), act=nn.ReLU(), blend=nn.Linear(4, 4)),
        "#layers=blend,relu,mix&output=none",
        ("blend,relu,mix", "mix,relu,blend"),
    ),
    "awkward names": (
        lambda: named(**{"a&b's": nn.Linear(4, 8), "é, #1%": nn.LayerNorm(8)}),
        "#layers=a%26b%27s,é%2C%20%231%25:layer_norm,none&output=none&eps=1e-5",
        ("", ""),
    ),
}


@pytest.mark.parametrize("case", UNDECLARED)
def test_an_undeclared_network_runs_once_its_reading_is_pasted(local, case):
    build, reading, correction = UNDECLARED[case]
    path = saved(model := build())
    assert offered(refusal(local, path)) == reading
    [(assumed,)] = local.rows(f"SELECT assumed FROM model_info('{path}')")
    assert assumed.endswith(reading)
    assert_as_pytorch(local, path + reading.replace(*correction), model)


def test_a_group_norm_is_not_run_as_a_layer_norm(local):
    path = saved(with_norm(nn.GroupNorm(2, 8)), PLAIN | {"eps": "1e-5"})
    local.rows("SET predict.assume_relu = true")
    assert "for GroupNorm or another kind, export ONNX" in refusal(local, path)


def test_every_way_to_call_a_network_is_refused(db):
    path = Path(saved(mlp(nn.ReLU()))).absolute()
    pq.write_table(pa.table({"features": [[1.0, 2.0, 3.0, 4.0]]}), "t.parquet")
    for sql in [
        f"SELECT predict('{path}', features) FROM 't.parquet'",
        f"SELECT predict_label('{path}', 1, 2, 3, 4)",
        f"SELECT prediction FROM predict_table('{path}', 't.parquet')",
        f"CREATE FUNCTION net() LANGUAGE model AS '{path}'",
        f"PREPARE p(DOUBLE) AS SELECT predict('{path}', $1, 2, 3, 4);\nEXECUTE p(1)",
        f"CREATE VIEW v AS SELECT predict('{path}', features) FROM 't.parquet';\nSELECT * FROM v",
    ]:
        with pytest.raises(Refused, match="#activation=relu&output=none"):
            db.rows(sql)


def test_assume_relu_declares_relu_and_no_last_function_and_nothing_else(db):
    db.rows("SET predict.assume_relu = true")
    path = Path(saved(model := mlp(nn.ReLU()))).absolute()
    assert_as_pytorch(db, path, model)
    path = Path(saved(model := mlp(nn.Tanh()), {"activation": "tanh"})).absolute()
    assert_as_pytorch(db, path, model)
    assert "the eps of its" in refusal(db, saved(with_norm(nn.BatchNorm1d(8))))


def test_output_none_turns_off_a_saved_last_function(local):
    model = mlp(nn.Tanh(), nn.Softmax(1))
    save_sequential(model, "net")
    assert_as_pytorch(local, "net#output=none", model[:-1])


def test_a_shared_layer_runs_each_time(local):
    layer = nn.Linear(1, 1)
    layer.load_state_dict({"weight": torch.tensor([[2.0]]), "bias": torch.tensor([1.0])})
    model = nn.Sequential(layer, layer)
    save_model(model, "net", {"activation": "none", "output": "none"})
    assert local.rows("SELECT predict_value('net', 3)") == [(model(torch.tensor([3.0])).item(),)]
    assert local.rows("SELECT parameters FROM model_info('net')") == [(2,)]


def test_a_shared_block_with_a_norm(local):
    block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU())
    model = nn.Sequential(block, block, block, nn.Linear(4, 2))
    assert_as_pytorch(local, saved(model, PLAIN | {"eps": "1e-5"}), model)


def test_a_second_name_is_not_a_second_step(local):
    model = nn.Module()
    model.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    model.head = model.body[-1]
    message = refusal(local, path := saved(model, PLAIN))
    assert "the use of 'head'" in message
    assert_as_pytorch(local, path + offered(message), model.body)


def test_a_square_tied_weight_might_be_transposed(local):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    message = refusal(local, path := saved(model, PLAIN))
    assert "read as not transposed" in message
    assert_as_pytorch(local, path + offered(message), model)


def test_a_counter_is_left_out(local):
    model = mlp(nn.ReLU())
    model.register_buffer("steps", torch.tensor(1200))
    path = saved(model, PLAIN | {"trained_by": "Ada", "format": "pt"})
    assert_as_pytorch(local, path, model)
    [(assumed,)] = local.rows(f"SELECT assumed FROM model_info('{path}')")
    assert "left out" in assumed and "'steps'" in assumed


@pytest.mark.parametrize("value", [torch.tensor(2), torch.tensor(2.0), torch.arange(4)])
def test_another_buffer_is_refused_by_name(local, value):
    model = mlp(nn.ReLU())
    model.register_buffer("scale", value)
    assert "'scale'" in refusal(local, saved(model, PLAIN))


def test_a_pickle_gets_the_advice_for_its_library(local):
    x, y = np.arange(40.0).reshape(10, 4), [0, 1] * 5
    boosted = xgboost.XGBClassifier(n_estimators=1, n_jobs=1).fit(x, y)
    light = lightgbm.LGBMClassifier(n_estimators=1, n_jobs=1, verbose=-1).fit(x, y)
    network = mlp(nn.ReLU())

    def dump(model, path):
        Path(path).write_bytes(pickle.dumps(model))

    def dump_compressed(model, path):
        joblib.dump(model, path, compress=3)

    def save_as_of_old(model, path):
        torch.save(model, path, _use_new_zipfile_serialization=False)

    for model, writers, advice in [
        (LogisticRegression().fit(x, y), [joblib.dump, dump, dump_compressed], "skops.io.dump"),
        (make_pipeline(boosted), [joblib.dump], "skops.io.dump"),
        (boosted, [joblib.dump, dump], "save the XGBoost model with model.save_model"),
        (boosted.get_booster(), [dump], "save the XGBoost model with model.save_model"),
        (light, [joblib.dump], "model.booster_.save_model"),
        (light.booster_, [joblib.dump], "with booster.save_model"),
        (network, [joblib.dump, torch.save], "save_sequential"),
        (network.state_dict(), [dump, torch.save, save_as_of_old], "save_sequential"),
    ]:
        for write in writers:
            write(model, path := next(FILES).replace("safetensors", "pkl"))
            message = refusal(local, path)
            assert advice in message and "save_file" not in message


def random_steps(choose):
    """A network's steps: each is a module, or the name of a function."""
    widths = [choose.choice([1, 3, 4, 17, 40]) for _ in range(choose.randint(2, 5))]
    usual = choose.choice(list(FUNCTIONS))

    def norm(width):
        eps = choose.choice([1e-5, 1e-5, 1e-3, 0.3])
        if width > 3 and choose.random() < 0.5:
            return nn.LayerNorm(width, eps)
        return nn.BatchNorm1d(width, eps, affine=choose.random() < 0.8)

    steps = [nn.BatchNorm1d(widths[0])] if choose.random() < 0.2 else []
    for index in range(1, len(widths)):
        steps.append(nn.Linear(widths[index - 1], widths[index], bias=choose.random() < 0.8))
        is_last = index == len(widths) - 1
        extras = [norm(widths[index])] if choose.random() < 0.3 else []
        extras += [nn.Dropout()] if choose.random() < 0.3 else []
        if not is_last:
            extras.append(usual if choose.random() < 0.7 else choose.choice(list(FUNCTIONS)))
        steps += choose.sample(extras, len(extras))
    lasts = ["sigmoid", "softplus", *(OVER_ROWS if widths[-1] > 1 else [])]
    output = choose.choice(["none", choose.choice(lasts)])
    return widths[0], steps, output


def random_network(choose):
    """Gives a network, its width, its short declaration, and its whole one."""
    width, steps, output = random_steps(choose)
    steps += [output] if output != "none" else []
    modules = [(FUNCTIONS | OVER_ROWS)[step] if isinstance(step, str) else step for step in steps]
    names = [str(index) for index in range(len(steps))]
    if choose.random() < 0.4:
        numbers = {kind: count(1) for kind in ["fc", "norm", "step"]}
        kinds = {nn.Linear: "fc", nn.LayerNorm: "norm", nn.BatchNorm1d: "norm"}
        stems = [kinds.get(type(module), "step") for module in modules]
        names = [f"{stem}{next(numbers[stem])}" for stem in stems]
    model = named(**dict(zip(names, modules, strict=True)))
    prefix = choose.choice(["", "", "net."])
    if prefix:
        model = named(net=model)

    body = list(zip(names, steps, strict=True))[: -1 if output != "none" else None]
    short = {"output": output}
    if functions := [step for _, step in body if isinstance(step, str)]:
        short["activation"] = ",".join(functions)
    if epsilons := [str(step.eps) for step in steps if hasattr(step, "eps")]:
        short["eps"] = ",".join(epsilons)
    entries = [
        step if isinstance(step, str) else prefix + name + mark(step)
        for name, step in body
        if not isinstance(step, nn.Dropout)
    ]
    whole = {key: value for key, value in short.items() if key != "activation"}
    return randomise(model), width, short, whole | {"layers": ",".join([*entries, "none"])}


def mark(layer):
    return ":layer_norm" if isinstance(layer, nn.LayerNorm) else ""


def declare(choose, tensors, declaration):
    """Saves a file, and gives its argument. Each key is in the metadata or is an option."""
    metadata, options = {"note": "mine"}, []
    for key, value in declaration.items():
        if choose.random() < 0.5:
            metadata[key] = value
        else:
            options.append(f"{key}={value}")
            # An option overrides the metadata.
            metadata |= {key: "0.7" if key == "eps" else "tanh"} if choose.random() < 0.3 else {}
    save_file(tensors, path := next(FILES), metadata)
    return f"{path}#{'&'.join(options)}"


def test_random_networks(local, seed):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(8):
        model, width, short, whole = random_network(choose)
        dtype = choose.choice([torch.float32, torch.float64, torch.float16, torch.bfloat16])
        tensors = {name: tensor.clone() for name, tensor in model.to(dtype).state_dict().items()}
        rows = torch.randn(choose.choice([1, 7, 300]), width) * choose.choice([0.01, 1, 10])
        rows[0] *= choose.choice([0, 1])

        save_sequential(model, path := next(FILES))
        assert_as_pytorch(local, path, model, rows)
        assert_as_pytorch(local, declare(choose, tensors, whole), model, rows)
        # A true but shorter declaration is enough, or is refused. It never gives other numbers.
        argument = declare(choose, tensors, short)
        try:
            assert_as_pytorch(local, argument, model, rows)
        except Refused as refused:
            assert "the file does not declare" in str(refused), argument
            pasted = argument.partition("#")[0] + offered(str(refused))
            assert local.rows(f"SELECT assumed FROM model_info('{pasted}')") == [(None,)]
