"""An error from a cluster reads like the same error without one."""

from pathlib import Path

import pytest

from ..interfaces import Refused
from .files import vectors, write

# An executor names a model by its absolute path.
IRIS = Path(__file__).parents[2] / "models/iris.safetensors"


@pytest.mark.parametrize(
    "expression",
    [
        "1 / (id - 2)",
        "name::INT",
        "l2_distance(v, [1, 2])",
        f"predict('{IRIS}', v)",
        "log_loss(id, 0.5)",
    ],
)
def test_the_message_is_the_same(shell, cluster, expression):
    write("t.parquet", id=[1, 2], name=["1", 'a "b"\\'], v=vectors([[1, 2], [1, 2, 3]]))
    messages = []
    for db in [shell, cluster]:
        with pytest.raises(Refused) as refusal:
            db.rows(f"SELECT {expression} FROM 't.parquet'")
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]
