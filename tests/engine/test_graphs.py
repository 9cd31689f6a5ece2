"""Capturing and replaying steps, with a mock of CUDA that needs no GPU."""

from unittest.mock import MagicMock

import torch
from engine.decoding.graphs import Graphs


def test_all_are_captured_at_once_largest_first_and_each_replay_reads_its_inputs(monkeypatch):
    cuda, output = MagicMock(), torch.zeros(1)
    step = MagicMock(return_value=output)
    step.cache.device = "cpu"
    # Like a real graph, this reads the very tensor that it was captured with.
    cuda.CUDAGraph().replay = lambda: output.copy_(2 * step.call_args.args[1])
    monkeypatch.setattr(torch, "cuda", cuda)

    graphs = Graphs(step, {size: torch.zeros(1) for size in (1, 16, 4)})
    assert [call.args[0] for call in step.call_args_list][::3] == [16, 4, 1]
    assert [graphs.replay(1, torch.tensor([x])).item() for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert (cuda.Stream.call_count, step.call_count) == (1, 9)
