"""Who can use a cluster, and what reaches a terminal."""

import os
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from .. import interfaces
from .files import write

# What a client of HTTP/2 sends first. A server that accepts it answers with its settings.
GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
SETTINGS_FRAME = 4


def secret():
    return Path(os.environ["XDG_CONFIG_HOME"], "datafusion-predict/cluster-secret")


def is_served(address, encrypted=True, key=None):
    host, port = address.rsplit(":", 1)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if key:
        context.load_cert_chain(key)
    with socket.create_connection((host, int(port)), interfaces.LIMIT) as plain:
        try:
            with context.wrap_socket(plain) if encrypted else plain as stream:
                stream.sendall(GREETING)
                return stream.recv(9)[:4:3] == bytes([0, SETTINGS_FRAME])
        except (ssl.SSLError, ConnectionError):
            return False


def listening_ports(pid):
    sockets = {str(path.readlink()) for path in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path("/proc/net", name) for name in ["tcp", "tcp6"]]
    lines = [line for t in tables if t.exists() for line in t.read_text().splitlines()[1:]]
    rows = [row for row in map(str.split, lines) if f"socket:[{row[9]}]" in sockets]
    return [int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"]


def test_every_port_needs_the_secret(program, tmp_path):
    def start(name, *arguments):
        return interfaces.server(program, tmp_path, name, *arguments)

    with start("other", "scheduler", "--port", "0", "--secret", "other-secret"):
        pass
    with (
        start("scheduler", "scheduler", "--port", "0") as scheduler,
        start("executor", "executor", "--scheduler", scheduler.address) as executor,
    ):
        for server in [scheduler, executor]:
            (port,) = listening_ports(server.pid)
            address = f"127.0.0.1:{port}"
            assert is_served(address, key=secret())
            assert not is_served(address, key="other-secret")
            assert not is_served(address)
            assert not is_served(address, encrypted=False)


def test_a_client_with_another_secret_is_told_so(program, scheduler):
    command = [program, "--cluster", scheduler, "--secret", "mine", "-c", "SELECT 1"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1 and "secret" in run.stderr and "mine" in run.stderr
    Path("mine").chmod(0o644)
    assert "chmod 600" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_secret_and_the_files_of_stages_are_private(cluster):
    write("t.parquet", id=[1, 2])
    assert cluster.rows("SELECT id FROM 't.parquet' GROUP BY id ORDER BY id") == [(1,), (2,)]
    assert secret().stat().st_mode & 0o777 == 0o600
    folders = {f for f in Path(os.environ["TMPDIR"]).iterdir() if any(f.rglob("*.arrow"))}
    assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o700}


@pytest.mark.parametrize(
    "sql", ["SELECT '{}' AS cell", 'SELECT 1 AS "{}"', "SELECT ['{}'] AS list", "SELECT '{}'::INT"]
)
def test_a_terminal_gets_control_characters_as_text(program, sql):
    run = subprocess.run([program, "-c", sql.format("a\x1b[2Jb\rc\x9b")], capture_output=True)
    shown = (run.stdout + run.stderr).decode()
    assert "[2Jb" in shown
    assert not set(shown) & set("\x1b\r\x9b")
