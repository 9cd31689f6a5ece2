"""What a handler is given: what was sent or pressed, by whom and where, and the bot's services."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from telegram import CallbackQuery, Chat, Message, Update, User
from telegram.error import BadRequest, Forbidden

from bot.access import Access
from bot.delivery.rendering import Text
from bot.delivery.sending import Buttons, Place
from bot.i18n import _, language
from bot.jobs.queue import JobQueue
from bot.jobs.work import Workshop
from bot.languages import require_language
from bot.storage import preferences
from bot.storage.tables import Job, Json
from bot.throttle import Throttle
from engine.errors import InputError


@dataclass
class Services(Workshop):
    access: Access
    jobs: JobQueue
    throttle: Throttle = field(default_factory=Throttle)


@dataclass
class Call:
    services: Services
    update: Update
    key: str  # the id of whatever this call creates, the same if it is handled again
    sender: int
    name: str
    place: Place
    message: Message | None = None  # the one that was sent, or that has the pressed button
    command: str | None = None  # in lower case, without the slash, or a button's kind
    addressee: str | None = None  # the bot named after the command's @
    text: str = ""  # what follows the command or the button's kind, or else the whole text
    toast: str | None = None  # set by a handler, to be shown to whoever pressed

    @classmethod
    def of(cls, services: Services, update: Update, key: str) -> "Call | None":
        # Anonymous admins and channels share stand-in users: the real sender is then a chat.
        sender = (update.message and update.message.sender_chat) or update.effective_user
        if sender is None:
            return None
        call = cls(services, update, key, sender.id, _name(sender), Place(services.bot, sender.id))
        if update.message:
            call._locate(update.message)
            call._read(update.message)
        elif query := update.callback_query:
            if isinstance(query.message, Message):
                call._locate(query.message)
            call.command, _colon, call.text = (query.data or "").partition(":")
        elif asked := update.inline_query or update.chosen_inline_result:
            call.text = _storable(asked.query).strip()
        else:
            return None
        return call

    def _locate(self, message: Message) -> None:
        thread = message.message_thread_id if message.is_topic_message else None
        self.message = message
        self.place = Place(self.services.bot, message.chat_id, None if thread == 1 else thread)

    def _read(self, message: Message) -> None:
        text, entities = message.text or "", message.entities
        if message.document and (message.caption or "").lower().startswith("/bag"):
            text, entities = message.caption or "", message.caption_entities
        first = entities[0] if entities else None
        if first and first.type == first.BOT_COMMAND and first.offset == 0:
            self.command, _at, addressee = text[1 : first.length].lower().partition("@")
            self.addressee, text = addressee or None, text[first.length :]
        self.text, self.place.reply_to = _storable(text).strip(), message.message_id

    @property
    def query(self) -> CallbackQuery | None:
        return self.update.callback_query

    @property
    def replied_to(self) -> Message | None:
        """In a forum every message looks like a reply to its topic's creation, which is none."""
        earlier = self.update.message and self.update.message.reply_to_message
        return earlier if earlier and not earlier.forum_topic_created else None

    async def show(self, text: Text | str, buttons: Buttons = None) -> None:
        """In place of the message whose button was pressed, or else as an answer."""
        if not (
            self.query
            and self.message
            and await self.place.edit(self.message.message_id, text, buttons)
        ):
            await self.place.say(text, buttons)

    async def is_admin(self) -> bool:
        if self.sender == self.place.chat_id:  # a private chat, or an anonymous admin
            return True
        with suppress(BadRequest, Forbidden):
            admins = await self.place.bot.get_chat_administrators(self.place.chat_id)
            return any(admin.user.id == self.sender for admin in admins)
        return False

    async def require_being(self, owner: int) -> None:
        """What an anonymous admin asked for belongs to any admin."""
        if self.sender != owner and not (owner == self.place.chat_id and await self.is_admin()):
            raise InputError(_("That button is for someone else."))

    async def require_writable(self) -> None:
        await require_language(self.text, self.services.settings.languages)

    async def steering(self, user: int | None = None) -> Json:
        async with self.services.database.begin() as session:
            return await preferences.steering(session, user or self.sender)

    async def submit(
        self, kind: str, details: Json, lane: str | None = None, **columns: Any
    ) -> None:
        place = self.place
        fields = {
            "id": self.key, "kind": kind, "details": details | {"seed": secrets.randbits(31)},
            "lane": lane or f"{place.chat_id}:{place.thread_id}:{self.sender}",
            "bot_id": place.bot.id, "user_id": self.sender, "language": language.get(),
            "chat_id": place.chat_id, "thread_id": place.thread_id, "reply_to": place.reply_to,
        }  # fmt: skip
        await self.services.jobs.submit(Job(**fields | columns))


Handler = Callable[[Call], Awaitable[None]]


def _name(sender: User | Chat) -> str:
    return (
        _storable((sender.first_name or getattr(sender, "title", None) or "")[:64]).strip() or "?"
    )


def _storable(text: str) -> str:
    """PostgreSQL takes no NUL, and nothing takes half a surrogate pair."""
    return text.replace("\0", "").encode(errors="ignore").decode()
