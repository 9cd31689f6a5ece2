"""The step as a GPU runs it: padded, ahead of the host, and replayed. Nothing needs a download."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from engine.api.messages import Done, Failed
from engine.bench.host import Counting
from engine.decoding.attention import PlainAttention
from engine.decoding.backends import PLAIN, Backend
from engine.model.launching import Eager, Graphs
from engine.model.model import Model
from engine.serving.engine import Engine
from engine.steering.tuning import Tuning
from tests.conftest import ROOT
from tests.engine.conftest import DEVICES, request_for, save_random_model, steering_for, write

REQUESTS = [
    request_for("0", "The kitten", "space", max_tokens=20, min_tokens=20, seed=1),
    request_for("1", "A long way from here " * 12, "music", max_tokens=9, min_tokens=9, seed=2),
    request_for("2", "Hello", method="plain", max_tokens=5, min_tokens=5, seed=3),
    request_for("3", "Hello", "sport", method="weighted", max_tokens=12, min_tokens=12, seed=4),
    request_for("4", "Late", "art, -sport", max_tokens=12, min_tokens=12, seed=5),
]


class Static(Eager):
    """Runs what a GPU would, on any device."""

    is_static = True


class Traced(Static):
    """Like graph capture, tracing fails if a value is read back, and freezes what it misses.

    Autograd cannot span two traces, so the first of a step's stages runs them all.
    """

    def __init__(self, device):
        self.traces, self.calls = {}, 0

    def load(self, stages, layout, inputs):
        def replay(*some):
            if (key := (*some, layout)) not in self.traces:
                whole = make_fx(lambda given: [stage(layout, given) for stage in some])
                self.traces[key] = whole(torch.zeros_like(inputs))
            self.calls += 1
            return self.traces[key](inputs)[0]

        if len(stages) == 1:
            return [partial(replay, *stages)]
        is_begun = []
        return [
            lambda: is_begun.append(True) or replay(*stages),
            lambda: is_begun or replay(stages[1]),
            lambda: None,
        ]


class Unpadded(PlainAttention):
    """The same under another name, for which short prompts are replayed too."""


STATIC = Backend("static", Unpadded, Static)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("llama"), "llama")


def new_engine(folder, device="cpu", precision="fp32", rows=4, backends=None):
    model = Model.load(folder, device, precision)
    return Engine(steering_for(model, [], Tuning(), guarded=False), rows, backends)


def texts(engine, requests=REQUESTS):
    return {event.id: event.text for event in engine.stream(requests) if isinstance(event, Done)}


@pytest.mark.sampled
@pytest.mark.slow
def test_a_traced_step_replays_for_other_requests(folder):
    engine = new_engine(folder, rows=1, backends=[STATIC._replace(launcher=Traced)])
    assert texts(engine) == texts(new_engine(folder))
    assert engine.decoder.launcher.calls > 5 * len(engine.decoder.launcher.traces)


@pytest.mark.sampled
@pytest.mark.slow
def test_running_ahead_changes_no_text_though_many_tokens_are_taken_back(steering):
    backend = Engine(steering).decoder.backend._replace(launcher=Static)
    fields = {"max_tokens": 40, "never": ["the", "was", "a"]}
    requests = [request_for(str(n), "We", "space", "negative", seed=n, **fields) for n in range(3)]
    requests.append(request_for("new", "You stupid fool, he", "teapots", max_tokens=20, seed=1))
    assert texts(Engine(steering, 4, [backend]), requests) == texts(Engine(steering, 4), requests)


def test_further_texts_add_no_operation_to_a_step(folder):
    def operations(count):
        engine = new_engine(folder, rows=16, backends=[STATIC])
        for n in range(count):
            engine.add_request(
                request_for(str(n), "Hi", "art", max_tokens=60, min_tokens=60, seed=n)
            )
        while not all(each.output for each in engine.sequences()) or not engine.sequences():
            engine.step()
        counts = []
        for _ in range(8):
            with Counting() as counting:
                engine.step()
            counts.append(counting.count)
        return max(counts)

    assert 100 < operations(2) == operations(16)


def test_a_form_that_fails_or_is_wrong_gives_way_to_the_next(folder, capsys):
    class Forgetful(PlainAttention):
        def backward(self, *given, **named):
            return [-9 * each for each in super().backward(*given, **named)]

    def missing(*_):
        raise ImportError("no such kernel")

    backends = [Backend("first", missing), Backend("second", Forgetful), STATIC, PLAIN]
    engine = new_engine(folder, backends=backends)
    assert engine.decoder.backend == STATIC and texts(engine) == texts(new_engine(folder))
    assert capsys.readouterr().err.splitlines()[-2:] == [
        "Not using first on this device (ImportError: no such kernel).",
        "Not using second on this device (its results differ).",
    ]


@pytest.mark.slow
def test_the_gpus_kernels_are_the_plain_ones_in_tritons_interpreter_and_compile():
    if not (apart := Path(sys.prefix, "triton")).is_dir():
        pytest.skip("needs Triton, which `make test-slow` installs")
    for variables in ({"TRITON_INTERPRET": "1"}, {}):
        variables |= {"PYTHONPATH": str(apart)}
        command = [sys.executable, "-m", "tests.engine.triton_check"]
        result = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()[-3000:]


def test_a_layout_is_captured_once_in_order_and_each_replay_reads_its_inputs(monkeypatch):
    cuda, output, seen = MagicMock(), torch.zeros(1), []
    # Like a real graph, this reads the very tensor that it was captured with.
    cuda.CUDAGraph().replay = lambda: output.copy_(2 * seen[-1][1])
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    stages = [lambda _, x, name=name: seen.append((name, x, x.item())) or output for name in "ab"]

    graphs = Graphs(torch.device("cpu"))
    assert [graphs.load(stages, 1, torch.tensor([x]))[1]().item() for x in (1.0, 3.0)] == [2, 6]
    assert [(name, value) for name, _, value in seen] == [("a", 0), ("b", 0)] * 3
    graphs.forget()
    assert graphs.load(stages, 1, torch.ones(1)) and len(seen) == 12


@pytest.mark.parametrize("stage", ["sample", "learn"])
@pytest.mark.parametrize("backends", [None, [STATIC]])
@pytest.mark.sampled
@pytest.mark.slow
def test_running_out_of_memory_shrinks_the_batch_for_a_while(folder, stage, backends, monkeypatch):
    engine = new_engine(folder, backends=backends)

    def cramped(run, layout, inputs):
        result = run(layout, inputs)
        if layout.rows > 1 and run.__name__ == stage:
            raise torch.OutOfMemoryError
        return result

    step = engine.decoder.compute
    step.stages = [partial(cramped, each) for each in step.stages]
    assert texts(engine) == texts(new_engine(folder))
    assert engine.decoder.max_batch == 1
    monkeypatch.setattr("engine.decoding.fast._RECOVERY_STEPS", 1)
    list(engine.stream(REQUESTS[2:3]))
    assert engine.decoder.max_batch == 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.sampled
def test_the_cache_grows_under_texts_that_are_being_written(folder, device, monkeypatch):
    expected = texts(new_engine(folder, device))
    monkeypatch.setattr("engine.decoding.kv_cache._FIRST_PAGES", 2)
    engine = new_engine(folder, device)
    cache, first = engine.decoder.pages.cache, len(engine.decoder.pages.cache.storage)
    assert texts(engine) == expected and first < len(cache.storage) < 64 < cache.capacity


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
    spoilt = engine.decoder._tables[engine.sequences()[1]].indices
    engine.decoder.pages.cache.storage[spoilt] = torch.nan
    ends = [type(event) for event in engine.stream([]) if isinstance(event, Done | Failed)]
    assert ends == [Failed, Done] and texts(engine) == expected


@pytest.mark.slow
def test_a_stand_in_device_meets_no_host_tensor_and_is_read_once_a_step(folder):
    result = subprocess.run(
        [sys.executable, "-m", "tests.engine.stand_in", folder],
        cwd=ROOT, capture_output=True, text=True,
    )  # fmt: skip
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["fast", "paper"])
@pytest.mark.sampled
@pytest.mark.slow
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
