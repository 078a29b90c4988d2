import logging

import pytest
from moto.server import ThreadedMotoServer

from .places import KEY, REGION, SECRET, Bucket, Disk


@pytest.fixture(scope="module")
def endpoint():
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture(params=["disk", "s3"])
def place(request, in_own_folder, monkeypatch):
    if request.param == "disk":
        return Disk()
    endpoint = request.getfixturevalue("endpoint")
    variables = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "REGION": REGION}
    for name, value in (variables | {"ENDPOINT": endpoint, "ALLOW_HTTP": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return Bucket(endpoint)
