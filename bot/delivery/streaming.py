"""Shows a reply while it grows: as a draft in private chats, elsewhere as one edited message."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from telegram.error import BadRequest, TelegramError

from bot.delivery.rendering import Text, as_text
from bot.delivery.sending import Buttons, Place

_TYPING_SECONDS = 5.0  # how long Telegram shows "typing"
_DRAFT_SECONDS = 25.0  # a draft is gone after 30
_GLANCE_SECONDS = 0.1


class Stream:
    def __init__(
        self, place: Place, message_id: int | None, remember: Callable[[int], Awaitable[None]]
    ) -> None:
        """`remember` is told of the message that the text goes into, for use after a restart."""
        self._place, self.message_id, self._remember = place, message_id, remember
        drafts = place.private and not message_id
        self._draft_id = secrets.randbelow(2**31 - 1) + 1 if drafts else None
        self.glance = _GLANCE_SECONDS  # between looks at the text. Longer, for a job far back.
        self._woken, self._over = asyncio.Event(), False

    def hurry(self) -> None:
        self.glance = _GLANCE_SECONDS
        self._woken.set()

    @asynccontextmanager
    async def previewing(
        self, latest: Callable[[], Text | None], buttons: Buttons
    ) -> AsyncIterator[None]:
        """Meanwhile, show `latest()` whenever the chat's rate limit has room to spare."""
        task = asyncio.ensure_future(self._follow(latest, buttons))
        try:
            yield
        finally:
            self._over = True
            self.hurry()
            await task  # not cancelled: a message in flight must be known to `finish`

    async def finish(self, text: Text | str, buttons: Buttons = None) -> None:
        """May be called again, to change what the message says."""
        place, (first, *rest) = self._place, as_text(text).pages()
        if place.inline_id:
            await place.edit(None, first, buttons)
            return
        if self.message_id is None or not await place.edit(self.message_id, first, buttons):
            self.message_id = await place.send(first, buttons)
        await self._remember(self.message_id)
        for page in rest:
            await self._remember(await place.send(page))

    async def _follow(self, latest: Callable[[], Text | None], buttons: Buttons) -> None:
        shown, due = None, 0.0
        while not self._over:
            self._woken.clear()
            text, now = latest(), time.monotonic()
            if (text != shown or now > due) and self._place.has_room:
                shown = text
                with suppress(TelegramError):  # a preview is never worth failing for
                    if text is None:
                        due = now + _TYPING_SECONDS
                        if not self._place.inline_id:
                            await self._place.typing()
                    else:
                        due = now + _DRAFT_SECONDS if self._draft_id else float("inf")
                        await self._preview(next(text.pages(4000)), buttons)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), self.glance)

    async def _preview(self, text: Text, buttons: Buttons) -> None:
        if self._draft_id:
            try:
                return await self._place.draft(self._draft_id, text)
            except BadRequest:  # TEXTDRAFT_PEER_INVALID
                self._draft_id = None
        if self.message_id is None and not self._place.inline_id:
            self.message_id = await self._place.send(text + " …", buttons, optional=True)
            await self._remember(self.message_id)
        else:
            await self._place.edit(self.message_id, text + " …", buttons, optional=True)
