import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.conftest import ROOT, environment

pytestmark = pytest.mark.slow


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """steerbot alone in a new environment, which borrows this one's dependencies."""
    folder = tmp_path_factory.mktemp("install")
    source, venv = folder / "source", folder / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
        (target,) = (source / "dist").glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *command, cwd=source)
        target = f"git+{source.as_uri()}"
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(venv / "bin/python", "-m", "pip", "install", *options, target)
    shutil.rmtree(source)
    return venv


async def test_it_runs_outside_the_checkout(installed, data_dir, real_engine, processes, telegram):
    claimed = {path.name for path in installed.glob("lib/*/site-packages/*") if not path.suffix}
    assert claimed - {"__pycache__"} == {"bot", "engine"}
    assert len(list(installed.glob("lib/*/site-packages/*/py.typed"))) == 2
    script = "import engine.api.catalog as c; print(*c.SHIPPED.iterdir())"
    shipped = list(map(Path, run(installed / "bin/python", "-c", script, cwd=data_dir).split()))
    assert all(path.is_relative_to(installed) for path in shipped)
    assert {path.name for path in shipped} == {p.name for p in (ROOT / "engine/trained").iterdir()}

    program = installed / "bin/steerbot"
    assert re.fullmatch(r"steerbot \d+\.\d+\.\d+\n", run(program, "--version"))
    lines = "/topic space\nThe kitten\n"
    said = run(program, "chat", input=lines, cwd=data_dir, env=environment(data_dir))
    assert said.startswith("Topic: space\n\nThe kitten")
    processes.program = program
    telegram.clock.set_speed(1)
    await processes.bot()
    assert len(await telegram.ask(1, "The kitten")) > 50
    await telegram.ask(1, "/topic space")
    await telegram.ask(1, "The puppy")
    assert (await telegram.post(1, "/why"))["photo"].content.startswith(b"\x89PNG")
