"""Real Redis and PostgreSQL servers and a SOCKS proxy, on loopback, while a test needs them."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, suppress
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


@asynccontextmanager
async def socks_proxy(password, port):
    """SOCKS5 (RFC 1928 and 1929) that takes every request to one local port. Yields its own."""

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
        writer.close()

    async def serve(reader, writer):
        await reader.read(512)
        writer.write(b"\5\2")
        if not (await reader.read(512)).endswith(bytes([len(password)]) + password.encode()):
            writer.write(b"\1\1")
            return writer.close()
        writer.write(b"\1\0")
        await reader.read(512)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield server.sockets[0].getsockname()[1]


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
