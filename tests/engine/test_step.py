"""The step as a GPU runs it: padded, traced once and replayed. Nothing here needs a download."""

import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from engine.api.messages import Done, Failed
from engine.model.model import Model
from engine.serving.engine import Engine
from engine.steering.tuning import Tuning
from tests.conftest import ROOT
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


def new_engine(folder, device="cpu", precision="fp32", slots=4):
    model = Model.load(folder, device, precision)
    return Engine(steering_for(model, [], Tuning(), guarded=False), slots)


def texts(engine, requests=REQUESTS):
    return {event.id: event.text for event in engine.stream(requests) if isinstance(event, Done)}


@pytest.mark.sampled
def test_a_traced_step_replays_for_other_requests(folder):
    """Like graph capture, tracing fails if a value is read back, and freezes what it misses."""
    engine, traces, calls = new_engine(folder), {}, []

    def replay(layout, orders):
        if layout not in traces:
            traces[layout] = make_fx(lambda inputs: engine.decoder.compute(layout, inputs))(orders)
        calls.append(layout)
        return traces[layout](orders)

    engine.decoder.run = replay
    assert texts(engine) == texts(new_engine(folder))
    assert any(layout.with_gradient for layout in traces)
    assert len(calls) > 3 * len(traces)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_graphs_write_what_the_cpu_writes(folder):
    engine, requests = new_engine(folder, "cuda"), [*REQUESTS[:3], REQUESTS[4]]  # not `weighted`
    engine.decoder.compute.network = None  # so that only a captured step can run
    assert texts(engine, requests) == texts(new_engine(folder), requests)


def watched(engine, watch):
    """`watch` sees each step's layout once it has run."""
    run = engine.decoder.run
    engine.decoder.run = lambda layout, inputs: (run(layout, inputs), watch(layout))[0]
    return engine


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.sampled
def test_running_out_of_memory_shrinks_the_batch_for_a_while(folder, device, monkeypatch):
    def cramped(layout):
        if layout.rows > 1:
            raise torch.OutOfMemoryError

    engine = watched(new_engine(folder, device), cramped)
    assert texts(engine) == texts(new_engine(folder))
    assert engine.decoder.max_batch == 1
    monkeypatch.setattr("engine.decoding.fast._RECOVERY_STEPS", 1)
    list(engine.stream(REQUESTS[2:3]))
    assert engine.decoder.max_batch == 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.sampled
def test_kept_stories_do_not_widen_a_padded_step(folder, device):
    def request(story, text="A long way from here " * 12):
        return request_for(story or "", text, "art", story=story, max_tokens=6, seed=1)

    engine, layouts = new_engine(folder, device, slots=8), []
    first = [list(engine.stream([request(str(story))]))[-1].text for story in range(6)]
    watched(engine, layouts.append)
    list(engine.stream([request(None, "Hello")]))
    assert [list(engine.stream([request(story)]))[-1].text for story in "05"] == first[:2]
    assert {layout.rows for layout in layouts} == {1}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", None])
@pytest.mark.sampled
def test_a_number_that_is_not_finite_fails_one_text_and_no_later_one(folder, device, precision):
    engine = new_engine(folder, device, precision)
    texts(engine)  # Topics are now worked out, so later runs batch alike. In fp16 that matters.
    expected = texts(engine)
    for request in REQUESTS[:2]:
        engine.add_request(request)
    while len([each for each in engine.sequences() if each.output]) < 2:
        engine.step()
    engine.decoder.compute.cache.storage[0] = torch.nan
    ends = [type(event) for event in engine.stream([]) if isinstance(event, Done | Failed)]
    assert ends == [Failed, Done] and texts(engine) == expected


def test_a_stand_in_device_meets_no_host_tensor_and_is_read_once_a_step(folder):
    result = subprocess.run(
        [sys.executable, "-m", "tests.engine.stand_in", folder],
        cwd=ROOT, capture_output=True, text=True,
    )  # fmt: skip
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["fast", "paper"])
@pytest.mark.sampled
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
