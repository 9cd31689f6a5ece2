import json
import os
import shutil
import subprocess

import pytest

from tests.conftest import ROOT


@pytest.mark.parametrize(("status", "cpu"), [(0, False), (9, True)])
def test_make_takes_torchs_cpu_build_where_it_finds_no_gpu(tmp_path, status, cpu):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nexit {status}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    command = ["make", "--dry-run", "--always-make", "install"]
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert (b"+cpu" in subprocess.check_output(command, cwd=ROOT, env=path)) == cpu


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
def test_compose_passes_dotenv_on_but_keeps_secrets_from_workers(dotenv):
    shutil.copy(ROOT / "compose.yaml", dotenv.parent)
    dotenv.write_text(
        "STEERBOT_TOKEN=1:secret\nPOSTGRES_PASSWORD=secret\nSTEERBOT_BITS=8\nSTEERBOT_DATA_DIR=here"
    )
    services = json.loads(subprocess.check_output(["docker-compose", "config", "--format=json"]))
    bot, worker = (services["services"][name]["environment"] for name in ("bot", "worker"))
    assert bot["STEERBOT_BITS"] == worker["STEERBOT_BITS"] == "8"
    assert bot["STEERBOT_DATA_DIR"] == worker["STEERBOT_DATA_DIR"] == "/data"
    assert bot["STEERBOT_TOKEN"] == "1:secret" and "secret" not in str(worker.values())
