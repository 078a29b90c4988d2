"""What the shell sends to object stores, which are mocks on loopback."""

import base64
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from .files import write

AWS = {
    "AWS_ACCESS_KEY_ID": "AKIDOFTHETEST",
    "AWS_SECRET_ACCESS_KEY": "secret-of-the-test",
    "AWS_REGION": "us-east-1",
    "AWS_ALLOW_HTTP": "true",
}
INPUTS = "SELECT inputs FROM model_info('{}')"


@pytest.fixture
def run(program):
    def run(sql, *options, **variables):
        command = [program, "-q", "--format", "csv", *options, "-c", sql]
        ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        return ended.stdout + ended.stderr

    return run


def test_a_redirect_stays_within_the_allowed_places(serve, run, score):
    other = serve(lambda request: request.reply_with_file("m.json"))
    first = serve(lambda request: request.reply(302, Location=f"{other.url}/m.json"))
    sql, allowed = INPUTS.format(f"{first.url}/models/m"), ["--models-from", f"{first.url}/models"]
    assert f"redirects to {other.url}/m.json" in run(sql, *allowed)
    assert other.requests == []
    assert run(sql, *allowed, "--models-from", other.url) == "inputs\n2\n"


def test_credentials_stay_with_their_origin(serve, run, score):
    other = serve(lambda request: request.reply_with_file("m.json"))
    s3 = serve(lambda request: request.reply(307, Location=f"{other.url}/m.json"))
    variables = AWS | {"AWS_ENDPOINT": s3.url, "AWS_SESSION_TOKEN": "token-of-the-test"}
    assert run(INPUTS.format("s3://b/m.json"), **variables) == "inputs\n2\n"
    for word in ["token-of-the-test", "authorization"]:
        assert word in str(s3.requests) and word not in str(other.requests)


def test_a_write_to_google_asks_no_metadata_service(serve, run):
    metadata = serve(lambda request: request.reply(404))

    def take(request):
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        request.reply(200 if request.command == "PUT" else 404)

    storage, place = serve(take), metadata.url.removeprefix("http://")
    variables = {"GCE_METADATA_HOST": place, "GCE_METADATA_IP": place, "HOME": str(Path.cwd())}
    variables |= {"GOOGLE_BASE_URL": storage.url, "GOOGLE_ALLOW_HTTP": "true"}
    copy = "COPY (SELECT 1) TO 'gs://b/out.csv'"
    assert run(copy, **variables) == "count\n1\n"
    assert metadata.requests == [] and storage.requests[-1][0] == "PUT"
    run(copy, "--instance-credentials", **variables)
    assert metadata.requests != []


def test_an_upload_may_take_longer_than_the_limit_on_silence(serve, run):
    received = []

    def take_slowly(request):
        left = int(request.headers.get("Content-Length", 0))
        while left:
            time.sleep(0.25)
            received.append(request.rfile.read(min(left, 50_000)))
            left -= len(received[-1])
        request.reply(200 if request.command == "PUT" else 404)

    variables = AWS | {"AWS_ENDPOINT": serve(take_slowly).url, "AWS_TIMEOUT": "1s"}
    copy = "COPY (SELECT * FROM range(100000)) TO 's3://b/out.csv'"
    assert run(copy, **variables) == "count\n100000\n"
    assert b"".join(received).split() == [b"value", *(b"%d" % n for n in range(100_000))]


def test_a_reader_may_pause_for_longer_than_the_limit_on_silence(serve, program):
    rows = np.random.default_rng(0).standard_normal((100_000, 64), dtype=np.float32)
    write("t.parquet", v=pa.FixedSizeListArray.from_arrays(rows.ravel(), 64))
    s3 = serve(lambda request: request.reply_with_file("t.parquet"))
    environment = os.environ | AWS | {"AWS_ENDPOINT": s3.url, "AWS_TIMEOUT": "2s"}
    sql = "SET datafusion.execution.target_partitions = 1;"
    sql += f"SELECT l2_distance(v, {[0] * 64}) AS d FROM 's3://b/t.parquet'"
    command = [program, "-q", "--format", "csv", "-c", sql]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        time.sleep(4)
        asked = len(s3.requests)
        found = np.array(shell.stdout.read().split(), dtype=float)
    np.testing.assert_allclose(found, np.linalg.norm(rows, axis=1), rtol=1e-5)
    assert asked < len(s3.requests), "the whole file was read before the pause ended"
    ranges = [
        re.findall("range: .*", headers) for method, _, headers in s3.requests if method == "GET"
    ]
    assert len(ranges) == len(set(map(str, ranges))), "a request timed out and was sent again"


def test_a_refusal_says_what_to_set(serve, run):
    sql = "SELECT * FROM 's3://b/t.parquet'"
    denies = serve(lambda request: request.reply(403)).url
    unsigned = {"AWS_ENDPOINT": denies, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
    assert "AWS_PROFILE is not read" in run(sql, AWS_PROFILE="team", **unsigned)
    moved = serve(lambda request: request.reply(301, x_amz_bucket_region="eu-west-3")).url
    assert "set AWS_REGION=eu-west-3" in run(sql, AWS_ENDPOINT=moved, **AWS)


def test_the_variables_of_azures_own_tools(serve, run, score):
    azure = serve(lambda request: request.reply_with_file("m.json"))
    variables = {
        "AZURE_STORAGE_ACCOUNT": "team",
        "AZURE_STORAGE_KEY": base64.b64encode(b"key").decode(),
    }
    variables |= {"AZURE_ENDPOINT": azure.url, "AZURE_ALLOW_HTTP": "true"}
    assert run(INPUTS.format("az://c/m.json"), **variables) == "inputs\n2\n"
    assert "authorization: sharedkey team:" in azure.requests[0][2]
