import gc
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock

# Tests run side by side, and spinning threads would starve them.
os.environ["OMP_NUM_THREADS"] = "1"

ROOT = Path(__file__).parent.parent
os.environ["HF_ASSETS_CACHE"] = str(ROOT / ".pytest_cache/assets")  # quantized weights and kernels
CASES = ROOT / "tests/cases"  # files as people really have them
SMALL_MODEL = "distilbert/distilgpt2"
STEERBOT = str(Path(sys.executable).with_name("steerbot"))
_FIT_CRITIC = f"""
import pathlib, sys
from engine.training.critic import Model, critic_path, fit_critic, marked_stories
model = Model.load("{SMALL_MODEL}")
critic = fit_critic(model, marked_stories(model)[:5], int).critic
critic.save(critic_path(pathlib.Path(sys.argv[1]), model.checkpoint.fingerprint), "")
"""


def pytest_addoption(parser):
    parser.addoption(
        "--data", type=Path, help="the folder of public data sets (docs/development.md)"
    )
    parser.addoption("--seeds", type=int, help="run each test marked `sampled` on so many seeds")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would scan all of torch and transformers


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("--seeds")
    if count and metafunc.definition.get_closest_marker("sampled"):
        metafunc.parametrize("seed_shift", range(0, 1000 * count, 1000), indirect=True)


@pytest.fixture(autouse=True)
def seed_shift(request):
    """What `--seeds` adds to this test's seeds. A forked bot finds it in its environment."""
    os.environ["SEED_SHIFT"] = str(shift := getattr(request, "param", 0))
    return shift


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    """The path of `.env`, for `load_settings` in this process, whose environment is put back."""
    monkeypatch.chdir(tmp_path)
    clean = {
        k: v for k, v in os.environ.items() if not re.match("(?i)STEERBOT_|HF_TOKEN|.*_PROXY", k)
    }
    with patch.dict(os.environ, clean, clear=True):
        yield tmp_path / ".env"


@pytest.fixture(scope="session")
def data(request):
    folder = request.config.getoption("--data")
    if folder is None:
        pytest.skip("needs the public data sets: pass --data")
    return folder


def environment(data_dir, **values):
    """The environment for a `steerbot` process, with none of the developer's own settings."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("STEERBOT_")}
    values = {"model": SMALL_MODEL, "data_dir": data_dir, "candidates": 1} | values
    clean["LANG"] = "C.UTF-8"
    return clean | {f"STEERBOT_{name.upper()}": str(value) for name, value in values.items()}


def steerbot(data_dir, *arguments, stdin="", **values):
    return subprocess.run(
        [STEERBOT, *map(str, arguments)],
        env=environment(data_dir, **values),
        cwd=data_dir,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.fixture(scope="session")
def heads():
    """A folder with the heads that the small model gets at its first start, and with a critic
    that is fitted to only a few stories, to save time. They are kept until the engine changes.
    """
    sources = sorted(path for path in (ROOT / "engine").rglob("*.*") if path.suffix != ".pyc")
    version = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + _FIT_CRITIC.encode())
    folder = ROOT / ".pytest_cache/first-start"
    done = folder / version.hexdigest()
    with FileLock(f"{folder}.lock"):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            result = steerbot(folder, "generate", "Hello", "--max-tokens=1")
            assert result.returncode == 0, result.stderr
            subprocess.run([sys.executable, "-c", _FIT_CRITIC, folder / "heads"], check=True)
            done.touch()
    return folder / "heads"


@pytest.fixture
def data_dir(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def fitted_dir(data_dir, heads):
    """The data folder with the small model's heads in it, which spares that model a first start."""
    shutil.copytree(heads, data_dir / "heads")
    return data_dir
