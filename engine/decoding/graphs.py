"""Replays the step from CUDA graphs, with one copy to the GPU and one back."""

from collections.abc import Callable

import torch
from torch import Tensor

from engine.decoding.step import Layout, Step

Replay = Callable[[Tensor], Tensor]


class Graphs:
    """One graph for each layout, captured when it is first needed. They share their memory."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._replays: dict[Layout, Replay] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, layout: Layout, inputs: Tensor) -> Tensor:
        with torch.cuda.device(self._step.cache.device):
            if layout not in self._replays:
                self._replays[layout] = self._capture(layout, inputs)
            return self._replays[layout](inputs)

    def _capture(self, layout: Layout, inputs: Tensor) -> Replay:
        """A step writes the same keys and values each time, so it can warm up on real inputs."""
        static = inputs.to(self._step.cache.device)  # the memory that every replay reads
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(2):
                self._step(layout, static)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool):
            output = self._step(layout, static)

        def replay(inputs: Tensor) -> Tensor:
            static.copy_(inputs)
            graph.replay()
            return output.cpu()

        return replay
