"""How many texts, and how many of their tokens, the memory has room for."""

import torch

from engine.api.params import MAX_SAMPLES
from engine.decoding.kv_cache import bytes_per_token
from engine.decoding.step import buffer_bytes
from engine.model.model import Model
from engine.model.resources import total_memory

# For each parameter, with the embeddings and the transposed copies.
_WEIGHT_BYTES = {"int4": 1.0, "int8": 1.7, "fp16": 2.0, "fp32": 4.0}
_PROGRAM_BYTES = 10**9  # torch, the tokenizer and the guard


def _room(model: Model) -> int:
    """Half of the memory that the weights leave. The rest is for activations and the system."""
    network = model.fast_network
    if network.device.type == "cuda":
        torch.cuda.empty_cache()  # which still holds what loading used
        return torch.cuda.mem_get_info(network.device)[0] // 2
    weights = _WEIGHT_BYTES[network.precision] * model.checkpoint.parameters
    return max(0, total_memory() - _PROGRAM_BYTES - int(weights)) // 2


def cache_budget(model: Model) -> int:
    """In tokens."""
    return _room(model) // bytes_per_token(model.fast_network)


def affordable_slots(model: Model, on_cpu: int = MAX_SAMPLES) -> int:
    """A CPU gains little past 16 sequences, and a GPU past 64.

    On a CPU a slot takes memory only as it fills, so together they may be twice the budget.
    """
    network = model.fast_network
    full = _room(model) / (network.shape.context * bytes_per_token(network) + buffer_bytes(network))
    return max(1, min(on_cpu, int(2 * full)) if network.quantized else min(64, int(full)))
