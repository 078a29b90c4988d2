"""The `dfpredict` command that is installed with the package."""

import signal
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

COMMAND = Path(sys.executable).with_name("dfpredict")
ROOT = Path(__file__).parents[3]


def test_it_runs_the_quick_start():
    Path("models").symlink_to(ROOT / "models")
    printed = subprocess.check_output([COMMAND, "-f", ROOT / "examples/quickstart.sql"], text=True)
    assert "| setosa     | 50      |" in printed


def test_it_has_the_shells_exit_codes():
    assert subprocess.run([COMMAND, "-c", "SELECT nothing"], check=False).returncode == 1
    assert subprocess.run([COMMAND, "--nothing"], check=False).returncode == 2
    endless = "SELECT 1 AS started; SELECT max(value % 7) FROM range(1000000000000000)"
    with subprocess.Popen(
        [COMMAND, "--format", "csv", "-c", endless], stdout=subprocess.PIPE
    ) as shell:
        assert shell.stdout.readline() == b"started\n"
        shell.send_signal(signal.SIGINT)
        assert shell.wait(120) == 130


def test_the_wheel_holds_one_binary():
    large = [file.name for file in files("datafusion-predict") if (file.size or 0) > 1 << 20]
    assert large == ["_native.abi3.so"]
