"""A model's files, from the hub or a folder: configuration, weights and fingerprint."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor

from engine.api.errors import InputError

_WANTED = ["config.json", "model*.safetensors", "model.safetensors.index.json"]
_TOKENIZERS = ["tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model"]
_WANTED += [*_TOKENIZERS, "merges.txt", "tokenizer_config.json", "chat_template.jinja"]


class Checkpoint:
    """Only JSON and safetensors are read, so a model cannot run code."""

    def __init__(self, name: str, setting: str = "STEERBOT_MODEL") -> None:
        """`setting` is what names it, for the message if it cannot be had."""
        self.name, self.shapes = name, dict[str, list[int]]()
        self.folder = _locate(name, setting)
        self.config: dict[str, Any] = json.loads((self.folder / "config.json").read_bytes())
        self._files: dict[str, tuple[Path, str]] = {}
        for path in sorted(self.folder.glob("model*.safetensors")):
            with safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    short = key.removeprefix("transformer.").removeprefix("model.")
                    self._files[short] = (path, key)
                    self.shapes[short] = file.get_slice(key).get_shape()
        self.parameters = sum(map(math.prod, self.shapes.values()))

    def __contains__(self, name: str) -> bool:
        return name in self.shapes

    def tensor(self, name: str, dtype: torch.dtype = torch.float32) -> Tensor:
        """One weight. A matrix may be a view of the file, and so must not be kept."""
        path, key = self._files[name]
        with safe_open(path, "pt") as file:
            weight: Tensor = file.get_tensor(key)
            return weight.to(dtype, copy=weight.dim() == 1)

    def stock(self, device: torch.device, dtype: torch.dtype) -> Any:
        """The model as transformers runs it, frozen."""
        from transformers import AutoModelForCausalLM, logging  # takes seconds to import

        logging.disable_progress_bar()
        with self._refusing("a causal model that transformers runs without remote code"):
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self.folder, dtype=dtype, use_safetensors=True, trust_remote_code=False,
                output_loading_info=True,
            )  # fmt: skip
            model, report = loaded
            if missing := report["missing_keys"]:  # which would be left as random numbers
                raise ValueError(f"it lacks {min(missing)}")
        return model.to(device).eval().requires_grad_(False)

    def tokenizer(self) -> Tokenizer:
        if (path := self.folder / "tokenizer.json").exists():
            return Tokenizer.from_file(str(path))
        from transformers import AutoTokenizer

        with self._refusing("a model whose tokenizer can be read: save a tokenizer.json with it"):
            converted: Any = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            tokenizer: Tokenizer = converted.backend_tokenizer
            return tokenizer

    @contextmanager
    def _refusing(self, wanted: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, ImportError, AttributeError, OSError) as error:
            cause = str(error).strip().splitlines()[0]
            raise InputError(f"STEERBOT_MODEL: {self.name} is not {wanted} ({cause})") from None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of one row of every matrix: the same for a copy, different for a fine-tune."""
        digest = hashlib.sha256()
        for name, (path, key) in sorted(self._files.items()):
            with safe_open(path, "pt") as file:
                weight = file.get_slice(key)
                shape = weight.get_shape()
                if len(shape) == 2 and name != "lm_head.weight":  # saved or not, when it is tied
                    digest.update(f"{name}{shape}".encode())
                    digest.update(weight[shape[0] // 2].float().numpy().tobytes())
        return digest.hexdigest()[:16]


def _missing(folder: Path) -> list[str]:
    index = folder / "model.safetensors.index.json"
    weights = {"model.safetensors"}
    if index.exists():
        weights = set(json.loads(index.read_bytes())["weight_map"].values())
    tokenizer = next((name for name in _TOKENIZERS if (folder / name).exists()), _TOKENIZERS[0])
    needed = ["config.json", tokenizer, *sorted(weights)]
    return [name for name in needed if not (folder / name).exists()]


def _locate(name: str, setting: str) -> Path:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _cached(name) or _download(name, setting)
    if missing := _missing(folder):
        hint = " Pickled weights are never loaded." if "model.safetensors" in missing else ""
        raise InputError(f"{setting}: {name} has no {' and no '.join(missing)}.{hint}")
    return folder


def is_downloaded(name: str) -> bool:
    return _cached(name) is not None


def _cached(name: str) -> Path | None:
    """A complete earlier download. Using it keeps start-up offline and the heads valid."""
    try:
        folder = Path(snapshot_download(name, allow_patterns=_WANTED, local_files_only=True))
    except (OSError, ValueError):
        return None
    # Version 0.1.0 did not fetch the file that this model keeps its chat template in.
    outdated = name.endswith("/SmolLM3-3B") and not (folder / "chat_template.jinja").exists()
    return None if outdated or _missing(folder) else folder


def _download(name: str, setting: str) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=_WANTED))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"{setting}: {name} is not a folder, and could not be downloaded ({cause})"
        ) from error
