"""The model that is taken when none is named."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from engine.api.catalog import SHIPPED, head_models
from engine.api.errors import InputError
from engine.decoding.capacity import affordable_rows
from engine.model.choosing import choose_model, other_models_heads, record_choice
from engine.model.devices import CPU, pick_device
from engine.model.metadata import Size
from engine.model.placement import place
from engine.model.resources import total_memory
from engine.model.writers import SMALL, STANDARD, WRITERS
from engine.serving import starting
from engine.serving.engine import Engine
from engine.serving.self_check import self_check
from engine.steering.heads import load_head
from tests.conftest import SMALL_MODEL, steerbot
from tests.engine.conftest import save_random_model

GPU = torch.device("cuda")
BASE_MODEL = "HuggingFaceTB/SmolLM2-360M"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a/memory.max": "4000", "a/b/memory.max": "max"}, 4000),
        ({"memory/memory.limit_in_bytes": "5000"}, 5000),
        ({"memory/memory.limit_in_bytes": "9223372036854771712"}, 100 * 100),
        ({}, 100 * 100),
    ],
)
def test_memory_is_the_least_of_the_machines_and_its_limits(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("os.sysconf", lambda _: 100)
    for name, content in (files | {"own": "0::/a/b"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert total_memory(tmp_path, tmp_path / "own") == expected


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets the gigabytes of a machine and of its GPU. Other programs hold one of the GPU's."""

    def equip(cpu, gpu=0):
        monkeypatch.setattr("engine.model.resources.total_memory", lambda: cpu * 10**9)
        monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: ((gpu - 1) * 10**9, gpu * 10**9))
        return GPU if gpu else CPU

    monkeypatch.setattr("engine.model.choosing.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("engine.model.choosing.is_downloaded", lambda _: False)
    monkeypatch.setattr("engine.model.placement.find_spec", lambda _: None)
    return equip


@pytest.mark.parametrize(
    ("cpu", "gpu", "expected"),
    [
        (4, 0, "1.7B"), (8, 0, "SmolLM3"), (512, 0, "SmolLM3"), (16, 4, "SmolLM3"), (16, 6, "1.7B"),
        (16, 8, "SmolLM3"), (16, 12, "4B-Instruct"), (16, 16, "8B"), (16, 24, "14B"),
        (16, 80, "14B"),
    ],
)  # fmt: skip
def test_the_default_follows_the_machine_and_says_why(machine, tmp_path, cpu, gpu, expected):
    writer, why, is_on_trial, _ = choose_model(machine(cpu, gpu), tmp_path)
    assert expected in writer.name and is_on_trial == (gpu > 8)
    memory = f"the GPU has {gpu}.0 GB" if gpu > 4 else f"this machine has {cpu}.0 GB"
    assert all(part in why for part in (writer.name, memory, f"of {writer.download:g} GB"))


@pytest.mark.parametrize("sign", ["record", "heads", "cache"])
def test_an_installation_keeps_its_model_and_is_told_once_of_a_better(machine, tmp_path, sign):
    if sign == "record":
        record_choice(choose_model(machine(16), tmp_path), tmp_path)
    elif sign == "heads":
        replace(load_head(SHIPPED / "style-569db97dcfa8f9b1.safetensors"), name="own").save(
            tmp_path
        )
    else:
        (tmp_path / "cache/SmolLM3-3B-569db97dcfa8f9b1-fp16-en").mkdir(parents=True)
    told = []
    for _ in range(2):
        record_choice(choice := choose_model(machine(16, 80), tmp_path), tmp_path)
        assert choice.writer == STANDARD and not choice.is_on_trial
        told.append(f"STEERBOT_MODEL={WRITERS[0].name}" in choice.why)
    assert told == [True, False]


def test_a_start_without_the_gpu_does_not_change_the_model_for_good(machine, tmp_path):
    chosen = []
    for gpu in (80, 0, 80):
        record_choice(choice := choose_model(machine(16, gpu), tmp_path), tmp_path)
        chosen.append(choice.writer)
    assert chosen == [WRITERS[0], STANDARD, WRITERS[0]]


@pytest.mark.parametrize("trouble", ["self-check", "download"])
@pytest.mark.slow
def test_a_larger_default_that_fails_gives_way_for_good(fitted_dir, monkeypatch, capsys, trouble):
    broken = save_random_model(fitted_dir / "broken", "llama") if trouble == "self-check" else "/no"
    writers = [WRITERS[0]._replace(name=broken, cpu_memory=0), STANDARD._replace(name=SMALL_MODEL)]
    monkeypatch.setattr("engine.model.writers.WRITERS", writers)
    monkeypatch.setattr(starting, "STANDARD", writers[1])
    options = starting.EngineOptions(None, "cpu", [fitted_dir / "heads"], candidates=1)
    for is_first in (True, False):
        engine, faults = starting.start_engine(options)
        said = capsys.readouterr().err
        assert engine.steering.model.checkpoint.name == SMALL_MODEL and not faults
        assert (f"in place of {broken}" in said) == is_first
        assert ("fails the self-check" in said) == (is_first and trouble == "self-check")


@pytest.mark.slow
def test_the_self_check_passes_a_tuned_model_and_finds_a_misread_template(tuned, monkeypatch):
    engine, model = Engine(tuned), tuned.model
    monkeypatch.setattr(model.store, "save", lambda name, inputs, value: value)
    assert self_check(engine, again=True) == []
    monkeypatch.setitem(model.templates, "en", model.templates["en"]._replace(ends=[5]))
    assert "chat template" in self_check(engine, again=True)[0]


@pytest.mark.slow
def test_models_lists_what_fits_with_its_download_and_languages(tmp_path):
    listed = steerbot(tmp_path, "models", model=SMALL.name, device="cpu").stdout
    assert f"{SMALL.name} (in use)\n  download:  3.4 GB" in listed and "read blind" in listed
    assert "languages: en" in listed and "not read" in listed and "14B" not in listed


SIZES = {"1.7B": Size(1711e6, 101e6), "3B": Size(3075e6, 263e6), "4B": Size(4022e6, 389e6)}
SIZES |= {"8B": Size(8918e6, 1074e6), "14B": Size(13945e6, 1342e6)}


def placed(size, device, is_fast=True):
    return place(
        SimpleNamespace(size=SIZES[size], name=size, refusal=InputError), device, is_fast=is_fast
    )


@pytest.mark.parametrize(
    ("size", "gpu", "bits", "expected"),
    [
        ("3B", 0, "", "int4"), ("1.7B", 0, "auto", "int8"), ("3B", 0, "8", "int8"),
        ("1.7B", 0, "4", "int4"), ("3B", 12, "", "fp16"), ("3B", 80, "8", "w8a16"),
        ("3B", 80, "4", "w8a16"), ("14B", 40, "", "fp16"), ("1.7B", 5, "", "w8a16"),
        ("3B", 7, "", "w8a16"), ("4B", 11, "", "w8a16"), ("8B", 15, "", "w8a16"),
        ("14B", 22, "", "w8a16"),
    ],
)  # fmt: skip
def test_a_model_gets_the_best_precision_that_fits(machine, monkeypatch, size, gpu, bits, expected):
    monkeypatch.setenv("STEERBOT_BITS", bits)
    assert placed(size, device := machine(16, gpu)) == (device, expected)


def test_a_small_card_takes_four_bits_or_gives_way_to_the_cpu(machine, monkeypatch, capsys):
    assert placed("14B", machine(16, 16)) == (CPU, "int4")
    assert "Using the CPU, since 14B needs 18.8 GB" in capsys.readouterr().err
    monkeypatch.setattr("engine.model.placement.find_spec", lambda _: True)
    assert placed("14B", machine(16, 16)) == (GPU, "w4a16")


def test_the_stock_path_stores_bf16_where_fp32_has_no_room_and_is_refused_below_that(machine):
    assert [placed("4B", machine(cpu), False).precision for cpu in (20, 10)] == ["fp32", "bf16"]
    with pytest.raises(InputError, match=r"needs 8\.8 GB of memory, and this machine has 8\.0"):
        placed("4B", machine(8), False)


def test_a_card_that_torch_has_no_kernels_for_gives_way_to_the_cpu(monkeypatch, capsys):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr("torch.ones", ones)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    assert pick_device("auto") == CPU and "TORCH=cu126" in capsys.readouterr().err


def test_a_small_machine_gets_fewer_rows(model, monkeypatch):
    def rows(megabytes):
        monkeypatch.setattr("engine.decoding.capacity.total_memory", lambda: megabytes * 10**6)
        return affordable_rows(model)

    assert 1 == rows(10) < rows(1300) < rows(8000) == 16


def test_an_operator_is_told_which_model_their_heads_need(fitted_dir):
    folder, shipped = fitted_dir / "heads", head_models([SHIPPED])
    fingerprints = {model: each for each, heads in shipped.items() for _, model in heads}
    assert other_models_heads(fingerprints[STANDARD.name], [folder]) is None  # a first start's

    style = load_head(SHIPPED / f"style-{fingerprints[BASE_MODEL]}.safetensors")
    for name in ("pirates", "sentiment"):
        replace(style, name=name).save(folder)
    advice = other_models_heads(fingerprints[STANDARD.name], [folder])
    assert "(pirates, sentiment)" in advice and f"STEERBOT_MODEL={BASE_MODEL}" in advice
    assert other_models_heads(fingerprints[BASE_MODEL], [folder]) is None
