"""Kills a COPY at random moments, on disk and on an S3 server, and looks at what readers see."""

import logging
import random
import subprocess
import threading
import time
import uuid
from contextlib import closing
from pathlib import Path

import boto3
import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from ..interfaces import LIMIT, Shell

# A row of random text is 96 bytes, so this is more than one part of an upload.
ROWS, KILLS = 120_000, 3
QUERY = """SELECT value AS n, {} AS version, value % 3 AS p, sha384(value::TEXT) AS a,
    sha384((-value)::TEXT) AS b FROM range({})"""
KEY, SECRET, REGION = "AKIDOFTHETEST", "secret-of-the-test", "us-east-1"


class Disk:
    url = "work"

    def __init__(self):
        Path(self.url).mkdir()

    def mirror(self):
        return Path(self.url)


class Bucket:
    def __init__(self, endpoint):
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        self.s3 = boto3.client("s3", endpoint_url=endpoint, region_name=REGION, **keys)
        self.name = uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        self.s3.create_bucket(Bucket=self.name)

    def mirror(self):
        """A folder with every object that a listing shows."""
        # The server may still be at work on the last request of a killed process.
        for thread in threading.enumerate():
            if "process_request" in thread.name:
                thread.join(LIMIT)
        folder = Path(uuid.uuid4().hex)
        for item in self.s3.list_objects_v2(Bucket=self.name).get("Contents", []):
            (folder / item["Key"]).parent.mkdir(parents=True, exist_ok=True)
            body = self.s3.get_object(Bucket=self.name, Key=item["Key"])["Body"]
            (folder / item["Key"]).write_bytes(body.read())
        return folder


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


def copies(program, target, seed):
    """Copies version 0, then kills the copy of each later one. Gives each killed version."""

    def start(version):
        sql = f"COPY ({QUERY.format(version, ROWS)}) TO {target}"
        return subprocess.Popen([program, "-q", "-c", sql], stdout=subprocess.DEVNULL)

    rng, began = random.Random(seed), time.monotonic()
    assert start(0).wait() == 0
    seconds, killed = time.monotonic() - began, 0
    # The first kill is early, so that at least one comes before the end.
    for version, share in enumerate([0.1] + [rng.uniform(0.4, 1.1) for _ in range(KILLS - 1)], 1):
        with start(version) as shell:
            time.sleep(share * seconds)
            shell.kill()
        killed += shell.returncode != 0
        yield version
    assert killed
    assert start(KILLS + 1).wait() == 0


def test_a_file_is_the_old_one_or_the_new_one(program, place, seed):
    current = 0
    for version in copies(program, f"'{place.url}/t.parquet'", seed):
        rows = pd.read_parquet(place.mirror() / "t.parquet")
        assert list(rows.n) == list(range(ROWS))
        assert set(rows.version) in ({current}, {version})
        current = rows.version[0]
    assert set(pd.read_parquet(place.mirror() / "t.parquet").version) == {KILLS + 1}


@pytest.mark.parametrize("layout", ["", "PARTITIONED BY (p)"])
def test_a_folder_shows_only_whole_files(program, place, seed, layout):
    def seen_by_all():
        folder = place.mirror() / "t"
        counts = "SELECT version, count(*) FROM '{}' GROUP BY 1 ORDER BY 1"
        by_pandas = sorted(pd.read_parquet(folder).version.value_counts().items())
        assert duckdb.sql(counts.format(folder / "**/*.parquet")).fetchall() == by_pandas
        with closing(Shell(program)) as shell:
            assert shell.rows(counts.format(f"{place.url}/t/")) == by_pandas
        whole = sum(len(pq.read_table(file)) for file in folder.rglob("*.parquet"))
        assert whole == sum(count for _, count in by_pandas)
        return by_pandas

    target = f"'{place.url}/t/' STORED AS PARQUET {layout} OPTIONS (overwrite true)"
    for _ in copies(program, target, seed):
        assert ROWS in [count for _, count in seen_by_all()]
    assert seen_by_all() == [(KILLS + 1, ROWS)]
