"""`steerbot backup`: one consistent copy of the database, while the bot runs."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import URL

from engine.api.errors import InputError


def back_up(url: URL, target: Path) -> None:
    """The copy is private to its user, and appears under its name only once it is whole."""
    if target.exists():
        raise InputError(f"{target} exists already. Give a new file's name.")
    try:
        with TemporaryDirectory(dir=target.absolute().parent) as folder:
            partial = Path(folder) / "partial"
            partial.touch(0o600)
            (_sqlite if url.get_backend_name() == "sqlite" else _postgresql)(url, partial)
            partial.replace(target)
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"{target} was not written: {getattr(error, 'strerror', error)}."
        ) from None


def _sqlite(url: URL, target: Path) -> None:
    source = Path(url.database or "").absolute()
    if not source.is_file():
        raise InputError(f"There is no database at {source} yet.")
    with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)


def _postgresql(url: URL, target: Path) -> None:
    if not shutil.which("pg_dump"):
        raise InputError("pg_dump is not on the PATH. Install PostgreSQL's client programs.")
    # The password goes through the environment, where other users cannot see it.
    address = url._replace(drivername="postgresql", password=None).render_as_string()
    password = {"PGPASSWORD": url.password} if url.password else {}
    command = ["pg_dump", "--format=custom", f"--file={target}", f"--dbname={address}"]
    result = subprocess.run(command, env=os.environ | password, capture_output=True, text=True)
    if result.returncode:
        raise InputError(result.stderr.strip())
