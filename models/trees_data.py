"""The tables that the small tree models are trained on, and the record of their answers."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

MODELS = Path(__file__).parent
ROWS = 400
PROBES = 24
# Values around zero, and those that a column of category codes should not have.
ODD_VALUES = [0.0, -0.0, 1e-36, -1e-35, float(np.float32(-1e-35)), -0.5, -1.0, 2.5, 70.0, 3e9]


def minor_version(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


class Folder:
    """The models of one version of a library, and its answers."""

    def __init__(self, parent: Path, library: str, version: str) -> None:
        self.path = parent / f"{library}-{'.'.join(version.split('.')[:2])}"
        shutil.rmtree(self.path, ignore_errors=True)
        (self.path / "refused").mkdir(parents=True)
        self.cases: list[dict[str, Any]] = []

    def record(
        self, files: list[str], rows: Any, outputs: Any, options: str = "", **more: Any
    ) -> None:
        frame = pd.DataFrame(rows)
        columns = [column(frame[name]) for name in frame]
        case = {"files": files, "options": options, "columns": columns, **more}
        self.cases.append({**case, "outputs": " ".join(map(str, np.ravel(outputs)))})

    def close(self) -> None:
        lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in self.cases)
        (self.path / "cases.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")


def column(values: Iterable[Any]) -> str | list[str | None]:
    """Text as a list, and numbers as one string, which keeps NaN and every digit."""
    items = list(values)
    if any(isinstance(item, str) for item in items):
        return [item if isinstance(item, str) else None for item in items]
    return " ".join(repr(float(item)) for item in items)


def table(seed: int) -> tuple[Any, Any]:
    """Two features with gaps, one with many zeros, and one of codes; and a noisy target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 4)).round(3)
    x[rng.random(ROWS) < 0.3, 2] = 0
    x[:, 3] = rng.choice([0, 1, 2, 3, 4, 5, 33, 40], ROWS)
    y = x[:, 0] - x[:, 1] * x[:, 2] + (x[:, 2] == 0) + x[:, 3] % 3 + rng.normal(size=ROWS) / 4
    x[:, :2][rng.random((ROWS, 2)) < 0.1] = np.nan
    return x, y - 1


def targets(y: Any) -> dict[str, Any]:
    return {
        "real": y,
        "positive": np.exp(y / 3),
        "unit": 1 / (1 + np.exp(-y)),
        "binary": (y > 0.8).astype(int),
        "classes": np.digitize(y, [-0.5, 1.2]),
        "pair": np.c_[y, 3 - y * y],
        "flags": np.c_[y > 0, np.abs(y) > 1].astype(int),
    }


def probes(x: Any, splits: list[tuple[int, float]], dtype: Any) -> Any:
    """Training rows, rows with an odd value or a gap, and rows on and beside thresholds."""
    rng = np.random.default_rng(len(splits))
    changes = [(feature, np.nan) for feature in range(x.shape[1])]
    changes += [(feature, value) for value in ODD_VALUES for feature in (2, 3)]
    for feature, threshold in splits[:5]:
        on = dtype(threshold)
        beside = [np.nextafter(on, dtype(-np.inf)), np.nextafter(on, dtype(np.inf))]
        changes += [(feature, float(value)) for value in [on, *beside]]
    rows = x[rng.choice(len(x), PROBES + len(changes))]
    for row, (feature, value) in zip(rows, changes, strict=False):
        row[feature] = value
    return rows


def frame(seed: int, towns: list[str]) -> tuple[Any, Any]:
    """A table as pandas users have it. No list of categories is in sorted order."""
    rng = np.random.default_rng(seed)
    town, shop = rng.integers(len(towns), size=ROWS), rng.integers(4, size=ROWS)
    y = np.sin(town * 2) * 2 + shop % 2 + rng.normal(size=ROWS) / 4
    town[rng.random(ROWS) < 0.1] = -1
    columns = {
        "Age in years": (y + rng.normal(size=ROWS) * 2).round(2),
        "town": pd.Categorical.from_codes(town, towns),
        "shop": pd.Categorical.from_codes(shop, [30, -7, 16777217, 16777216]),
    }
    return pd.DataFrame(columns), y


TOWNS = ["Paris", "Bern", "", 'a "b"', "Oslo", "Rome"]
ACCENTED_TOWNS = ["Paris", "Köln", "東京", "Bern", "Oslo", "Amsterdam"]
