"""Steered text from a Python program, in its own process."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from engine.attributes import Attribute
from engine.catalog import DEFAULT_MODEL
from engine.errors import InputError
from engine.first_start import fit_missing
from engine.messages import Chunk, Failed, Request
from engine.model import Model
from engine.scheduler import Engine
from engine.steering import Steering
from engine.tuning import Tuning

__all__ = ["Attribute", "InputError", "Writer"]
_MOST_OWN = 3


class Writer:
    """One loaded model. It is for one thread, and writes one text at a time."""

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        device: str = "auto",
        heads: str | Path | None = None,
        language: str = "en",
        guard: bool = True,
    ) -> None:
        """`heads` is a folder of trained heads, where those fitted to a new model are kept too."""
        loaded = Model.load(model, device, code=language)
        with TemporaryDirectory() as scratch:
            folders = [Path(heads or scratch).expanduser()]
            fit_missing(loaded, folders)
            self._engine = Engine(Steering(loaded, folders, Tuning(), guarded=guard))
        self._ids = map(str, count())
        self._open: str | None = None
        self.pieces: list[str] = loaded.vocabulary.pieces  # each token's text

    def stream(
        self, prompt: str, *, attributes: Sequence[Callable[[], Attribute]] = (), **fields: Any
    ) -> Iterator[str]:
        """The continuation, a sentence at a time. `fields` are those of `steerbot generate`.

        Each of `attributes` makes an attribute model, which watches one text.
        """
        request = Request(next(self._ids), prompt, **fields)
        if len(attributes) > _MOST_OWN or (attributes and request.method == "paper"):
            raise InputError(f"attributes takes up to {_MOST_OWN}, and none with the method paper.")
        if self._open:
            self._engine.cancel(self._open)
        self._open = request.id
        self._engine.submit(request, attributes)
        try:
            while self._engine.busy:
                for event in self._engine.step():
                    if isinstance(event, Failed):
                        raise InputError(event.reason)
                    if isinstance(event, Chunk):
                        yield event.text
                    if self._open != request.id:
                        raise InputError("This stream was ended by a newer one of its writer.")
        finally:
            self._engine.cancel(request.id)

    def write(self, prompt: str, **fields: Any) -> str:
        return "".join(self.stream(prompt, **fields))
