"""Downloads that fail, from a stand-in for the hub on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save

from bot.core.settings import load_settings
from engine.api.errors import InputError
from engine.model.checkpoint import Checkpoint

COMMIT, TOKEN = "a" * 40, "hf_made_up_token"
FILES = {"config.json": b"{}", "tokenizer.json": b"{ }"}
FILES["model.safetensors"] = save({"weight": torch.zeros(50, 50)})


class Hub(BaseHTTPRequestHandler):
    """It has owner/gated, which takes the token, and owner/open."""

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET" and not (self.server.cut and len(body) > 1000):
            self.wfile.write(body)

    def do_GET(self):
        name = self.path.rpartition("/")[2]
        if "owner/gated" not in self.path and "owner/open" not in self.path:
            self.answer(401, X_Error_Code="RepoNotFound")
        elif "/tree/" in self.path:
            tree = [{"type": "file", "path": n, "size": len(c), "oid": n} for n, c in FILES.items()]
            self.answer(200, json.dumps(tree).encode())
        elif self.path.startswith("/api/"):
            self.answer(200, json.dumps({"id": "owner/model", "sha": COMMIT}).encode())
        elif "gated" in self.path and self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401, X_Error_Code="GatedRepo")
        else:
            self.answer(200, FILES[name], ETag=f"{len(FILES[name]):040x}", X_Repo_Commit=COMMIT)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(dotenv, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.cut = False
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's own tries
        yield server
        server.shutdown()


def test_a_gated_model_needs_the_token_which_may_be_in_dotenv(hub, dotenv):
    with pytest.raises(InputError, match=r"is gated.*set HF_TOKEN"):
        Checkpoint("owner/gated")
    dotenv.write_text(f"HF_TOKEN={TOKEN}")
    load_settings()
    assert Checkpoint("owner/gated").parameters == 2500


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("SmolLM3-3B", "needs its owner"),
        ("owner/missing", "the hub does not offer it"),
        ("/no/such/folder", "neither a folder nor a name"),
        ("~no-such-user/model", "neither a folder nor a name"),
    ],
)
def test_a_wrong_name_is_told_apart(hub, name, cause):
    with pytest.raises(InputError, match=f"^STEERBOT_MODEL: {name} .*{cause}"):
        Checkpoint(name)


def test_a_cut_download_is_named_and_finished_at_the_next_start(hub):
    hub.cut = True
    with pytest.raises(InputError, match="not downloaded to the end"):
        Checkpoint("owner/open")
    hub.cut = False
    weights = Checkpoint("owner/open").folder / "model.safetensors"
    weights.write_bytes(FILES["model.safetensors"][:-1])
    with pytest.raises(InputError, match="cut short or damaged"):
        Checkpoint("owner/open")


def test_a_hub_that_is_down_is_named(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(InputError, match="the hub cannot be reached"):
        Checkpoint("owner/open")
