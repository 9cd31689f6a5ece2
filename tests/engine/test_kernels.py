"""The CPU's kernels, against torch."""

import os
import subprocess
import sys

import llvmlite.binding
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.decoding.attention import PagedBatch, PlainAttention
from engine.kernels.attention import CpuAttention
from engine.kernels.packing import pack
from engine.kernels.processor import INSTRUCTION_SETS, instruction_set_for
from engine.kernels.products import PackedProduct
from tests.conftest import ROOT
from tests.engine.conftest import save_random_model


@settings(max_examples=30)
@given(st.integers(1, 30), st.integers(20, 90), st.integers(20, 200), st.sampled_from([1, 2]))
def test_a_product_is_close_and_a_rows_does_not_depend_on_its_neighbours(
    rows, outputs, inputs, planes
):
    torch.manual_seed(0)
    weight, x = torch.randn(outputs, inputs), torch.randn(rows, inputs) * 10 ** torch.randn(rows, 1)
    x[1:2] = 0
    product = PackedProduct(pack(weight, torch.rand(inputs) + 1, planes))
    assert (product(x) - x @ weight.T).norm() < {1: 0.15, 2: 0.02}[planes] * (x @ weight.T).norm()
    assert torch.equal(product(x), torch.cat([product(row[None]) for row in x]))
    assert torch.equal(product(x), product.skipping_zeros(x))


@pytest.mark.parametrize("planes", [1, 2])
def test_the_largest_weights_and_activations_do_not_overflow(planes):
    weight, x = torch.ones(16, 64) * torch.arange(-8, 8)[:, None], torch.ones(2, 64)
    weight[:, 0], x[1] = -weight[:, 0], -1
    product = PackedProduct(pack(weight, torch.ones(()), planes))
    torch.testing.assert_close(product(x), x @ weight.T, rtol=0.05, atol=1e-6)


def test_each_processor_gets_its_fastest_form():
    cases = {
        "AVX-512 VNNI": ("znver5", "+ssse3,+avx2,+avx512bw,+avxvnni,+avx512vnni"),
        "AVX-VNNI": ("alderlake", "+ssse3,+avx2,-avx512vnni,+avxvnni"),
        "SSSE3": ("nehalem", "+ssse3,-avx2"),
        "Arm's dot product": ("apple-m1", ""),
        "general vector code": ("cortex-a72", "+neon,-dotprod"),
    }
    assert [instruction_set_for(*each).name for each in cases.values()] == list(cases)


@pytest.mark.slow
def test_each_form_that_this_processor_can_run_gives_the_same_products():
    script = (
        "import torch; from engine.kernels import packing, products; torch.manual_seed(0);"
        "packed = packing.pack(torch.randint(-8, 9, (40, 96)).float(), torch.ones(()), 2);"
        "print(*products.PackedProduct(packed)(torch.randn(11, 96)).flatten().tolist())"
    )

    def products(**variables):
        command, variables = [sys.executable, "-c", script], os.environ | variables
        output = subprocess.check_output(command, cwd=ROOT, env=variables)
        return torch.tensor([float(number) for number in output.split()])

    native, present = products(), llvmlite.binding.get_host_cpu_features()
    for feature in ["", *(f"+{name}" for name in INSTRUCTION_SETS if present.get(name))]:
        found = products(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=feature)
        assert (found - native).norm() < 0.01 * native.norm(), feature


@pytest.mark.parametrize("kind", [CpuAttention, PlainAttention])
@settings(max_examples=20)
@given(st.integers(0, 150), st.integers(1, 7), st.sampled_from([16, 48, 64, 128]))
def test_attention_and_its_gradients_are_torchs(kind, position, sharing, size):
    torch.manual_seed(0)
    cache, past = torch.full((12, 2, 2, 2, 16, size), torch.nan).bfloat16(), position + 1
    query, table = torch.randn(past, 2 * sharing, size) * 3, torch.randperm(12)[None]
    key, value = torch.randn(2, past, 2, size).bfloat16().float()

    def attend(positions, *heads):
        attention = kind(cache, table.repeat(len(positions), 1), positions)
        return PagedBatch(attention, positions).attend(1, *heads, 0)

    attend(torch.arange(past), query, key, value)
    given = [each.requires_grad_() for each in (query, key, value)]
    ours = attend(torch.tensor([position]), *(each[-1:] for each in given)).flatten()
    q, k, v = (each.transpose(0, 1) for each in given)
    expected = F.scaled_dot_product_attention(q[:, -1:], k, v, enable_gqa=True).flatten()
    towards = torch.randn_like(ours)
    found, wanted = (
        [y, *(g[-1] for g in torch.autograd.grad(y, given, towards))] for y in (ours, expected)
    )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_kernels_round_alike_when_compiled_and_when_read_from_disk(tmp_path):
    script = """
import hashlib, sys
from tests.engine.test_step import new_engine
from tests.engine.test_gpu import forked_and_rewound
steps = forked_and_rewound(new_engine(sys.argv[1], "cpu", "int4", rows=16))
print(hashlib.sha256(steps.numpy().tobytes()).hexdigest())
"""
    save_random_model(tmp_path / "model", "smollm3")
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script, tmp_path / "model"],
            cwd=ROOT,
            env=os.environ | {"HF_ASSETS_CACHE": str(tmp_path / "cache")},
        )
        for _ in range(2)
    )
    assert any((tmp_path / "cache").rglob("layer.*")), "The first run kept no kernel."
    assert first == second
