"""pytest tests --shell target/debug/dfpredict [--mlflow PROGRAM] [--first-seed N] [--seeds N]

The Python package must be installed.
"""

import json
import os
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
import xgboost

from . import interfaces, servers

HUB_SETTINGS = {k: v for k, v in os.environ.items() if k.startswith(("HF_", "XDG_CACHE_HOME"))}


def pytest_addoption(parser):
    parser.addoption("--shell", required=True, help="the dfpredict program")
    parser.addoption("--mlflow", help="the mlflow program, for the tests that start its server")
    parser.addoption("--first-seed", type=int, default=0)
    parser.addoption("--seeds", type=int, default=2, help="how many seeds a random test takes")
    parser.addoption("--hub-model", action="append", help="an encoder for test_hub.py to check")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first, count = map(metafunc.config.getoption, ["first_seed", "seeds"])
        metafunc.parametrize("seed", range(first, first + count))


@pytest.fixture(scope="session")
def program(pytestconfig):
    return pytestconfig.invocation_params.dir / pytestconfig.getoption("shell")


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Keeps the tests from the user's secret, cache, GPU and cloud accounts."""
    with pytest.MonkeyPatch.context() as patch:
        accounts = ("AWS_", "AZURE_", "GOOGLE_", "HF_", "MLFLOW_")
        for name in [name for name in os.environ if name.startswith(accounts)]:
            patch.delenv(name)
        for name in ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR"]:
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        yield


@pytest.fixture
def own_hub_settings(monkeypatch):
    """Gives a test the user's hub and its cache again, so that models are downloaded once."""
    monkeypatch.delenv("XDG_CACHE_HOME")
    for name, value in HUB_SETTINGS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def repository_models(in_own_folder):
    Path("models").symlink_to(Path(__file__).parent.parent / "models")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def scheduler(program, own_environment, tmp_path_factory):
    with interfaces.cluster(program, tmp_path_factory.mktemp("servers")) as address:
        yield address


@pytest.fixture
def shell(program, in_own_folder):
    with closing(interfaces.Shell(program)) as shell:
        yield shell


@pytest.fixture
def python(in_own_folder):
    with closing(interfaces.Python()) as python:
        yield python


@pytest.fixture
def cluster(program, scheduler, in_own_folder):
    with closing(interfaces.Shell(program, "--cluster", scheduler)) as client:
        yield client


@pytest.fixture(params=["shell", "python", "cluster"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["shell", "python"])
def local(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def serve():
    """Starts an HTTP server that calls a function with each request."""
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(servers.serving(answer))


@pytest.fixture
def score(in_own_folder):
    """Saves `m.json`, trees on two features, and gives XGBoost's function of two columns.

    Its leaves are multiples of 1/4, so that sums are exact in any order.
    """
    numbers = np.random.default_rng(0)
    rows = numbers.integers(-8, 12, size=(500, 2)).astype("float32")
    target = 2 * rows[:, 0] - rows[:, 1]
    missing = numbers.random(500) < 0.1
    rows[missing, 0], target[missing] = np.nan, 40
    options = {"max_depth": 3, "base_score": 0, "nthread": 1}
    model = json.loads(xgboost.train(options, xgboost.DMatrix(rows, target), 4).save_raw("json"))
    for tree in model["learner"]["gradient_booster"]["model"]["trees"]:
        for node, child in enumerate(tree["left_children"]):
            if child < 0:
                tree["split_conditions"][node] = round(4 * tree["split_conditions"][node]) / 4
    Path("m.json").write_text(json.dumps(model))
    booster = xgboost.Booster({"nthread": 1}, model_file="m.json")
    return lambda a, b: booster.inplace_predict(np.column_stack([a, b]).astype("float32"))
