"""Replays the step from CUDA graphs, with one copy to the GPU and one back."""

import torch
from torch import Tensor

from engine.decoding.step import Layout, Step


class Graphs:
    """All are captured at the start, so that no request waits for one. They share their memory."""

    def __init__(self, step: Step, idle: dict[Layout, Tensor]) -> None:
        """`idle` has harmless inputs for each layout."""
        self._device = step.cache.device
        self._captured: dict[Layout, tuple[Tensor, torch.cuda.CUDAGraph, Tensor]] = {}
        with torch.cuda.device(self._device), torch.no_grad():
            # The allocator reuses memory only on the stream that had it, and in pieces no larger.
            pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
            for layout in sorted(idle, reverse=True):
                inputs, graph = idle[layout].to(self._device), torch.cuda.CUDAGraph()
                stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream):
                    for _ in range(2):  # libraries set themselves up at a shape's first use
                        step(layout, inputs)
                with torch.cuda.graph(graph, pool, stream):
                    self._captured[layout] = inputs, graph, step(layout, inputs)
            torch.cuda.current_stream().wait_stream(stream)

    def __contains__(self, layout: Layout) -> bool:
        return layout in self._captured

    def replay(self, layout: Layout, inputs: Tensor) -> Tensor:
        static, graph, output = self._captured[layout]
        with torch.cuda.device(self._device):
            static.copy_(inputs)
            graph.replay()
            return output.cpu()
