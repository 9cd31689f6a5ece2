"""The model that is taken when none is named."""

from dataclasses import replace

import pytest
import torch

from engine.api.catalog import SHIPPED, head_models
from engine.decoding.capacity import affordable_rows
from engine.model.choosing import (
    LARGE_MODEL,
    SMALLER_MODEL,
    choose_model,
    choose_precision,
    other_models_heads,
)
from engine.model.resources import total_memory
from engine.steering.heads import load_head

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


@pytest.mark.parametrize(
    ("gigabytes", "model", "size"), [(8, LARGE_MODEL, "6.2 GB"), (4, SMALLER_MODEL, "3.4 GB")]
)
def test_the_choice_says_which_why_and_how_large(monkeypatch, gigabytes, model, size):
    monkeypatch.setattr("engine.model.choosing.memory_of", lambda _: gigabytes * 10**9)
    monkeypatch.setattr("engine.model.choosing.is_downloaded", lambda _: False)
    name, why = choose_model(torch.device("cpu"))
    assert name == model and all(part in why for part in (model, f"{gigabytes}.0 GB", size))


@pytest.mark.parametrize(
    ("bits", "parameters", "expected"),
    [("", 3e9, "int4"), ("auto", 1.7e9, "int8"), ("8", 3e9, "int8"), ("4", 1e8, "int4")],
)
def test_a_large_model_gets_four_bits_unless_told_otherwise(
    monkeypatch, bits, parameters, expected
):
    monkeypatch.setenv("STEERBOT_BITS", bits)
    assert choose_precision(torch.device("cpu"), parameters) == expected


def test_a_small_machine_gets_fewer_rows(model, monkeypatch):
    def rows(megabytes):
        monkeypatch.setattr("engine.decoding.capacity.total_memory", lambda: megabytes * 10**6)
        return affordable_rows(model)

    assert 1 == rows(10) < rows(1300) < rows(8000) == 16


def test_an_operator_is_told_which_model_their_heads_need(data_dir):
    folder, shipped = data_dir / "heads", head_models([SHIPPED])
    fingerprints = {model: each for each, heads in shipped.items() for _, model in heads}
    assert other_models_heads(fingerprints[LARGE_MODEL], [folder]) is None  # a first start's

    style = load_head(SHIPPED / f"style-{fingerprints[BASE_MODEL]}.safetensors")
    for name in ("pirates", "sentiment"):
        replace(style, name=name).save(folder)
    advice = other_models_heads(fingerprints[LARGE_MODEL], [folder])
    assert "(pirates, sentiment)" in advice and f"STEERBOT_MODEL={BASE_MODEL}" in advice
    assert other_models_heads(fingerprints[BASE_MODEL], [folder]) is None
