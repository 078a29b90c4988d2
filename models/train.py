"""Trains the example models, and writes their tables and PyTorch's outputs for those tables."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch
from safetensors.torch import save_file
from sklearn import datasets
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn import functional

MODELS = Path(__file__).parent
DATA = MODELS / "data"
EXPECTED = MODELS / "expected"

IRIS_COLUMNS = ["sepal_length", "sepal_width", "petal_length", "petal_width"]


@dataclass(frozen=True)
class Split:
    """A data set's features and targets, with the rows to train on and the rows held out."""

    x: Tensor
    y: Tensor
    train: list[int]
    test: list[int]


def split(x: Any, y: Any, *, stratify: bool) -> Split:
    train, test = train_test_split(
        list(range(len(x))), test_size=0.25, random_state=0, stratify=y if stratify else None
    )
    return Split(torch.tensor(x, dtype=torch.float32), torch.tensor(y), train, test)


def fit(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    loss: Callable[[Tensor, Tensor], Tensor],
    *,
    steps: int,
    weight_decay: float,
) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=weight_decay)
    model.train()
    for _ in range(steps):
        optimizer.zero_grad()
        torch.autograd.backward(loss(model(x), y))
        optimizer.step()
    model.eval().requires_grad_(False)


def standardise(x: Tensor) -> Tensor:
    return (x - x.mean(0)) / x.std(0)


def fold_standardisation(first: nn.Linear, x: Tensor) -> None:
    """Makes a layer that was trained on `standardise(x)` take `x` itself."""
    first.weight.div_(x.std(0))
    first.bias.sub_(first.weight @ x.mean(0))


def ids(count: int) -> Any:
    return pa.array(range(count), pa.int64())


def vectors(rows: Tensor) -> Any:
    return pa.array(rows.tolist(), pa.list_(pa.float32()))


def write_table(
    name: str,
    x: Tensor,
    target: Any,
    scalars: dict[str, Any] | None = None,
    row_group_size: int | None = None,
) -> Any:
    table = pa.table(
        {"id": ids(len(x)), **(scalars or {}), "features": vectors(x), "target": target}
    )
    pq.write_table(table, DATA / f"{name}.parquet", row_group_size=row_group_size)
    return table


def write_model(name: str, model: nn.Module, outputs: Tensor, metadata: dict[str, str]) -> None:
    save_file(model.state_dict(), MODELS / f"{name}.safetensors", metadata)
    expected = pa.table({"id": ids(len(outputs)), "outputs": vectors(outputs)})
    pq.write_table(expected, EXPECTED / f"{name}.parquet")


def scorer() -> str:
    source = datasets.load_breast_cancer()
    # scikit-learn codes malignant as 0; here it is the positive class.
    malignant = 1 - source.target
    data = split(source.data, malignant, stratify=True)
    first = nn.Linear(30, 16)
    model = nn.Sequential(first, nn.ReLU(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 1))
    x, y = data.x[data.train], data.y[data.train].float().unsqueeze(1)
    loss = functional.binary_cross_entropy_with_logits
    fit(model, standardise(x), y, loss, steps=200, weight_decay=0.02)
    fold_standardisation(first, x)

    outputs = model(data.x).sigmoid()
    write_model("scorer", model, outputs, {"activation": "relu", "output": "sigmoid"})
    write_table("breast_cancer", data.x, malignant, row_group_size=150)
    return accuracy(data, (outputs[:, 0] > 0.5).long())


class IrisClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1 = nn.Linear(4, 12)
        self.fc2 = nn.Linear(12, 8)
        self.out = nn.Linear(8, 3)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.out(self.fc2(self.fc1(x).tanh()).tanh())
        return logits


def iris() -> str:
    source = datasets.load_iris()
    data = split(source.data, source.target, stratify=True)
    model = IrisClassifier()
    x, y = data.x[data.train], data.y[data.train]
    fit(model, standardise(x), y, functional.cross_entropy, steps=300, weight_decay=0.005)
    fold_standardisation(model.fc1, x)

    outputs = model(data.x).softmax(1)
    labels = ",".join(source.target_names)
    write_model(
        "iris", model, outputs, {"activation": "tanh", "output": "softmax", "labels": labels}
    )
    scalars = dict(zip(IRIS_COLUMNS, source.data.T, strict=True))
    table = write_table("iris", data.x, source.target, scalars)
    pyarrow.csv.write_csv(table.drop_columns("features"), DATA / "iris.csv")

    with duckdb.connect() as connection:
        relation = connection.read_parquet(str(DATA / "iris.parquet"))
        relation = relation.select("id, CASE WHEN id % 50 <> 7 THEN features END AS features")
        relation.order("id").write_parquet(str(DATA / "iris_duckdb.parquet"))
    return accuracy(data, outputs.argmax(1))


def diabetes() -> str:
    source = datasets.load_diabetes(scaled=False)
    data = split(source.data, source.target, stratify=False)
    first, last = nn.Linear(10, 16), nn.Linear(8, 1)
    model = nn.Sequential(first, nn.ReLU(), nn.Linear(16, 8), nn.ReLU(), last)
    x, y = data.x[data.train], data.y[data.train].float().unsqueeze(1)
    fit(model, standardise(x), standardise(y), functional.mse_loss, steps=300, weight_decay=0.08)
    fold_standardisation(first, x)
    last.weight.mul_(y.std())
    last.bias.mul_(y.std()).add_(y.mean())

    outputs = model(data.x)
    write_model("diabetes", model, outputs, {"activation": "relu", "output": "none"})
    scalars = dict(zip(source.feature_names, source.data.T, strict=True))
    write_table("diabetes", data.x, source.target, scalars)
    score = r2_score(data.y[data.test], outputs[data.test, 0])
    return f"R2 {score:.3f} on {len(data.test)} held-out rows"


def digits() -> str:
    source = datasets.load_digits()
    data = split(source.data, source.target, stratify=True)
    model = nn.Sequential(
        *(nn.Linear(64, 48), nn.BatchNorm1d(48), nn.GELU(), nn.Dropout(0.2)),
        *(nn.Linear(48, 24), nn.BatchNorm1d(24), nn.GELU(), nn.Dropout(0.2)),
        nn.Linear(24, 10),
    )
    x, y = data.x[data.train], data.y[data.train]
    fit(model, x, y, functional.cross_entropy, steps=300, weight_decay=0.001)

    sample = data.test[:300]
    metadata = {"activation": "gelu", "output": "none", "eps": "1e-5"}
    write_model("digits", model, model(data.x[sample]), metadata)
    write_table("digits", data.x[sample], source.target[sample])
    return accuracy(data, model(data.x).argmax(1))


def accuracy(data: Split, predicted: Tensor) -> str:
    score = accuracy_score(data.y[data.test], predicted[data.test])
    return f"accuracy {score:.3f} on {len(data.test)} held-out rows"


def main() -> None:
    DATA.mkdir(exist_ok=True)
    EXPECTED.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    for train in (scorer, iris, diabetes, digits):
        torch.manual_seed(0)
        print(f"{train.__name__}: {train()}")


if __name__ == "__main__":
    main()
