"""Real Redis and PostgreSQL servers on loopback, for as long as a test needs them."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

REDIS = shutil.which("redis-server") or shutil.which("valkey-server")
_DEBIAN = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
INITDB = shutil.which("initdb") or shutil.which("initdb", path=_DEBIAN)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Broker:
    """It stores nothing, so it restarts empty."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = [REDIS, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, cwd=tempfile.gettempdir()
        )
        for _ in range(500):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        raise RuntimeError("the broker did not start")

    def kill(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def postgresql():
    """Yields a function that makes an empty database and returns its URL."""
    programs, port = Path(INITDB).resolve().parent, free_port()
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run(
                [programs / program, *arguments],
                user=user,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        def create():
            name = f"test{time.time_ns()}"
            run("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "bot", name)
            return f"postgresql://bot@127.0.0.1:{port}/{name}"

        run("initdb", "-D", "data", "-U", "bot", "-A", "trust", "-E", "UTF8", "--no-sync")
        run(
            "pg_ctl",
            "-D",
            "data",
            "-l",
            "log",
            "-o",
            f"-h 127.0.0.1 -p {port} -k {folder} -F",
            "-w",
            "start",
        )
        try:
            yield create
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
