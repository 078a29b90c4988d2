"""Runs dfpredict against an S3 server, moto, which this starts on loopback."""

import logging
import os
import subprocess

import boto3
import pytest
from moto.server import ThreadedMotoServer

KEY, SECRET, REGION = "AKIDOFTHETEST", "secret-of-the-test", "eu-west-1"
FOLDER = "modèles d'été/a b+c"
URL = "s3://team/" + FOLDER.replace("'", "''")
TOTAL = "SELECT sum(predicted_value) FROM predict_table('{}', '{}')"

pytestmark = pytest.mark.usefixtures("repository_models")


class Store:
    """A bucket, and shells that can reach it."""

    def __init__(self, program, endpoint):
        self.program = program
        self.client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            region_name=REGION,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        self.client.create_bucket(
            Bucket="team", CreateBucketConfiguration={"LocationConstraint": REGION}
        )
        self.environment = {
            "PATH": os.environ["PATH"],
            "CUDA_VISIBLE_DEVICES": "",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT": endpoint,
            "AWS_ALLOW_HTTP": "true",
        }

    def put(self, file, name):
        self.client.upload_file(file, "team", f"{FOLDER}/{name}")
        return f"{URL}/{name}"

    def start(self, *options, **variables):
        command = [self.program, "--quiet", "--format", "csv", *options]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, env=self.environment | variables, text=True, **pipes)

    def value(self, sql):
        with self.start() as shell:
            output, errors = shell.communicate(sql)
        assert shell.returncode == 0, errors
        return output.splitlines()[-1]

    def error(self, sql, *options, **variables):
        with self.start(*options, **variables) as shell:
            _, errors = shell.communicate(sql)
        assert shell.returncode == 1, errors
        assert SECRET not in errors
        return errors


@pytest.fixture(scope="module")
def s3(program):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield Store(program, "http://{}:{}".format(*server.get_host_and_port()))
    server.stop()


def test_a_model_and_a_table_give_what_they_give_from_disk(s3):
    files = ["models/diabetes_xgboost.json", "models/data/diabetes.parquet"]
    remote = [s3.put(files[0], "trees"), s3.put(files[1], "patients.parquet")]
    assert s3.value(TOTAL.format(*remote)) == s3.value(TOTAL.format(*files))


def test_results_can_be_written_to_the_store(s3):
    copy = "COPY (SELECT * FROM range(5)) TO 's3://team/out/rows.parquet'"
    assert s3.value(f"{copy}; SELECT sum(value) FROM 's3://team/out/'") == "10"


def test_text_files_are_read_under_a_prefix(s3):
    for name in ["a.md", "deep/b é.md", "c.txt", ".hidden"]:
        s3.client.put_object(Bucket="team", Key=f"notes/{name}", Body=name.encode())
    listed = "SELECT string_agg(content, '|' ORDER BY path) FROM read_text('s3://team/notes{}')"
    listed += " WHERE path = 's3://team/notes/' || content"
    for rest, contents in [
        ("", "a.md|c.txt|deep/b é.md"),
        ("/*.md", "a.md"),
        ("/**/*.md", "a.md|deep/b é.md"),
        ("/c.txt", "c.txt"),
    ]:
        assert s3.value(listed.format(rest)) == contents


def test_the_files_beside_a_model_come_along(s3):
    version = "SELECT version FROM model_info('{}')"
    model = s3.put("models/onnx/external.onnx", "m.onnx")
    assert "external.onnx.data was not found" in s3.error(version.format(model))
    s3.put("models/onnx/external.onnx.data", "external.onnx.data")
    local = s3.value(version.format("models/onnx/external.onnx"))
    assert s3.value(version.format(model)) == local


def test_an_encoder_is_read_from_a_folder(s3):
    for folder, _, names in os.walk("models/tiny_encoder"):
        for name in names:
            s3.put(f"{folder}/{name}", f"{folder}/{name}")
    embed = "SELECT embed('{}models/tiny_encoder', 'refund policy') AS v"
    assert s3.value(embed.format(f"{URL}/")) == s3.value(embed.format(""))


def test_a_replaced_object_serves_the_next_query(s3):
    table = "models/data/diabetes.parquet"
    with s3.start() as shell:
        for file in ["models/diabetes_xgboost.json", "models/diabetes_lightgbm.txt"] * 2:
            shell.stdin.write(TOTAL.format(s3.put(file, "current"), table) + ";\n")
            shell.stdin.flush()
            _, total = shell.stdout.readline(), shell.stdout.readline()
            assert total.strip() == s3.value(TOTAL.format(file, table))


def test_errors_name_the_url_and_the_cause(s3):
    info = "SELECT * FROM model_info('{}')"
    for url in ["s3://team/none", "s3://nobody/none"]:
        assert f"{url}: model not found" in s3.error(info.format(url))
    sql = info.format(s3.put("models/iris.safetensors", "iris"))
    assert "confined" in s3.error(sql, "--models-from", "s3://team/other")
    for query in [sql, "SELECT * FROM 's3://team/t.parquet'"]:
        assert "set AWS_ALLOW_HTTP=true" in s3.error(query, AWS_ALLOW_HTTP="false")


def test_a_column_chooses_among_the_models_of_a_folder(s3):
    model, rows = "models/diabetes_xgboost.json", "'models/data/diabetes.parquet'"
    keyed = f"(SELECT *, id % 2 AS half FROM {rows})"
    rounded = "SELECT round(sum(predicted_value)) FROM predict_table('{}', {})"
    total = rounded.format(URL + "/by/{half}/m.json", keyed)
    s3.put(model, "by/0/m.json")
    s3.put(model, "by/1/other.json")
    assert "no model for half = '1'" in s3.error(total)
    s3.put(model, "by/1/m.json")
    assert s3.value(total) == s3.value(rounded.format(model, rows))
