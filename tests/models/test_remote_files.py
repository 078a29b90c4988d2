"""Models on servers that misbehave in ordinary ways. The servers are mocks on loopback."""

import time
import warnings
from email.utils import formatdate

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save

from ..interfaces import Refused, Shell

COMMIT = "1" * 40
TRIPLE = save({"weight": np.float32([[3]])}, {"output": "none"})
ON_HUB = "SELECT predict_value('hf://owner/name/m.safetensors', 2)"


def as_the_hub(request):
    request.reply(200, TRIPLE, X_Repo_Commit=COMMIT)


def login_page(request):
    request.reply(200, b"<html>Please log in</html>", Content_Type="text/html")


def redirect_to_login(request):
    if request.path == "/login":
        return login_page(request)
    return request.reply(302, Location="/login")


FAILURES = {
    "401": lambda request: request.reply(401, X_Error_Code="RepoNotFound"),
    "403": lambda request: request.reply(403, X_Error_Code="GatedRepo"),
    "404 from a proxy": lambda request: request.reply(404),
    "429": lambda request: request.reply(429, Retry_After=10),
    "login page": login_page,
    "redirect to a login page": redirect_to_login,
}


@pytest.fixture(autouse=True)
def hub(serve, monkeypatch, tmp_path):
    """Automatic, so that its variables are set before a session reads them."""
    server = serve(as_the_hub)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    return server


def rows_and_warnings(local, sql):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = local.rows(sql)
    logged = local.log.read_text() if isinstance(local, Shell) else ""
    return rows, logged + "".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("status", [403, 405, 501])
def test_a_server_without_head(local, serve, status):
    def answer(request):
        if request.command == "HEAD":
            return request.reply(status)
        return request.reply_with_file(request.path[1:])

    rows = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [None, 2])
    result = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None, 1])
    weights = numpy_helper.from_array(np.float32([[2], [5]]), "w")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "product", [rows], [result], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    [[[expected]]] = onnxruntime.InferenceSession("m.onnx").run(None, {"x": np.float32([[1, 2]])})
    sql = f"SELECT predict_value('{serve(answer).url}/m.onnx', 1, 2)"
    # The second query asks whether the loaded files have changed.
    assert local.rows(sql) == local.rows(sql) == [(expected,)]


def test_a_server_that_refuses_every_method(local, serve):
    server = serve(lambda request: request.reply(403))
    with pytest.raises(Refused, match="403"):
        local.rows(f"SELECT predict_value('{server.url}/m.onnx', 1)")


@pytest.mark.parametrize("failure", FAILURES)
def test_the_cached_copy_stands_in_for_the_hub(local, hub, failure):
    assert rows_and_warnings(local, ON_HUB) == ([(6,)], "")
    hub.answer, started = FAILURES[failure], time.monotonic()
    # With other options, the model is read again.
    rows, warned = rows_and_warnings(local, ON_HUB.replace("tensors", "tensors#output=none"))
    assert rows == [(6,)] and "using the cached copy" in warned
    assert time.monotonic() - started < 10


@pytest.mark.parametrize(
    ("failure", "cause"), [("401", "needs HF_TOKEN"), ("login page", "asking for a login")]
)
def test_another_cached_file_does_not_hide_the_cause(local, hub, failure, cause):
    local.rows(ON_HUB)
    hub.answer = FAILURES[failure]
    with pytest.raises(Refused, match=cause):
        local.rows(ON_HUB.replace("m.safe", "other.safe"))


@pytest.mark.parametrize("code", ["EntryNotFound", "RevisionNotFound"])
def test_the_cache_does_not_stand_in_for_what_is_gone(local, hub, code):
    local.rows(ON_HUB)
    hub.answer = lambda request: request.reply(404, X_Error_Code=code)
    with pytest.raises(Refused, match="model not found"):
        local.rows(ON_HUB)


def test_a_login_page_is_not_cached_as_the_model(local, hub):
    sql = ON_HUB.replace("name", f"name@{COMMIT}")
    hub.answer = login_page
    with pytest.raises(Refused, match="asking for a login"):
        local.rows(sql)
    hub.answer = as_the_hub
    assert local.rows(sql) == [(6,)]


@pytest.fixture(params=["hub", "web"])
def on_server(request, hub):
    web = f"SELECT predict_value('{hub.url}/m.safetensors', 2)"
    return ON_HUB if request.param == "hub" else web


def test_a_short_retry_after_is_waited_for(local, hub, on_server):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return request.reply(429, Retry_After=1) if len(times) == 1 else as_the_hub(request)

    hub.answer = answer
    assert local.rows(on_server) == [(6,)]
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_fails_at_once(local, hub, on_server, as_date):
    wait = formatdate(time.time() + 3600, usegmt=True) if as_date else 3600
    hub.answer = lambda request: request.reply(503, Retry_After=wait)
    with pytest.raises(Refused, match=r"asks to try again in 3\d\d\d seconds"):
        local.rows(on_server)
    assert len(hub.requests) == 1
