"""PyTorch networks, as both of its exporters write them."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx.external_data_helper import set_external_data
from onnx_record import FOLDER, RANDOM, ROWS, Feeds, X, record
from torch import Tensor, nn

# The rows that each style fixes the batch at.
STYLES = {"dynamo": None, "dynamo_fixed": 1, "script": None, "script_fixed": 1, "script_four": 4}
# Those of benches/peers/workloads.py.
BENCHMARKS = {
    "small": ((32, 64, 32, 1), nn.ReLU),
    "medium": ((128, 256, 128, 1), nn.ReLU),
    "gelu": ((128, 256, 128, 1), nn.GELU),
    "large": ((768, 1024, 1024, 1), nn.ReLU),
}


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.inner, self.norm = nn.Linear(4, 6), nn.Linear(6, 6), nn.LayerNorm(6)
        self.last = nn.Linear(6, 2, bias=False)

    def forward(self, x: Tensor) -> Any:
        hidden = nn.functional.silu(self.first(x.view(x.size(0), -1)))
        return self.last(self.norm(hidden + nn.functional.gelu(self.inner(hidden))))


class Embeddings(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList([nn.Embedding(5, 3), nn.Embedding(5, 2)])
        self.top = nn.Sequential(nn.Linear(9, 6), nn.ReLU(), nn.Linear(6, 1), nn.Sigmoid())

    def forward(self, x: Tensor, codes: Tensor) -> Any:
        parts = [table(codes[:, i]) for i, table in enumerate(self.tables)]
        return self.top(torch.cat([x, *parts], dim=1)).squeeze(-1)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(4, 4))
        self.layer = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)

    def forward(self, x: Tensor) -> Any:
        return self.layer(x.unsqueeze(-1) * self.tokens).mean(dim=1)


class Heads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body, self.slope = nn.Linear(4, 6), nn.PReLU()

    def forward(self, x: Tensor) -> Any:
        a, b = self.slope(self.body(x)).chunk(2, dim=1)
        gated = torch.where(a > 0, a.clamp(max=0.5), b.abs().log1p()) + nn.functional.selu(b)
        return nn.functional.normalize(gated), (a * b).sum(dim=1, keepdim=True) ** 2


class Columns(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.groups = nn.GroupNorm(2, 4)

    def forward(self, x: Tensor, codes: Tensor) -> Any:
        flags = nn.functional.one_hot(codes[:, 0], 5).float()
        picked = [x[:, [3, 1]], x.gather(1, codes % 4), x.std(1, keepdim=True)]
        return torch.cat([self.groups(x.nan_to_num()), flags, *picked], dim=1)


def export(model: nn.Module, feeds: Feeds, path: Path, style: str) -> Any:
    example = tuple(torch.as_tensor(values[: STYLES[style] or 3]) for values in feeds.values())
    options: dict[str, Any] = {"dynamo": style.startswith("dynamo"), "verbose": False}
    if style == "dynamo":
        options["dynamic_shapes"] = [{0: torch.export.Dim.DYNAMIC} for _ in feeds]
    if style == "script":
        options["dynamic_axes"] = {key: {0: "batch"} for key in feeds}
    torch.onnx.export(model.eval(), example, path, input_names=list(feeds), **options)
    exported = onnx.load(path, load_external_data=False)
    # The exporter's notes hold stack traces, with the paths of this installation.
    for node in exported.graph.node:
        del node.metadata_props[:]
    return exported


def pytorch() -> None:
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(8)
    norm(torch.randn(50, 8) * 2 + 1)
    layers = [nn.Flatten(), nn.Linear(4, 8), norm, nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)]
    functions = [nn.LeakyReLU(0.2), nn.ELU(), nn.GELU("tanh"), nn.Softplus(), nn.Tanh()]
    stack = [step for function in functions for step in (nn.Linear(4, 4), function)]
    x = {"x": X[:ROWS]}
    with_codes = {**x, "codes": RANDOM.integers(0, 5, (ROWS, 2))}
    models: dict[str, tuple[nn.Module, Feeds]] = {
        "mlp": (nn.Sequential(*layers, nn.Softmax(dim=1)), x),
        "functions": (nn.Sequential(*stack, nn.LogSoftmax(dim=1)), x),
        "residual": (Residual(), x),
        "embeddings": (Embeddings(), with_codes),
        "attention": (Attention(), x),
        "heads": (Heads(), x),
        "picks": (Columns(), with_codes),
    }
    for name, (model, feeds) in models.items():
        for style, rows in STYLES.items():
            path = FOLDER / f"{name}_{style}.onnx"
            if rows == 4 and name in ("attention", "picks"):
                continue
            record(path.stem, feeds, export(model, feeds, path, style), batch=rows or 1)
    wide = nn.Sequential(nn.Linear(4, 100), nn.ReLU(), nn.Linear(100, 1))
    record("external", x, export(wide, x, FOLDER / "external.onnx", "dynamo_fixed"))


def benchmarks() -> None:
    """Keeps only the graphs. The tests write `weights`, with each weight and bias in turn."""
    (folder := FOLDER / "benchmarks").mkdir()
    for name, (widths, between) in BENCHMARKS.items():
        layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), between())]
        model = nn.Sequential(*layers[:-1])
        for style in ("dynamo", "script"):
            path = folder / f"{name}_{style}.onnx"
            exported, offset = export(model, {"x": torch.zeros(3, widths[0])}, path, style), 0
            tensors = {tensor.name: tensor for tensor in exported.graph.initializer}
            for key, weights in model.state_dict().items():
                tensors[key].raw_data = b""
                set_external_data(tensors[key], "weights", offset, weights.nbytes)
                tensors[key].ClearField("raw_data")
                offset += weights.nbytes
            path.write_bytes(exported.SerializeToString())
            path.with_suffix(".onnx.data").unlink(missing_ok=True)
