"""The error that says how to go on."""

from collections.abc import Sequence
from typing import Any

from bot.storage.values import Action
from engine.api.errors import InputError

Choice = tuple[str, Action]  # with its button's label


class Question(InputError):
    """Is shown with buttons, or takes a reply. `columns` are those of its `Offer`."""

    def __init__(self, message: str, offered: Sequence[Choice] = (), **columns: Any) -> None:
        super().__init__(message)
        self.offered, self.columns = offered, columns
