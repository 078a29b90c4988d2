"""Random tables for training and for scoring."""

import numpy as np
import pandas as pd

NUMBERS = ["age", "Income", "tenure", "zeros"]
PLANS = ["basic", "plus", "pro", "team", "trial", "free", "legacy"]


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def features(random, rows, *, categories, missing):
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows).astype(np.float64),
            "Income": random.lognormal(10, 1, rows),
            "tenure": random.standard_normal(rows).round(3),
            "zeros": random.integers(-1, 3, rows) * random.random(rows),
        }
    )
    if categories:
        frame["plan"] = pd.Categorical(random.choice(PLANS, rows), categories=PLANS)
    return frame.mask(random.random(frame.shape) < missing)


def target(random, frame, kind):
    known = frame[NUMBERS].fillna(0)
    signal = known["tenure"] + known["age"] / 30 + np.log1p(known["Income"]) / 4 + known["zeros"]
    if "plan" in frame:
        signal += frame["plan"].cat.codes % 3
    signal = signal.to_numpy() + random.standard_normal(len(frame)) / 2
    ranks = signal.argsort().argsort() / len(signal)
    return {
        "real": signal,
        "positive": np.exp(signal / 4),
        "count": (ranks * 6).astype(int),
        "binary": (ranks > 0.6).astype(int),
        "classes": (ranks * 3).astype(int),
    }[kind]


def on_thresholds(random, frame, thresholds):
    """Moves half of the values onto a split's threshold, or to the nearest f32 or f64 beside it."""
    frame = frame.copy()
    for name in NUMBERS:
        own = np.array([value for feature, value in thresholds if feature == name], np.float64)
        own = own[np.abs(own) < 1e30]
        if len(own):
            beside = [
                np.nextafter(own.astype(kind), kind(way))
                for kind in (np.float32, np.float64)
                for way in (-np.inf, np.inf)
            ]
            values = random.choice(np.concatenate([own, own, *beside]), len(frame))
            frame[name] = frame[name].mask(random.random(len(frame)) < 0.5, values)
    return frame
