"""MLflow's model folders, and a real server of its own on loopback."""

import base64
import os
import signal
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path

import catboost
import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
import skl2onnx
import xgboost
from mlflow.models import infer_signature
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from .. import interfaces
from ..interfaces import LIMIT, Refused, Shell, plain_rows
from .boosters import check, select

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("repository_models")]

X = pd.DataFrame(np.random.default_rng(0).standard_normal((200, 2)), columns=["age", "spend"])
OUTCOMES = np.where(X["age"] + X["spend"] ** 2 > 1, "leaves", "stays")
# Otherwise MLflow starts another process to find them.
QUICKLY = {"pip_requirements": []}
TOKEN = "token-of-the-test"


def line(slope):
    return LinearRegression().fit(X, slope * X["age"])


@pytest.mark.parametrize(
    ("flavour", "model"),
    [
        ("sklearn", LogisticRegression()),
        ("lightgbm", lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)),
        ("catboost", catboost.CatBoostClassifier(5, verbose=False, allow_writing_files=False)),
    ],
)
def test_a_folder_has_its_model_and_its_classes(db, flavour, model):
    getattr(mlflow, flavour).save_model(model.fit(X, OUTCOMES), "saved", **QUICKLY)
    [(value,)] = select(db, "predicted_value", "saved", X[:1])
    assert value == pytest.approx(model.predict_proba(X[:1])[0, 1])
    assert select(db, "predicted_label", "saved", X) == plain_rows(zip(model.predict(X)))


def test_xgboost_uses_the_trees_that_its_saved_class_does(python):
    y = np.random.default_rng(1).random(len(X))
    estimator = xgboost.XGBRegressor(early_stopping_rounds=5)
    estimator.fit(X[:150], y[:150], eval_set=[(X[150:], y[150:])], verbose=False)
    for name, model in [("estimator", estimator), ("booster", estimator.get_booster())]:
        mlflow.xgboost.save_model(model, name, **QUICKLY)
        check(python, name, X, mlflow.pyfunc.load_model(name).predict(X))
    assert select(python, "predicted_value", "booster", X) != select(
        python, "predicted_value", "estimator", X
    )


def test_the_signature_names_the_features_of_an_array(python):
    array, y, saving = (
        X.to_numpy(np.float32),
        X["age"] - 2 * X["spend"],
        {"signature": infer_signature(X), **QUICKLY},
    )
    linear, trees = (
        LinearRegression().fit(array, y),
        xgboost.XGBRegressor(n_estimators=5).fit(array, y),
    )
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(array, y), 5)
    mlflow.sklearn.save_model(linear, "linear", **saving)
    mlflow.onnx.save_model(skl2onnx.to_onnx(linear, array[:1]), "graph", **saving)
    mlflow.xgboost.save_model(trees, "trees", **saving)
    mlflow.lightgbm.save_model(booster, "booster", **saving)
    for name, model in [
        ("linear", linear),
        ("graph", linear),
        ("trees", trees),
        ("booster", booster),
    ]:
        check(python, name, X, model.predict(X.to_numpy()))


def test_the_signature_decides_the_precision_ahead_of_trees(python):
    seen = pd.DataFrame({"age": np.arange(0, 600, 2.0) * 1.1}, dtype=np.float32)
    model = make_pipeline(StandardScaler(), DecisionTreeRegressor()).fit(seen, np.arange(300))
    # These are halfway between the values of the training data, where the thresholds are.
    rows = (seen + np.float32(1.1)).astype(np.float32)
    assert (model.predict(rows) != model.predict(rows.astype(float))).any()
    for kind in ["float32", "float64"]:
        mlflow.sklearn.save_model(
            model,
            kind,
            signature=infer_signature(seen.astype(kind)),
            skops_trusted_types=["sklearn.tree._tree.Tree"],
            **QUICKLY,
        )
        check(python, kind, rows, mlflow.pyfunc.load_model(kind).predict(rows))


def test_a_text_encoder(python):
    model = SentenceTransformer("models/encoders/distilbert", device="cpu")
    mlflow.sentence_transformers.save_model(model, "saved", **QUICKLY)
    [(value,)] = python.rows("SELECT embed('saved', 'refund policy')[1]")
    assert value == pytest.approx(model.encode("refund policy")[0], abs=1e-5)


def test_a_column_chooses_among_folders(python):
    for shop in [2, 5]:
        mlflow.sklearn.save_model(line(shop), f"shops/{shop}", **QUICKLY)
    rows = X.assign(shop=[2, 5] * 100)
    check(python, "shops/{shop}", rows, rows["shop"] * rows["age"])


def test_code_and_broken_folders_are_refused(python):
    mlflow.sklearn.save_model(line(1), "pickled", serialization_format="cloudpickle", **QUICKLY)
    mlflow.pyfunc.save_model("custom", python_model=lambda rows: rows, **QUICKLY)
    for name, data in [("escapes", "../pickled/MLmodel"), ("lacks", "model.json"), ("broken", "[")]:
        Path(name).mkdir()
        Path(name, "MLmodel").write_text(f"flavors:\n  xgboost:\n    data: {data}\n")
    for name, cause in [
        ("pickled", r'pickle.*mlflow.sklearn.log_model\(model, serialization_format="skops"\)'),
        ("custom", "only the flavours python_function"),
        ("escapes", "outside the model's folder"),
        ("lacks", "names 'model.json', which is not in the folder"),
        ("broken", "MLmodel is not as MLflow writes it"),
    ]:
        with pytest.raises(Refused, match=cause):
            select(python, "prediction", name, X)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def server(pytestconfig, own_environment, tmp_path_factory):
    if not (program := pytestconfig.getoption("mlflow")):
        pytest.skip("--mlflow is not given")
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [program, "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", "sqlite:///registry.db"]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=variables, stdout=log, stderr=log, start_new_session=True
        )
    try:
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + LIMIT
        while True:
            try:
                requests.get(f"{url}/health").raise_for_status()
                break
            except requests.ConnectionError:
                assert process.poll() is None and time.monotonic() < deadline, (
                    folder / "log"
                ).read_text()
                time.sleep(0.2)
        yield url
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(LIMIT)


@pytest.fixture
def registry(server, monkeypatch):
    """A test must ask for this before its interface, which reads the variable when it starts."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    return mlflow.MlflowClient()


def register(name, slope):
    with mlflow.start_run():
        return mlflow.sklearn.log_model(
            line(slope), name="model", registered_model_name=name, **QUICKLY
        )


def test_every_form_of_location(registry, local, request):
    name = f"prices é {request.node.callspec.id}"
    first, second = register(name, 1), register(name, 2)
    registry.set_registered_model_alias(name, "champion", "1")
    registry.transition_model_version_stage(name, "1", "Production")
    mlflow.sklearn.save_model(line(3), "saved", **QUICKLY)
    registry.log_artifacts(first.run_id, "saved", "as/artifacts")
    for location, slope in [
        (f"models:/{name}/1", 1),
        (f"models:/{name}/2", 2),
        (f"models:/{name}/latest", 2),
        (f"models:/{name}/Production", 1),
        (f"models:/{name}@champion", 1),
        (f"models:/{second.model_id}", 2),
        (f"runs:/{first.run_id}/model", 1),
        (f"runs:/{first.run_id}/as/artifacts", 3),
    ]:
        check(local, location, X, slope * X["age"])


def test_artifacts_that_the_server_does_not_proxy(registry, python, tmp_path):
    experiment = registry.create_experiment("elsewhere", (tmp_path / "store").as_uri())
    with mlflow.start_run(experiment_id=experiment) as run:
        logged = mlflow.sklearn.log_model(
            line(4), name="model", registered_model_name="far", **QUICKLY
        )
    for location in ["models:/far/1", logged.model_uri, f"runs:/{run.info.run_id}/model"]:
        check(python, location, X, 4 * X["age"])


def test_a_moved_alias_reaches_the_next_query(registry, python):
    for slope in [1, 2]:
        register("moving", slope)
    for version in [1, 2, 1]:
        registry.set_registered_model_alias("moving", "champion", str(version))
        check(python, "models:/moving@champion", X, version * X["age"])


def test_executors_use_the_version_that_the_query_was_planned_with(
    registry, program, server, serve, monkeypatch, tmp_path
):
    for slope in [1, 2]:
        register("shared", slope)
    registry.set_registered_model_alias("shared", "champion", "2")

    def as_before_the_move(request):
        if "/alias" in request.path:
            return request.reply(200, b'{"model_version": {"version": "1"}}')
        answer = requests.get(server + request.path)
        request.reply(
            answer.status_code, answer.content, Content_Type=answer.headers["Content-Type"]
        )

    with interfaces.cluster(program, tmp_path) as scheduler:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", serve(as_before_the_move).url)
        with closing(Shell(program, "--cluster", scheduler)) as client:
            check(client, "models:/shared@champion", X, X["age"])
            assert client.local_queries() == 0


def test_what_the_server_lacks_is_named(registry, python):
    logged = register("few", 1)
    for location, cause in [
        ("models:/few@champion", "'few' has no alias 'champion'"),
        ("models:/few/Staging", "no version in the stage 'Staging'"),
        ("models:/none@champion", "no model named 'none'"),
        ("models:/few/9", "no such model or version"),
        ("models:/few", "write /VERSION or @ALIAS"),
        ("models:/few/1/more", "is written models:/name/3"),
        (f"runs:/{'0' * 32}/model", "no such run"),
        (f"runs:/{logged.run_id}/other", "the run has no model 'other'"),
    ]:
        with pytest.raises(Refused, match=cause):
            select(python, "prediction", location, X)


def test_confinement_takes_whole_names(registry, program):
    for name in ["open", "open-secret"]:
        logged = register(name, 1)
    registry.set_registered_model_alias("open", "champion", "1")
    with closing(Shell(program, "--models-from", "models:/open")) as shell:
        for location in ["models:/open/1", "models:/open@champion"]:
            check(shell, location, X, X["age"])
        for location in ["models:/open-secret/1", logged.model_uri, f"runs:/{logged.run_id}/model"]:
            with pytest.raises(Refused, match="confined"):
                select(shell, "prediction", location, X)


def refusal(program, monkeypatch, url, **variables):
    for name, value in {"URI": url, **variables}.items():
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)
    with pytest.raises(Refused) as refused:
        select(Shell(program), "prediction", "models:/churn@champion", X)
    assert TOKEN not in str(refused.value)
    return str(refused.value)


def test_a_server_that_is_down_or_unset(program, monkeypatch):
    url = f"http://user:{TOKEN}@127.0.0.1:{free_port()}"
    assert "cannot be reached" in refusal(program, monkeypatch, url)
    for unusable in ["", "sqlite:///mlflow.db"]:
        assert "set MLFLOW_TRACKING_URI" in refusal(program, monkeypatch, unusable)


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (401, "refused access"),
        (403, "refused access"),
        (503, "answered 503"),
        (200, "does not answer as MLflow"),
    ],
)
def test_credentials_are_sent_and_never_shown(program, monkeypatch, serve, status, cause):
    server = serve(lambda request: request.reply(status, str(request.headers).encode()))
    assert cause in refusal(program, monkeypatch, f"{server.url}/prefix/", TOKEN=TOKEN)
    _, path, headers = server.requests[-1]
    assert path.startswith("/prefix/api/2.0/mlflow/") and f"bearer {TOKEN}" in headers
    assert cause in refusal(program, monkeypatch, server.url, USERNAME="me", PASSWORD=TOKEN)
    assert (
        f"basic {base64.b64encode(f'me:{TOKEN}'.encode()).decode().lower()}"
        in server.requests[-1][2]
    )


def test_a_redirect_is_not_followed(program, monkeypatch, serve):
    other = serve(lambda request: request.reply(200))
    server = serve(lambda request: request.reply(302, Location=other.url))
    assert "not followed" in refusal(program, monkeypatch, server.url, TOKEN=TOKEN)
    assert other.requests == []
