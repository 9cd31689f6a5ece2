"""Holds the GPU's attention to the plain form: `python -m tests.engine.triton_check`.

With no GPU and TRITON_INTERPRET=1, it runs in Triton's interpreter. With neither, it is only
compiled, for two generations of card. Triton reads that variable once, so this takes a process.
"""

import os

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction, mangle_type

from engine.decoding.attention import PlainAttention
from engine.kernels.gpu_attention import GpuAttention


def results(kind, device, dtype, sharing, size):
    torch.manual_seed(0)
    cache, tables = torch.randn(40, 2, 2, 2, 16, size).to(dtype), torch.randperm(39).view(3, 13)
    positions = torch.tensor([0, 63, 200])
    cache[tables[0, 1:]] = torch.nan  # which lie past its end
    query, towards = torch.randn(2, 3, 2, sharing, size).to(device)
    key, value = torch.randn(2, 3, 2, size).to(device)
    attention = kind(cache := cache.to(device), tables.to(device), positions.to(device))
    output = attention.forward(1, query, key, value)
    return output, *attention.backward(1, query, towards), cache.nan_to_num()


def compile_only(kernel, *arguments, grid, warmup, **constants):
    signature = dict(zip(kernel.arg_names, map(mangle_type, arguments), strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    for capability in (80, 90):
        source = triton.compiler.ASTSource(kernel, signature, constants)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
        assert compiled.asm["cubin"] and compiled.metadata.shared < 99_000  # as a GeForce has


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not os.environ.get("TRITON_INTERPRET"):
        JITFunction.run = compile_only
        return results(GpuAttention, device, torch.float16, 4, 128)
    for case in [(torch.float16, 4, 128), (torch.float32, 1, 48), (torch.float16, 7, 64)]:
        found, expected = (results(kind, device, *case) for kind in (GpuAttention, PlainAttention))
        torch.testing.assert_close(found, expected, atol=0.02 if device == "cuda" else 1e-4, rtol=0)


if __name__ == "__main__":
    main()
