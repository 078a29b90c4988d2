"""Small convolutional networks from PyTorch, against ONNX Runtime and OpenVINO."""

from functools import partial

import torch
from torch import nn

from .runtimes import runtimes
from .scoring import best_way, scorer
from .setup import Setup
from .tabular import compare
from .workloads import as_table, random_rows


class Autoencoder(nn.Module):
    """Gives the error with which it rebuilds a signal of 288 values, as a score of anomaly."""

    def __init__(self) -> None:
        super().__init__()
        steps = [nn.Conv1d(1, 32, 7, 2, 3), nn.ReLU(), nn.Conv1d(32, 16, 7, 2, 3), nn.ReLU()]
        steps += [nn.ConvTranspose1d(16, 32, 7, 2, 3, 1), nn.ReLU()]
        self.layers = nn.Sequential(*steps, nn.ConvTranspose1d(32, 1, 7, 2, 3, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        error: torch.Tensor = self.layers(x[:, None])[:, 0] - x
        return error.abs().mean(1, keepdim=True)


def exported_and_compared(setup: Setup, work: str, network: nn.Module, width: int) -> bool:
    rows, file = random_rows(setup.rows or 8192, width), setup.folder / "images.onnx"
    options = {"dynamic_shapes": [{0: "rows"}], "external_data": False, "verbose": False}
    torch.onnx.export(network.eval(), (torch.randn(3, width),), file, input_names=["x"], **options)
    peers = dict(
        best_way(library, partial(scorer, runtime), rows, setup.threads, (4, 16, 64, 256))
        for library, runtime in runtimes(file.read_bytes(), "f32")
    )
    return compare(setup, work, file, as_table(rows), peers)


def classifier(setup: Setup) -> bool:
    torch.manual_seed(0)
    steps = [nn.Unflatten(1, (1, 28, 28)), nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    steps += [nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(*steps, nn.Flatten(), nn.Linear(1600, 1), nn.Sigmoid())
    return exported_and_compared(setup, "Two convolutions on 28x28 images", network, 784)


def autoencoder(setup: Setup) -> bool:
    torch.manual_seed(0)
    return exported_and_compared(setup, "Autoencoder of 288 values", Autoencoder(), 288)
