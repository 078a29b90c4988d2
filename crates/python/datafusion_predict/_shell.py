"""The `dfpredict` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would run only after the shell had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.shell(["dfpredict", *sys.argv[1:]])
