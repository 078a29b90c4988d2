"""A folder on disk, and a bucket of an S3 server on loopback."""

import threading
import uuid
from pathlib import Path

import boto3

from ..interfaces import LIMIT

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
