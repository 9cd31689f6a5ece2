"""Logistic regression on rows kept in a temporary file, so that memory does not grow with them."""

from collections.abc import Iterator
from tempfile import TemporaryFile

import torch
import torch.nn.functional as F
from torch import Tensor

from engine.steering.heads import Probe

_PENALTY = 0.3  # the L2 penalty
_CHUNK_ROWS = 512  # read from the file at a time


class Rows:
    """A float32 matrix in a temporary file. Add all of the rows before reading any."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self.width = 0

    def add(self, rows: Tensor) -> None:
        self.width = rows.shape[1]
        self._file.write(rows.cpu().numpy().tobytes())

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows in chunks, each with its slice of the whole matrix."""
        self._file.seek(0)
        start = 0
        while content := bytearray(self._file.read(_CHUNK_ROWS * self.width * 4)):
            rows = torch.frombuffer(content, dtype=torch.float32).view(-1, self.width)
            yield slice(start, start + len(rows)), rows
            start += len(rows)

    def close(self) -> None:
        self._file.close()


def fit(rows: Rows, labels: Tensor, used: Tensor, penalty: float = _PENALTY) -> Probe:
    """Fit a class-balanced logistic regression to the rows where `used` is true."""
    count = int(used.sum())
    sizes = labels[used].bincount()
    mean = torch.stack([x[used[at]].sum(0) for at, x in rows]).sum(0) / count
    squares = torch.stack([(x[used[at]] - mean).square().sum(0) for at, x in rows]).sum(0)
    std = (squares / (count - 1)).sqrt() + 1e-6
    row_weights = used / sizes[labels] / len(sizes)
    weight = torch.zeros(len(sizes), rows.width, requires_grad=True)
    bias = torch.zeros(len(sizes), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def terms() -> Iterator[Tensor]:
        yield weight.square().sum() * penalty * rows.width / count
        for at, x in rows:
            logits = F.linear((x - mean) / std, weight, bias)
            yield F.cross_entropy(logits, labels[at], reduction="none") @ row_weights[at]

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = torch.zeros(())
        for term in terms():
            torch.autograd.backward(term)
            total += term.detach()
        return total

    optimizer.step(loss)
    scaled = weight.detach() / std
    return Probe(scaled, bias.detach() - scaled @ mean)


def auc(scores: Tensor, flags: Tensor) -> float:
    """The ROC AUC: the probability that a flagged row scores higher than an unflagged one."""
    return float((scores[flags, None] > scores[~flags]).float().mean())
