"""Networks saved with `save_sequential`, against PyTorch."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import save_file
from torch import nn

from datafusion_predict import save_sequential

NAMES = ["height, cm", "Weight", "x", "a.b"]
ROWS = np.random.default_rng(0).standard_normal((200, 4), dtype=np.float32)


def twice():
    layer, function = nn.Linear(4, 4), nn.SiLU()
    return [layer, function, layer, function, nn.Linear(4, 2), nn.LogSoftmax(dim=1)]


@pytest.mark.filterwarnings("error::datafusion_predict.PredictWarning")
@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Linear(4, 8), nn.Linear(8, 1)],
        lambda: [nn.Linear(4, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 1), nn.Sigmoid()],
        lambda: [nn.BatchNorm1d(4, eps=0.1), nn.Linear(4, 8), nn.LeakyReLU(0.3), nn.Linear(8, 3)],
        lambda: [nn.Linear(4, 8, bias=False), nn.ReLU(), nn.BatchNorm1d(8, affine=False)],
        lambda: [nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU("tanh")), nn.ELU(0.5)],
        lambda: [nn.Linear(4, 8), nn.LayerNorm(8, elementwise_affine=False), nn.Softplus()],
        lambda: [nn.GELU(), nn.Linear(4, 3), nn.LayerNorm(3, bias=False), nn.Softmax(dim=-1)],
        lambda: [nn.BatchNorm1d(4, eps=0.5), nn.Linear(4, 3), nn.LayerNorm(3, eps=0.01)],
        twice,
    ],
)
def test_the_numbers_are_pytorchs(ctx, engine, layers):
    torch.manual_seed(0)
    model = nn.Sequential(*layers())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        (model(torch.from_numpy(ROWS) * 2 + 1) - 1).square().mean().backward()
        optimizer.step()
    save_sequential(model, "net.safetensors", feature_names=NAMES)
    assert model.training

    table = pa.table(dict(reversed(list(zip(NAMES, ROWS.T, strict=True)))))
    found = engine.predict_table("net.safetensors", ctx.from_arrow(table)).to_pandas().prediction
    expected = model.eval()(torch.from_numpy(ROWS)).detach().numpy()
    assert_allclose(np.stack(found), expected, rtol=1e-4, atol=1e-5)


def test_names_and_labels(ctx, engine):
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    model[0].weight.data = torch.eye(2)
    save_sequential(model, "net", feature_names=["a", "b"], labels=np.array(["first", "second"]))
    ctx.from_pydict({"b": [5.0], "a": [1.0]}, "t")
    sql = "SELECT predict_label('net', {b: b, a: a}) x, predict_label('net', [5, 1]) y FROM t"
    assert ctx.sql(sql).to_pylist() == [{"x": "second", "y": "first"}]
    with pytest.raises(Exception, match="takes its features in the order a, b"):
        ctx.sql("SELECT predict('net', b, a) FROM t").collect()


def test_labels_from_a_tensor_are_its_numbers(ctx, engine):
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    model[0].weight.data = torch.eye(2)
    save_sequential(model, "net", labels=torch.tensor([3, 5]))
    assert ctx.sql("SELECT predict_label('net', 1, 2) x").to_pylist() == [{"x": 5}]


class Doubling(nn.Linear):
    def forward(self, rows):
        return 2 * super().forward(rows)


@pytest.mark.parametrize(
    ("layers", "options", "cause"),
    [
        ([nn.Linear(2, 2), nn.Sequential(nn.PReLU())], {}, r"model\[1\]\[0\] is PReLU"),
        ([Doubling(2, 2)], {}, r"model\[0\] is Doubling"),
        ([nn.Linear(2, 2), nn.Softmax(dim=0)], {}, "Softmax"),
        ([nn.BatchNorm1d(2, track_running_stats=False)], {}, "BatchNorm1d"),
        ([nn.Linear(2, 2)], {"feature_names": ["a"]}, "has 1 names, but the model takes 2"),
        ([nn.Linear(2, 2)], {"feature_names": ["a", "a"]}, "'a' twice"),
        ([nn.Linear(2, 3)], {"labels": ["a", "b"]}, "names 2 classes"),
        ([nn.Linear(2, 2)], {"labels": "no"}, "labels must be a list"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(layers, options, cause):
    Path("net").write_text("old")
    with pytest.raises(ValueError, match=cause):
        save_sequential(nn.Sequential(*layers), "net", **options)
    assert [file.read_text() for file in Path().iterdir()] == ["old"]


def test_an_undeclared_network_is_refused_at_planning(ctx, engine):
    model = nn.Sequential(nn.Linear(1, 2), nn.ReLU(), nn.Linear(2, 1))
    save_file(model.state_dict(), "bare")
    reading = "#activation=relu&output=none"
    with pytest.raises(Exception, match=reading):
        ctx.sql("SELECT predict('bare', value) FROM range(0)")
    with pytest.raises(Exception, match=reading):
        engine.predict_table("bare", ctx.from_pydict({"features": [[1.0]]}))
    expected = [{"x": pytest.approx(model(torch.ones(1)).item(), abs=1e-6)}]
    assert ctx.sql(f"SELECT predict_value('bare{reading}', 1) x").to_pylist() == expected
    engine.set("assume_relu", True)
    assert ctx.sql("SELECT predict_value('bare', 1) x").to_pylist() == expected
