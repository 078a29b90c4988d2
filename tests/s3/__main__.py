"""Runs dfpredict against an S3 server, moto, which this starts on loopback.

python -m tests.s3 target/debug/dfpredict
"""

import logging
import os
import subprocess
import sys
import unittest

import boto3
from moto.server import ThreadedMotoServer

PROGRAM = sys.argv.pop(1)
KEY, SECRET, REGION = "AKIDOFTHETEST", "secret-of-the-test", "eu-west-1"
FOLDER = "modèles d'été/a b+c"
URL = "s3://team/" + FOLDER.replace("'", "''")
TOTAL = "SELECT sum(predicted_value) FROM predict_table('{}', '{}')"


class Shell(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
        server.start()
        cls.addClassCleanup(server.stop)
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        cls.s3 = boto3.client(
            "s3",
            endpoint_url=endpoint,
            region_name=REGION,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        cls.s3.create_bucket(
            Bucket="team", CreateBucketConfiguration={"LocationConstraint": REGION}
        )
        cls.environment = {
            "PATH": os.environ["PATH"],
            "CUDA_VISIBLE_DEVICES": "",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT": endpoint,
            "AWS_ALLOW_HTTP": "true",
        }

    def put(self, file, name):
        self.s3.upload_file(file, "team", f"{FOLDER}/{name}")
        return f"{URL}/{name}"

    def start(self, *options, **variables):
        command = [PROGRAM, "--quiet", "--format", "csv", *options]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, env=self.environment | variables, text=True, **pipes)

    def value(self, sql):
        with self.start() as shell:
            output, errors = shell.communicate(sql)
        self.assertEqual(shell.returncode, 0, errors)
        return output.splitlines()[-1]

    def error(self, sql, *options, **variables):
        with self.start(*options, **variables) as shell:
            _, errors = shell.communicate(sql)
        self.assertEqual(shell.returncode, 1, errors)
        self.assertNotIn(SECRET, errors)
        return errors

    def test_a_model_and_a_table_give_what_they_give_from_disk(self):
        files = ["models/diabetes_xgboost.json", "models/data/diabetes.parquet"]
        remote = [self.put(files[0], "trees"), self.put(files[1], "patients.parquet")]
        self.assertEqual(self.value(TOTAL.format(*remote)), self.value(TOTAL.format(*files)))

    def test_results_can_be_written_to_the_store(self):
        copy = "COPY (SELECT * FROM range(5)) TO 's3://team/out/rows.parquet'"
        self.assertEqual(self.value(f"{copy}; SELECT sum(value) FROM 's3://team/out/'"), "10")

    def test_the_files_beside_a_model_come_along(self):
        version = "SELECT version FROM model_info('{}')"
        model = self.put("models/onnx/external.onnx", "m.onnx")
        self.assertIn("external.onnx.data was not found", self.error(version.format(model)))
        self.put("models/onnx/external.onnx.data", "external.onnx.data")
        local = self.value(version.format("models/onnx/external.onnx"))
        self.assertEqual(self.value(version.format(model)), local)

    def test_an_encoder_is_read_from_a_folder(self):
        for folder, _, names in os.walk("models/tiny_encoder"):
            for name in names:
                self.put(f"{folder}/{name}", f"{folder}/{name}")
        embed = "SELECT embed('{}models/tiny_encoder', 'refund policy') AS v"
        self.assertEqual(self.value(embed.format(f"{URL}/")), self.value(embed.format("")))

    def test_a_replaced_object_serves_the_next_query(self):
        table = "models/data/diabetes.parquet"
        with self.start() as shell:
            for file in ["models/diabetes_xgboost.json", "models/diabetes_lightgbm.txt"] * 2:
                shell.stdin.write(TOTAL.format(self.put(file, "current"), table) + ";\n")
                shell.stdin.flush()
                _, total = shell.stdout.readline(), shell.stdout.readline()
                self.assertEqual(total.strip(), self.value(TOTAL.format(file, table)))

    def test_errors_name_the_url_and_the_cause(self):
        info = "SELECT * FROM model_info('{}')"
        for url in ["s3://team/none", "s3://nobody/none"]:
            self.assertIn(f"{url}: model not found", self.error(info.format(url)))
        sql = info.format(self.put("models/iris.safetensors", "iris"))
        self.assertIn("confined", self.error(sql, "--models-from", "s3://team/other"))
        for query in [sql, "SELECT * FROM 's3://team/t.parquet'"]:
            self.assertIn("set AWS_ALLOW_HTTP=true", self.error(query, AWS_ALLOW_HTTP="false"))


unittest.main()
