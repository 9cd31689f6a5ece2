"""llama.cpp on the same weights at Q8_0, where it and the `gguf` package are installed."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import torch

from engine.bench.trial import Timing, Trial
from engine.model.checkpoint import Checkpoint

_PROGRAM = "llama-batched-bench"
_SIZES = {
    "gpt2": ("n_layer", "n_embd", "n_head", "n_positions"),
    "llama": ("num_hidden_layers", "hidden_size", "num_attention_heads", "max_position_embeddings"),
}


def is_available(checkpoint: Checkpoint) -> bool:
    return (
        bool(shutil.which(_PROGRAM) and find_spec("gguf"))
        and checkpoint.config["model_type"] in _SIZES
    )


def convert(checkpoint: Checkpoint, path: Path) -> None:
    """The file is for timing alone: it has no tokenizer, and rotary heads keep our order."""
    import gguf

    config, kind = checkpoint.config, checkpoint.config["model_type"]
    layers, width, heads, context = (config[key] for key in _SIZES[kind])
    writer = gguf.GGUFWriter(path, kind)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_context_length(context)
    writer.add_feed_forward_length(config.get("intermediate_size") or 4 * width)
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    architecture = gguf.MODEL_ARCH.GPT2 if kind == "gpt2" else gguf.MODEL_ARCH.LLAMA
    names = gguf.get_tensor_name_map(architecture, layers)
    for name in checkpoint:
        theirs = names.get_name(name, (".weight", ".bias")) or names.get_name(
            f"model.{name}", (".weight",)
        )
        if theirs is None or name.endswith("attn.bias") and ".c_" not in name:  # noqa: RUF021
            continue
        weight = checkpoint.tensor(name)
        array = (weight.T if weight.dim() == 2 and ".c_" in name else weight).contiguous().numpy()
        if array.ndim == 2 and name != "wpe.weight":
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(theirs, gguf.quants.quantize(array, q8), raw_dtype=q8)
        else:
            writer.add_tensor(theirs, array.copy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def timed(path: Path, trial: Trial) -> Timing:
    """Its own benchmark program, which samples nothing."""
    options = {
        "-m": path, "-t": torch.get_num_threads(), "-npl": trial.rows, "-ntg": trial.tokens,
        "-npp": trial.prompt_tokens or 4, "-c": 4096, "--output-format": "jsonl",
    }  # fmt: skip
    command = [_PROGRAM, *(str(part) for option in options.items() for part in option)]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = (output.stdout + output.stderr).splitlines()
    figures = json.loads(next(line[line.index("{") :] for line in lines if '"speed_tg"' in line))
    return Timing(figures["speed_tg"], figures["t_pp"])
