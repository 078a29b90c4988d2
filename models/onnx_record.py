"""The rows that the ONNX fixtures are trained and tried on, and the recording of answers."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

FOLDER = Path(__file__).parent / "onnx"
ROWS = 12

Feeds = dict[str, Any]
CASES: dict[str, dict[str, Any]] = {}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4)).astype(np.float32).round(1)
VALUE = X[:, 0] * 2 - X[:, 1] * X[:, 2] + 1
BINARY = (VALUE > 1).astype(np.int64)
CLASSES = np.array(["low", "mid", "top"])[np.digitize(VALUE, [0, 2])]
HOLES = np.where(RANDOM.random(X.shape) < 0.15, np.float32("nan"), X)


def answers(path: Path, feeds: Feeds, batch: int = 1) -> dict[str, Any]:
    """Each output's rows from ONNX Runtime, which scores `batch` rows at a time."""
    session = onnxruntime.InferenceSession(path)
    starts = range(0, len(next(iter(feeds.values()))), batch)
    runs = [session.run(None, {k: v[at : at + batch] for k, v in feeds.items()}) for at in starts]

    def rows(value: Any) -> Any:
        values = [list(row.values()) for row in value] if isinstance(value, list) else value
        return np.reshape(values, (batch, -1))

    outputs = enumerate(session.get_outputs())
    return {output.name: np.vstack([rows(run[i]) for run in runs]) for i, output in outputs}


def plain(values: Any) -> list[Any]:
    """Values for JSON: an f32 in its shortest digits, and NaN as `null`."""
    if values.dtype == np.float32:
        values = values.astype(str).astype(float)
    numbers = values.astype(int) if values.dtype == bool else values
    return [None if value != value else value for value in np.ravel(numbers).tolist()]


def record(name: str, feeds: Feeds, model: Any, batch: int = 1, classifier: Any = None) -> None:
    """Saves `model` with ONNX Runtime's answers, or those of the `classifier` that it came from."""
    path = FOLDER / f"{name}.onnx"
    onnx.save(model, path)
    if classifier is None:
        outputs = answers(path, feeds, batch)
    else:
        (x,), (label, probabilities) = feeds.values(), model.graph.output
        shares = classifier.predict_proba(x)
        outputs = {label.name: classifier.classes_[shares.argmax(1)], probabilities.name: shares}
    CASES[name] = {
        "inputs": {key: plain(values) for key, values in feeds.items()},
        "outputs": [[key, plain(values)] for key, values in outputs.items()],
    }
