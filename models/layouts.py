"""Writes one tiny network for each way of laying out a state dict, with PyTorch's outputs.

Every weight and running statistic is random, so a wrong order of layers, or an activation on the
wrong side of a normalisation, changes the result.
"""

import copy
import json
import math
import zlib
from collections import OrderedDict
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import BatchNorm1d, Dropout, LayerNorm, Linear, ReLU, Sequential

LAYOUTS = Path(__file__).parent / "layouts"
REFUSED = LAYOUTS / "refused"
ROWS = 6


class Exp(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.exp()


ACTIVATIONS: dict[str, nn.Module] = {
    "relu": ReLU(),
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU(approximate="tanh"),
    "silu": nn.SiLU(),
    "tanh": nn.Tanh(),
    "sigmoid": nn.Sigmoid(),
    "leaky_relu": nn.LeakyReLU(),
    "leaky_relu(0.2)": nn.LeakyReLU(0.2),
    "elu": nn.ELU(),
    "elu(0.5)": nn.ELU(0.5),
    "softplus": nn.Softplus(),
    "none": nn.Identity(),
}

OUTPUTS: dict[str, nn.Module] = {
    "none": nn.Identity(),
    "sigmoid": nn.Sigmoid(),
    "softmax": nn.Softmax(1),
    "log_softmax": nn.LogSoftmax(1),
    "tanh": nn.Tanh(),
    "relu": ReLU(),
    "exp": Exp(),
    "softplus": nn.Softplus(),
}


class Named(nn.Module):
    """Layers held as attributes, run in `order`: their names, and activations, joined by commas."""

    def __init__(self, order: str, **layers: nn.Module) -> None:
        super().__init__()
        self.order = order.split(",")
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        for name in self.order:
            x = (ACTIVATIONS[name] if name in ACTIVATIONS else self.get_submodule(name))(x)
        return x


class Stack(nn.ModuleList):
    """Linear layers numbered without gaps, with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__(Linear(a, b) for a, b in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self):
            x = layer(x.relu() if index else x)
        return x


def mlp(*widths: int, bias: bool = True) -> Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (Linear(a, b, bias=bias), ReLU())]
    return Sequential(*layers[:-1])


def prefixed(prefix: str, model: nn.Module) -> nn.Module:
    for name in reversed(prefix.split(".")):
        model = Sequential(OrderedDict({name: model}))
    return model


def variant(model: nn.Module, activations: str, output: str = "none") -> Sequential:
    """The linear layers of `model`, with other functions between and after them."""
    *hidden, last = (layer for layer in model.modules() if isinstance(layer, Linear))
    names = activations.split(",") if "," in activations else [activations] * len(hidden)
    layers: list[nn.Module] = []
    for layer, name in zip(hidden, names, strict=True):
        layers += [layer, ACTIVATIONS[name]]
    return Sequential(*layers, last, OUTPUTS[output])


def randomise(name: str, model: nn.Module) -> nn.Module:
    # Seeding by name keeps the other files unchanged when a case is added.
    torch.manual_seed(zlib.crc32(name.encode()))
    for layer in model.modules():
        if isinstance(layer, Linear):
            layer.weight.normal_(std=math.sqrt(2 / layer.in_features))
        elif isinstance(layer, BatchNorm1d | LayerNorm) and layer.weight is not None:
            layer.weight.uniform_(0.5, 1.5)
        if isinstance(layer, Linear | BatchNorm1d | LayerNorm) and layer.bias is not None:
            layer.bias.normal_(std=0.5)
        if isinstance(layer, BatchNorm1d):
            layer.get_buffer("running_mean").normal_(std=0.5)
            layer.get_buffer("running_var").uniform_(0.3, 2.0)
            layer.get_buffer("num_batches_tracked").fill_(100)
    return model.eval()


def json_rows(rows: Tensor) -> list[list[float | str]]:
    def number(value: float) -> float | str:
        if math.isfinite(value):
            # Nine significant digits identify an f32.
            return float(f"{value:.9g}")
        return "NaN" if math.isnan(value) else str(value)

    return [[number(value) for value in row] for row in rows.tolist()]


class Cases:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def save(self, name: str, model: nn.Module, metadata: dict[str, str] | None = None) -> None:
        save_file(model.state_dict(), LAYOUTS / f"{name}.safetensors", metadata)

    def expect(self, name: str, options: str, model: nn.Module, inputs: Tensor) -> None:
        """Records that the file `name`, read with `options`, must compute what `model` does."""
        rows = json_rows(model(inputs))
        if all(row == rows[0] for row in rows):
            raise ValueError(f"{name}#{options} gives the same output for every row")
        case = {
            "file": f"{name}.safetensors",
            "options": options,
            "inputs": json_rows(inputs),
            "outputs": rows,
        }
        self.lines.append(json.dumps(case))

    def add(
        self,
        name: str,
        width: int,
        model: nn.Module,
        options: str = "",
        metadata: dict[str, str] | None = None,
    ) -> None:
        self.save(name, randomise(name, model), metadata)
        self.expect(name, options, model, torch.randn(ROWS, width))

    def write(self) -> None:
        (LAYOUTS / "cases.json").write_text("[\n" + ",\n".join(self.lines) + "\n]\n")


def naming(cases: Cases) -> None:
    cases.add("bare_linear", 5, Linear(5, 3))
    cases.add("module_list", 5, Stack(5, 7, 7, 3))
    cases.add("sequential", 6, mlp(6, 9, 5, 3))
    cases.add(
        "dropout",
        6,
        Sequential(
            *(Linear(6, 11), ReLU(), Dropout(0.5)),
            *(Linear(11, 11), ReLU(), Dropout(0.5)),
            Linear(11, 3),
        ),
    )
    cases.add("deep_square", 9, mlp(*[9] * 13))
    cases.add("no_bias", 7, mlp(7, 13, 5, 3, bias=False))
    cases.add("prefix_net", 5, prefixed("net", mlp(5, 8, 8, 3)))
    cases.add("prefix_module", 5, prefixed("module", mlp(5, 8, 8, 3)))
    cases.add("prefix_compiled", 5, prefixed("_orig_mod.model", mlp(5, 8, 8, 3)))
    cases.add(
        "fc_out",
        5,
        Named("fc1,relu,fc2,relu,out", fc1=Linear(5, 9), fc2=Linear(9, 9), out=Linear(9, 3)),
    )
    cases.add(
        "shapes_only",
        5,
        Named(
            "widen,relu,mix,relu,emit", widen=Linear(5, 17), mix=Linear(17, 7), emit=Linear(7, 3)
        ),
    )
    cases.add(
        "input_hidden_output",
        4,
        Named(
            "input_layer,relu,hidden,relu,output_layer",
            input_layer=Linear(4, 10),
            hidden=Stack(10, 10, 10),
            output_layer=Linear(10, 3),
        ),
    )
    cases.add(
        "features_classifier",
        6,
        Named(
            "features,classifier",
            features=mlp(6, 12, 7).append(ReLU()),
            classifier=Sequential(Linear(7, 3)),
        ),
    )
    cases.add(
        "autoencoder",
        12,
        Named("encoder,decoder", encoder=mlp(12, 8, 5).append(ReLU()), decoder=mlp(5, 8, 12)),
    )

    def squares() -> Named:
        layers = {name: Linear(6, 6) for name in ("alpha", "beta", "gamma")}
        return Named("beta,relu,gamma,relu,alpha", **layers)

    cases.add("ambiguous", 6, squares(), options="layers=beta,gamma,alpha")
    cases.add("metadata_layers", 6, squares(), metadata={"layers": "beta,gamma,alpha"})


def normalisation(cases: Cases) -> None:
    for name, norm in (("batch_norm", BatchNorm1d), ("layer_norm", LayerNorm)):
        cases.add(
            f"{name}_before_relu",
            5,
            Sequential(
                *(Linear(5, 11), norm(11), ReLU()), *(Linear(11, 7), norm(7), ReLU()), Linear(7, 3)
            ),
        )
        cases.add(
            f"{name}_after_relu",
            5,
            Sequential(
                *(Linear(5, 11), ReLU(), norm(11)), *(Linear(11, 7), ReLU(), norm(7)), Linear(7, 3)
            ),
        )
        cases.add(
            f"{name}_after_relu_dropout",
            5,
            Sequential(
                *(Linear(5, 11), ReLU(), norm(11), Dropout(0.3)),
                *(Linear(11, 7), ReLU(), norm(7), Dropout(0.3)),
                Linear(7, 3),
            ),
        )
    cases.add(
        "batch_norm_no_affine",
        5,
        Sequential(Linear(5, 9), BatchNorm1d(9, affine=False), ReLU(), Linear(9, 3)),
    )
    cases.add("trailing_layer_norm", 5, mlp(5, 9, 7).append(LayerNorm(7)))
    cases.add(
        "metadata_eps",
        5,
        Sequential(
            *(Linear(5, 9), BatchNorm1d(9, eps=0.001), ReLU()),
            *(Linear(9, 7), LayerNorm(7, eps=0.001), ReLU()),
            Linear(7, 3),
        ),
        metadata={"eps": "0.001"},
    )

    blocks = [Sequential(Linear(width, 10), BatchNorm1d(10), ReLU()) for width in (6, 10, 10)]
    cases.add(
        "nested_blocks", 6, Named("blocks,head", blocks=Sequential(*blocks), head=Linear(10, 3))
    )

    def named_norms(order: str) -> Named:
        return Named(
            order,
            fc1=Linear(5, 8),
            bn1=BatchNorm1d(8),
            fc2=Linear(8, 8),
            bn2=BatchNorm1d(8),
            out=Linear(8, 3),
        )

    cases.add("named_norms", 5, named_norms("fc1,bn1,relu,fc2,bn2,relu,out"))
    after = "fc1,relu,bn1,fc2,relu,bn2,out"
    cases.add("named_norms_after_relu", 5, named_norms(after), options=f"layers={after}")

    name = "leading_batch_norm"
    model = randomise(name, Sequential(BatchNorm1d(6), *mlp(6, 9, 3)))
    model.get_buffer("0.running_mean").add_(1000)
    model.get_buffer("0.running_var").uniform_(24, 26)
    cases.save(name, model)
    cases.expect(name, "", model, 1000 + 5 * torch.randn(ROWS, 6))

    cases.add(
        "wide",
        37,
        Sequential(
            *(Linear(37, 100), LayerNorm(100), ReLU()),
            *(Linear(100, 70), LayerNorm(70), ReLU()),
            *(Linear(70, 19), nn.Softmax(1)),
        ),
        options="output=softmax",
    )


def weight_types(cases: Cases) -> None:
    with_norm = Sequential(Linear(7, 9), BatchNorm1d(9), ReLU(), Linear(9, 3))
    for name, dtype, model in (
        ("f16", torch.float16, mlp(7, 9, 3)),
        ("bf16", torch.bfloat16, mlp(7, 9, 3)),
        ("f64", torch.float64, mlp(7, 9, 3)),
        ("f16_batch_norm", torch.float16, with_norm),
    ):
        stored = randomise(name, model).to(dtype)
        cases.save(name, stored)
        cases.expect(name, "", copy.deepcopy(stored).float(), torch.randn(ROWS, 7))


def functions(cases: Cases) -> None:
    name = "functions"
    model = randomise(name, mlp(5, 13, 7, 4))
    cases.save(name, model)
    inputs = torch.randn(ROWS, 5)
    for activation in [*ACTIVATIONS, "tanh,relu"]:
        cases.expect(name, f"activation={activation}", variant(model, activation), inputs)
    for output in OUTPUTS:
        cases.expect(name, f"output={output}", variant(model, "relu", output), inputs)
    for output in ("sigmoid", "softmax"):
        cases.expect(name, f"output={output}", variant(model, "relu", output), inputs * 1e4)

    special = inputs.clone()
    special[0, 1], special[2, 0], special[4, 3] = math.nan, math.inf, -math.inf
    for activation, output in (("relu", "none"), ("tanh", "none"), ("relu", "softmax")):
        options = f"activation={activation}&output={output}"
        cases.expect(name, options, variant(model, activation, output), special)

    # In a deeper network infinities of both signs meet and become NaN; here they reach the output.
    name = "non_finite"
    model = randomise(name, Linear(5, 4))
    cases.save(name, model)
    for output in ("none", "relu", "tanh", "sigmoid", "softmax"):
        cases.expect(name, f"output={output}", variant(model, "none", output), special)

    name = "metadata"
    model = randomise(name, mlp(5, 13, 7, 4))
    cases.save(name, model, {"activation": "GELU", "output": "softmax"})
    cases.expect(name, "", variant(model, "gelu", "softmax"), inputs)
    cases.expect(name, "activation=tanh", variant(model, "tanh", "softmax"), inputs)
    cases.expect(name, "output=none", variant(model, "gelu"), inputs)


def refused() -> None:
    torch.manual_seed(0)
    scaled = mlp(5, 8, 3)
    scaled.register_buffer("scale", torch.rand(5))
    models: dict[str, nn.Module] = {
        # Read as a linear layer, the embedding's 20 x 8 table would compose with `fc`.
        "embedding": nn.ModuleDict({"embedding": nn.Embedding(20, 8), "fc": Linear(20, 3)}),
        "embedding_lookup": nn.ModuleDict({"embedding": nn.Embedding(20, 8), "fc": Linear(8, 3)}),
        "conv": Sequential(nn.Conv2d(1, 2, 3), ReLU(), nn.Flatten(), Linear(8, 3)),
        "prelu": Sequential(Linear(5, 8), nn.PReLU(), Linear(8, 3)),
        "extra_buffer": scaled,
        "two_heads": nn.ModuleDict(
            {"trunk": Linear(5, 8), "price": Linear(8, 1), "category": Linear(8, 3)}
        ),
    }
    for name, model in models.items():
        save_file(model.state_dict(), REFUSED / f"{name}.safetensors")
    torch.save(mlp(5, 8, 3).state_dict(), REFUSED / "pickled.pt")


def main() -> None:
    REFUSED.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    cases = Cases()
    for group in (naming, normalisation, weight_types, functions):
        group(cases)
    cases.write()
    refused()
    print(f"{len(cases.lines)} cases")


if __name__ == "__main__":
    main()
