"""Replaying a step, with a stand-in for CUDA that needs no GPU."""

from unittest.mock import MagicMock

import torch

from engine.decoding.graphs import Graphs


def test_each_replay_reads_the_inputs_that_it_was_given(monkeypatch):
    cuda, output = MagicMock(), torch.zeros(1)
    step = MagicMock(return_value=output)
    step.cache.device = "cpu"
    # Like a real graph, this reads the very tensor that it was captured with.
    cuda.CUDAGraph().replay = lambda: output.copy_(2 * step.call_args.args[1])
    monkeypatch.setattr(torch, "cuda", cuda)

    graphs = Graphs(step)
    assert [graphs("layout", torch.tensor([x])).item() for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
