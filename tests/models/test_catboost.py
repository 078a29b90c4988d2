"""Models that CatBoost has trained, beside its own answers."""

import os
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pytest

from ..interfaces import Refused, plain_rows
from .boosters import check, check_margins, select

QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
NUMBERS = ["age", "Income", "tenure"]
# CatBoost's hash has a case for each of several ranges of lengths.
TOWNS = ["", "ü", "town" * 50, *("x" * n for n in [3, 8, 16, 32, 64, 65])]
MODELS_FOR_A_SEED = 10


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def table(random, rows, categorical, missing=0.0, unseen=0):
    columns = {
        "age": random.integers(18, 80, rows).astype(np.float64),
        "town": random.choice([*TOWNS, *["new"] * unseen], rows),
        "Income": random.lognormal(10, 1, rows),
        "shop": random.integers(-20, 20 + 5 * unseen, rows) * 10**12,
        "plan": random.choice(["free", "pro", "team", *["trial"] * unseen], rows),
        "tenure": random.standard_normal(rows).round(1).astype(np.float32),
        "member": random.random(rows) < 0.4,
    }
    frame = pd.DataFrame(columns)
    frame[NUMBERS] = frame[NUMBERS].mask(random.random((rows, len(NUMBERS))) < missing)
    return frame[[name for name in frame if name in NUMBERS + categorical]]


def ranks(random, frame):
    """Of a target in which the categories matter together."""
    signal = frame["tenure"].fillna(2) + frame["age"].fillna(0) / 30
    codes = [frame[name].factorize()[0] for name in frame.columns.difference(NUMBERS)]
    signal += sum(codes) % 3 + sum(code % 2 for code in codes) * (frame["age"] > 40)
    signal = signal.to_numpy() + random.standard_normal(len(frame)) / 2
    return signal.argsort().argsort() / len(signal)


def loss_and_target(random, share):
    thirds = (share * 3).astype(int)
    return pick(
        random,
        *[(name, share) for name in ["RMSE", "MAE", "Huber:delta=1", "RMSEWithUncertainty"]],
        ("MultiQuantile:alpha=0.2,0.8", share),
        ("Poisson", thirds),
        ("Tweedie:variance_power=1.5", share),
        ("MultiRMSE", np.c_[share, thirds]),
        ("Logloss", share > 0.6),
        ("Logloss", np.where(share > 0.6, "leaves", "stays")),
        ("Logloss", np.where(share > 0.6, 7, -1)),
        ("CrossEntropy", share),
        ("MultiClass", np.array(["mid", "low", "high"])[thirds]),
        ("MultiClass", thirds * 5),
        ("MultiClassOneVsAll", thirds),
        ("MultiLogloss", np.c_[share > 0.5, thirds == 1].astype(int)),
    )


@pytest.mark.parametrize("model_number", range(MODELS_FOR_A_SEED))
def test_random_models(local, seed, model_number):
    random = np.random.default_rng([seed, model_number])
    categorical = [name for name in ["town", "shop", "plan", "member"] if random.random() < 0.7]
    x = table(random, 600, categorical, missing=pick(random, 0, 0.1))
    rows = table(random, pick(random, 3, 100, 700), categorical, missing=0.1, unseen=1)
    loss, y = loss_and_target(random, ranks(random, x))
    options = {
        "loss_function": loss,
        "iterations": pick(random, 1, 20, 40),
        "learning_rate": 0.2,
        "depth": pick(random, 1, 4, 6, 10),
        "grow_policy": pick(random, "SymmetricTree", "SymmetricTree", "Depthwise", "Lossguide"),
        "nan_mode": pick(random, "Min", "Max", "Max" if x.isna().any(axis=None) else "Forbidden"),
        "one_hot_max_size": pick(random, 0, 3, 3, 50),
        "max_ctr_complexity": pick(random, 1, 4, 4),
        "model_size_reg": 0,
        "border_count": pick(random, 5, 254, 400),
        "cat_features": categorical,
    }
    if loss in ("RMSE", "MAE") and random.integers(2):
        kinds = ["Borders:TargetBorderCount=3", "Buckets:TargetBorderCount=2:Prior=0.3"]
        kinds += ["BinarizedTargetMeanValue:TargetBorderCount=4", "Counter"]
        options |= {"simple_ctr": kinds, "combinations_ctr": kinds[::-1]}
    print(options)
    classifies = loss in ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")
    has_probabilities = classifies or loss == "MultiLogloss"
    kind = catboost.CatBoostClassifier if has_probabilities else catboost.CatBoostRegressor
    model = kind(**options, **QUIET).fit(x, y)
    if random.random() < 0.3:
        model.set_scale_and_bias(0.5, np.ravel(model.get_scale_and_bias()[1]).tolist())
    model.save_model("model.cbm")
    for column, borders in model.get_borders().items():
        if usable := [border for border in borders if abs(border) < 1e30]:
            name, chosen = rows.columns[column], random.random(len(rows)) < 0.3
            rows.loc[chosen, name] = np.float32(random.choice(usable, chosen.sum()))

    outputs = model.predict_proba(rows) if has_probabilities else model.predict(rows)
    is_binary = loss in ("Logloss", "CrossEntropy")
    check(local, "model.cbm", rows, outputs[:, 1] if is_binary else outputs, 1e-6)
    if outputs.ndim == 1:
        values = np.ravel(select(local, "predicted_value", "model.cbm", rows))
        np.testing.assert_allclose(
            values, outputs, rtol=1e-9 if loss[0] not in "PT" else 1e-6, atol=1e-12
        )
    if classifies:
        second, best = np.sort(outputs)[:, -2:].T
        if (clear := best - second > 1e-9).any():
            labels = np.ravel(model.predict(rows[clear]))
            expected = labels.astype(int) if y.dtype == bool else labels
            assert select(local, "predicted_label", "model.cbm", rows[clear]) == plain_rows(
                zip(expected.tolist())
            )
    margins = model.predict(rows, prediction_type="RawFormulaVal")
    classes = list(model.classes_) if classifies and not is_binary else None
    is_listed, margins = options["grow_policy"] != "SymmetricTree", margins.reshape(len(rows), -1)
    # CatBoost refuses to explain a scaled model, and can crash on several outputs of other trees.
    if model.get_scale_and_bias()[0] == 1 and not (is_listed and margins.shape[1] > 1):
        pool = catboost.Pool(rows, cat_features=categorical)
        explained = model.get_feature_importance(pool, type="ShapValues", thread_count=1)
        sums = explained.sum(-1).reshape(len(rows), -1)
        if sums.shape == margins.shape and np.allclose(sums, margins):
            return check_margins(local, "model.cbm", rows, margins, explained, classes)
        assert is_listed or loss == "RMSEWithUncertainty"
    check(local, "model.cbm#output=none", rows, margins)
    total = " + ".join(["baseline", *(f"contributions['{name}']" for name in rows)])
    last = classes[-1] if classes else margins.shape[1] - 1
    file = "model.cbm" if margins.shape[1] == 1 else f"model.cbm#explain={last}"
    sums = np.ravel(select(local, total, file, rows, "explain_table"))
    return np.testing.assert_allclose(sums, margins[:, -1], atol=1e-5)


@pytest.fixture
def churn():
    """Saves `churn.cbm`, and gives the model and some rows."""
    random, categorical = np.random.default_rng(0), ["town", "shop", "plan"]
    x = table(random, 500, categorical, missing=0.1)
    model = catboost.CatBoostClassifier(
        30, depth=4, cat_features=categorical, model_size_reg=0, **QUIET
    )
    model.fit(x, np.where(ranks(random, x) > 0.5, "leaves", "stays")).save_model("churn.cbm")
    return model, table(random, 200, categorical, missing=0.1, unseen=1)


def test_categories_and_labels_work_in_every_interface(db, churn):
    model, rows = churn
    check(db, "churn.cbm", rows, model.predict_proba(rows)[:, 1])
    assert select(db, "predicted_label", "churn.cbm", rows) == plain_rows(zip(model.predict(rows)))


def test_a_category_is_text_or_an_integer_and_never_missing(python, churn):
    model, rows = churn
    expected = model.predict_proba(rows)[:, 1]
    check(python, "churn.cbm", rows.astype({"shop": str, "plan": "category"}), expected)
    expected[::3] = np.nan
    check(python, "churn.cbm", rows.assign(plan=rows["plan"].mask(np.isnan(expected))), expected)
    with pytest.raises(Refused, match=r"'shop' has type Float64.*strings or integers.*BIGINT"):
        select(python, "prediction", "churn.cbm", rows.astype({"shop": float}))


@pytest.mark.parametrize("condition", ["age > 50", "plan = 'pro' AND age = 30", "shop = 0"])
def test_a_filter_leaves_the_scores_as_they_are(python, churn, condition):
    model, rows = churn
    rows = rows.assign(age=np.where(rows.index % 2, 30, rows["age"]), shop=rows["shop"] % 3)
    rows.assign(expected=model.predict_proba(rows)[:, 1]).to_parquet("rows.parquet")
    scored = f"predict_table('churn.cbm', 'rows.parquet') WHERE {condition}"
    [(error,)] = python.rows(f"SELECT max(abs(predicted_value - expected)) FROM {scored}")
    assert error < 1e-9


def test_a_saved_threshold_chooses_the_label(python, churn):
    model, rows = churn
    usual = model.predict(rows)
    model.set_probability_threshold(0.3)
    model.save_model("eager.cbm")
    assert (model.predict(rows) != usual).any()
    assert select(python, "predicted_label", "eager.cbm", rows) == plain_rows(
        zip(model.predict(rows))
    )
    check(python, "eager.cbm", rows, model.predict_proba(rows)[:, 1])


@pytest.mark.parametrize(
    ("classes", "options"),
    [([0, 2, 5], {"classes_count": 7}), (["w", "u"], {"class_names": [*"wzu"]})],
)
def test_a_class_with_no_training_rows_keeps_its_place(python, classes, options):
    random = np.random.default_rng(0)
    x = table(random, 200, [])
    model = catboost.CatBoostClassifier(5, loss_function="MultiClass", **options, **QUIET)
    model.fit(x, random.choice(classes, len(x))).save_model("model.cbm")
    check(python, "model.cbm", x, model.predict_proba(x))
    assert select(python, "predicted_label", "model.cbm", x) == plain_rows(
        model.predict(x).tolist()
    )


def test_sums_rankers_arrays_and_early_stopping(python):
    random = np.random.default_rng(0)
    x = table(random, 300, []).to_numpy()
    rows, y = pd.DataFrame(x, columns=["f0", "f1", "f2"]), random.random(300)
    stopped = catboost.CatBoostRegressor(200, learning_rate=0.5, early_stopping_rounds=3, **QUIET)
    stopped.fit(x[:200], y[:200], eval_set=(x[200:], y[200:]))
    other = catboost.CatBoostRegressor(5, **QUIET).fit(x, y)
    ranker = catboost.CatBoostRanker(5, **QUIET).fit(x, y, group_id=np.arange(300) // 10)
    for number, model in enumerate(
        [stopped, ranker, catboost.sum_models([stopped, other], [0.3, 2])]
    ):
        model.save_model(f"{number}.cbm")
        check(python, f"{number}.cbm", rows, model.predict(x))


def test_what_is_not_supported_is_refused_by_name(python, churn):
    model, rows = churn
    model.save_model("churn.json", format="json")
    notes = rows[NUMBERS].assign(note=rows["plan"] + " plan " + rows["town"])
    texts = catboost.CatBoostClassifier(2, text_features=["note"], **QUIET)
    texts.fit(notes, rows["plan"] == "pro").save_model("texts.cbm")
    vectors = rows[NUMBERS].assign(picture=list(np.random.default_rng(0).random((len(rows), 3))))
    embedded = catboost.CatBoostClassifier(2, embedding_features=["picture"], **QUIET)
    embedded.fit(vectors, rows["plan"] == "pro").save_model("vectors.cbm")
    Path("novel.cbm").write_bytes(
        Path("churn.cbm").read_bytes().replace(b'"Logloss"', b'"Novelty"')
    )
    Path("short.cbm").write_bytes(Path("churn.cbm").read_bytes()[:-9])
    for file, cause in [
        ("churn.json", r'JSON format.*save_model\("model.cbm"\)'),
        ("texts.cbm", "text feature 'note'"),
        ("vectors.cbm", "embedding feature 'picture'"),
        ("novel.cbm", "loss function 'Novelty'.*#output=none"),
        ("short.cbm", "cut short"),
        ("churn.cbm#unknown=error", "does not list its categories"),
    ]:
        with pytest.raises(Refused, match=cause):
            python.rows(f"SELECT * FROM model_info('{file}')")


def test_a_damaged_file_is_scored_or_refused(python, churn, seed):
    random, outcomes = np.random.default_rng(seed), set()
    _, rows = churn
    rows.to_parquet("rows.parquet")
    listed = catboost.CatBoostRegressor(
        3, grow_policy="Lossguide", cat_features=["town", "shop", "plan"], **QUIET
    )
    listed.fit(rows, ranks(random, rows)).save_model("listed.cbm")
    for attempt in range(int(os.environ.get("DAMAGED_MODELS", 100))):
        content = np.fromfile(pick(random, "churn.cbm", "listed.cbm"), np.uint8)
        # Small numbers are sizes, offsets and positions.
        words = content[: len(content) // 4 * 4].view(np.uint32)
        for at in random.choice(np.flatnonzero((words > 0) & (words < 1 << 20)), 2):
            words[at] = pick(
                random, 0, words[at] + 1, words[at] + 4, words[at] - 1, 1 << 31, (1 << 32) - 1
            )
        content.tofile(name := f"{attempt}.cbm")
        try:
            python.rows(f"SELECT * FROM explain_table('{name}', 'rows.parquet')")
            outcomes.add("scored")
        except Refused as refusal:
            assert "panic" not in str(refusal) and "nternal" not in str(refusal), name
            outcomes.add("refused")
    assert outcomes == {"scored", "refused"}
