"""Large work succeeds within a memory limit."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file, save_file

from ..interfaces import Shell
from .files import write

ENCODER = Path(__file__).parents[2] / "models/tiny_encoder"


@pytest.fixture
def within(program):
    def within(megabytes, sql):
        """The rows, if the whole process takes little more than its memory pool may."""
        with closing(Shell(program, "-m", f"{megabytes}M")) as shell:
            rows = shell.rows(f"SET datafusion.execution.target_partitions = 2;\n{sql}")
            status = Path(f"/proc/{shell.process.pid}/status").read_text()
        assert int(status.split("VmHWM:")[1].split()[0]) / 1024 < megabytes + 100
        return rows

    return within


def test_a_nearest_neighbour_join_of_long_vectors(within):
    rows = np.random.default_rng(0).standard_normal((2000, 4096), dtype=np.float32)
    write("t.parquet", id=np.arange(2000), v=pa.FixedSizeListArray.from_arrays(rows.ravel(), 4096))
    sql = """SELECT d.id FROM 't.parquet' q CROSS JOIN 't.parquet' d
        QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) <= 10
        ORDER BY q.id, d.id"""
    rows = rows.astype(np.float64)
    nearest = ((rows**2).sum(axis=1) - 2 * rows @ rows.T).argsort(axis=1)[:, :10]
    found = np.reshape(within(1024, sql), (2000, 10))
    # A few tenth neighbours are too close to the eleventh for 32-bit floats.
    assert (found == np.sort(nearest)).all(axis=1).sum() > 1980


def test_a_label_among_many_outputs(within):
    # Output n is 2nx - n², which is greatest where n is x.
    classes = np.arange(65_536, dtype=np.float32)
    tensors = {"0.weight": 2 * classes[:, None], "0.bias": -(classes**2)}
    save_file(tensors, "wide.safetensors", {"output": "none"})
    write("t.parquet", x=np.arange(4000) % 100)
    sql = "SELECT count(*) FROM 't.parquet' WHERE predict_label('wide.safetensors', x)::INT = x"
    assert within(256, sql) == [(4000,)]


def test_a_text_with_no_spaces(within, shell):
    first = f"SELECT embed('{ENCODER}', repeat('a', {{}}))[1]"
    assert within(256, first.format(20_000_000)) == shell.rows(first.format(200))


@pytest.mark.parametrize("text", ["'a b'", "text"])
def test_a_short_text_for_an_encoder_of_long_ones(within, shell, text):
    tokens, width = 16_384, 14_000
    folder = Path(shutil.copytree(ENCODER, "long"))
    config = json.loads((folder / "config.json").read_text())
    # Zeros that are added to the weights leave the results as they are.
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        is_inner = "intermediate" in name or name.endswith("output.dense.weight")
        shape = [
            width if is_inner and n == config["intermediate_size"] else n for n in tensor.shape
        ]
        shape[0] = tokens if "position_embeddings" in name else shape[0]
        tensors[name] = np.pad(tensor, [(0, n) for n in np.subtract(shape, tensor.shape)])
    save_file(tensors, folder / "model.safetensors")
    config |= {"max_position_embeddings": tokens, "intermediate_size": width}
    (folder / "config.json").write_text(json.dumps(config))
    options = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(
        json.dumps(options | {"model_max_length": tokens})
    )

    write("t.parquet", text=["a b"])
    sql = f"SELECT unnest(embed('{{}}', {text})) FROM 't.parquet'"
    np.testing.assert_allclose(
        within(256, sql.format(folder)), shell.rows(sql.format(ENCODER)), atol=1e-5
    )
