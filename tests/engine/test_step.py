"""The step as a GPU runs it: padded, traced once and replayed. Nothing here needs a download."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from engine.api.messages import Done
from engine.decoding.graphs import Graphs
from engine.model.model import Model
from engine.serving.engine import Engine
from engine.steering.tuning import Tuning
from tests.engine.conftest import (
    DEVICES,
    request_for,
    save_random_model,
    steering_for,
    write,
)

REQUESTS = [
    request_for("0", "The kitten", "space", max_tokens=20, min_tokens=20, seed=1),
    request_for("1", "A long way from here " * 12, "music", max_tokens=9, min_tokens=9, seed=2),
    request_for("2", "Hello", method="plain", max_tokens=5, min_tokens=5, seed=3),
    request_for("3", "Hello", "sport", method="weighted", max_tokens=12, min_tokens=12, seed=4),
    request_for("4", "Late", "art", max_tokens=12, min_tokens=12, seed=5),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("llama"), "llama")


def new_engine(folder, device="cpu"):
    return Engine(steering_for(Model.load(folder, device, "fp32"), [], Tuning(), guarded=False), 4)


def texts(engine):
    return {event.id: event.text for event in engine.stream(REQUESTS) if isinstance(event, Done)}


def test_a_traced_step_replays_for_other_requests(folder):
    """Like graph capture, tracing fails if a value is read back, and freezes what it misses."""
    engine, traces, calls = new_engine(folder), {}, []

    def replay(layout, orders):
        if layout not in traces:
            traces[layout] = make_fx(lambda inputs: engine.decoder.compute(layout, inputs))(orders)
        calls.append(layout)
        return traces[layout](orders)

    engine.decoder.padded, engine.decoder.run = True, replay
    assert texts(engine) == texts(new_engine(folder))
    assert any(layout.with_gradient for layout in traces)
    assert len(calls) > 3 * len(traces)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_graphs_write_what_the_cpu_writes(folder):
    engine = new_engine(folder, "cuda")
    assert isinstance(engine.decoder.run, Graphs)
    assert texts(engine) == texts(new_engine(folder))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("padded", [False, True])
def test_running_out_of_memory_shrinks_the_batch_and_loses_nothing(folder, device, padded):
    engine = new_engine(folder, device)

    def cramped(layout, orders):
        output = engine.decoder.compute(layout, orders.to(device)).cpu()
        if len(orders) > 1:
            raise torch.OutOfMemoryError
        return output

    engine.decoder.padded, engine.decoder.run = padded, cramped
    assert texts(engine) == texts(new_engine(folder))
    assert engine.decoder.max_batch == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["fast", "paper"])
def test_every_architecture_writes_exactly_as_many_tokens_as_asked(random_model, method, device):
    steering = steering_for(Model.load(random_model, device), [], Tuning(), guarded=False)
    request = {
        "prompt": "word " * 300,
        "topic": "space",
        "max_tokens": 6,
        "min_tokens": 6,
        "method": method,
    }
    assert [result.tokens for result in write(steering, request, request | {"prompt": "A"})] == [
        6,
        6,
    ]
