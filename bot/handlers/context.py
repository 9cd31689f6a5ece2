"""What a handler is given: what was sent or pressed, by whom and where, and the bot's services."""

import re
from asyncio import Event
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy.ext.asyncio import AsyncSession
from telegram import CallbackQuery, Chat, Document, Message, Update, User
from telegram.error import BadRequest, Forbidden, TelegramError

from bot.delivery.rendering import Text
from bot.delivery.sending import Destination, Keyboard
from bot.delivery.transport import briefly
from bot.handlers.access import Access, Throttle
from bot.jobs.queue import JobQueue, new_job
from bot.jobs.runner import AnyRunner, JobContext, Payload, Screened
from bot.jobs.screening import ScreenPayload
from bot.locale.i18n import _, language
from bot.locale.languages import language_of, require_language, usual_language
from bot.storage import preferences
from bot.storage.languages import LanguageMemory
from bot.storage.tables import JobState, Json, Offer, Story
from bot.storage.values import Action, Aim, SteeringSettings, storable
from bot.storage.wiping import Wiper
from bot.stories.lines import MAX_TEXT
from engine.api.errors import InputError

Choice = tuple[str, Action]  # a button's label, and its action


class Question(InputError):
    """An error that the router shows as an offer. `columns` are set on its `Offer` row."""

    def __init__(self, message: str, offered: Sequence[Choice] = (), **columns: Any) -> None:
        super().__init__(message)
        self.offered = offered
        self.columns = columns


@dataclass
class Services(JobContext):
    access: Access
    jobs: JobQueue
    wiper: Wiper
    languages: LanguageMemory
    perform: Callable[["Context", Action], Awaitable[None]]
    throttle: Throttle = field(default_factory=Throttle)


@dataclass
class Context:
    services: Services
    update: Update
    raw: Json  # the update as Telegram sent it
    key: str  # the id of whatever this update creates, the same if it is handled again
    sender: int
    name: str
    chat: Destination
    message: Message | None = None  # the message that was sent, or that has the pressed button
    command: str | None = None  # in lower case, without the slash
    addressee: str | None = None  # the bot named after the command's @
    text: str = ""  # what follows the command, or else the whole text
    file: Document | None = None  # the file that was sent, or that a button's action is about
    caption: str = ""  # the file's caption, unless that is a command
    mentions_bot: bool = False  # the mention itself has been removed from `text`
    awaited: Offer | None = None  # in a private chat, the question that was asked just before
    aim: Aim | None = None  # the story and turn in question, stored with any offer that follows
    agreed: bool = False  # whether this action has been confirmed, or agreed to by the players
    screened: Screened | None = None  # the model's classification of the text, if it has been read
    toast: str | None = None  # set by a handler, to be shown to whoever pressed
    counted: bool = False  # whether this update has been counted against the sender's rate limit
    _answered: Event = field(default_factory=Event)  # shared with the copies of this context

    @classmethod
    def of(cls, services: Services, update: Update, raw: Json, key: str) -> "Context | None":
        # Anonymous admins and channels share stand-in users: the real sender is then a chat.
        sender = (update.message and update.message.sender_chat) or update.effective_user
        if sender is None:
            return None
        private = Destination(services.bot, sender.id)
        context = cls(services, update, raw, key, sender.id, name_of(sender), private)
        if update.message:
            context._locate(update.message)
            context._read(update.message)
        elif query := update.callback_query:
            if isinstance(query.message, Message):
                context._locate(query.message)
        elif asked := update.inline_query or update.chosen_inline_result:
            context.text = storable(asked.query).strip()
        elif change := update.my_chat_member:
            context.chat = Destination(services.bot, change.chat.id)
        else:
            return None
        context.chat.fairness_key = sender.id
        return context

    def _locate(self, message: Message) -> None:
        thread = message.message_thread_id if message.is_topic_message else None
        self.message = message
        self.chat = Destination(self.services.bot, message.chat_id, None if thread == 1 else thread)
        if message.message_thread_id and not thread:  # a channel post's comments: stay among them
            self.chat.reply_to = message.message_id

    def _read(self, message: Message) -> None:
        text = message.text or message.caption or ""
        entities = message.entities or message.caption_entities
        first = entities[0] if entities else None
        if first and first.type == first.BOT_COMMAND and first.offset == 0:
            self.command, _at, addressee = text[1 : first.length].lower().partition("@")
            self.addressee = addressee or None
            text = text[first.length :]
        else:
            own_name = rf"(?<!\w)@{re.escape(self.services.bot.username)}\b[,:]? *"
            text, count = re.subn(own_name, "", text, flags=re.IGNORECASE)
            self.mentions_bot = bool(count)
        self.text = storable(text).strip()
        self.chat.reply_to = message.message_id
        self.file = file_of(message)
        if self.file and not self.command:
            self.caption = self.text
            self.text = ""

    @property
    def query(self) -> CallbackQuery | None:
        return self.update.callback_query

    @property
    def replied_to(self) -> Message | None:
        """The message replied to, unless it only starts a forum topic or a post's comments."""
        earlier = self.update.message and self.update.message.reply_to_message
        is_thread_start = earlier and (earlier.forum_topic_created or earlier.is_automatic_forward)
        return None if is_thread_start else earlier

    @property
    def replies_to_bot(self) -> bool:
        earlier = self.replied_to
        return bool(earlier and earlier.from_user and earlier.from_user.id == self.chat.bot.id)

    @property
    def quoted(self) -> str:
        """The part that a reply quotes, or else the whole text of the message replied to."""
        if quote := self.update.message and self.update.message.quote:
            return storable(quote.text).strip()
        earlier = self.replied_to
        return storable((earlier and (earlier.text or earlier.caption)) or "").strip()

    @property
    def title(self) -> str | None:
        """The group's title, or None in a private chat."""
        chat = self.update.effective_chat
        return name_of(chat) if chat and chat.title and not self.chat.private else None

    @property
    def name_in_group(self) -> str:
        return "" if self.chat.private else self.name

    def step(self, number: int) -> "Context":
        """Return a copy with its own key, for an update that creates several jobs or offers."""
        return replace(self, key=f"{self.key}-{number}")

    def stop_quoting(self) -> None:
        """Stop sending answers as replies, except in a post's comments, where they must be."""
        message = self.message
        if not (message and message.message_thread_id and not message.is_topic_message):
            self.chat.reply_to = None

    def jobs_here(self) -> list[AnyRunner]:
        """Return the open jobs of this chat or forum topic."""
        return self.services.jobs.runners(lambda job: (job.chat_id, job.thread_id) == self.chat.key)

    def unwritten(self, lane: str, kind: str) -> list[AnyRunner]:
        """Return other updates' jobs of this lane and kind that have no outcome yet."""
        wanted = (lane, kind, JobState.WAITING)
        return self.services.jobs.runners(
            lambda job: (job.lane, job.kind, job.state) == wanted and job.id != self.key
        )

    def begin(self) -> AbstractAsyncContextManager[AsyncSession]:
        """Begin a database transaction."""
        return self.services.database.begin()

    async def show(self, text: Text | str, markup: Keyboard = None) -> int:
        """Edit the message whose button was pressed, or else send a new one. Return its id."""
        pressed = self.query and self.message
        if pressed and await self.chat.edit(pressed.message_id, text, markup):
            return pressed.message_id
        return await self.chat.say(text, markup)

    async def tell(self, text: str) -> None:
        """Show the text as a toast after a button press, or else send it as a message."""
        self.toast = text
        if not self.query:
            await self.chat.say(text)

    async def answer(self, link: str | None = None) -> None:
        """Answer the callback query, once, with the toast or with a link to open."""
        if self.query and not self._answered.is_set():
            self._answered.set()
            self.chat.on_call()
            with suppress(TelegramError):  # "query is too old"
                await self.query.answer(self.toast and self.toast[:200], url=link)

    async def is_admin(self) -> bool:
        # In a private chat, and for an anonymous admin, the sender is the chat.
        return self.sender == self.chat.chat_id or bool(await self._administers(self.chat.chat_id))

    async def speaks_for(self, owner: int) -> bool | None:
        """Return whether the sender may act as `owner`, or None if that cannot be found out.

        A press always names a real user, even one whose messages a group or a channel signs.
        Any of its admins then counts, but only a member can ask a channel who those are.
        """
        if self.sender == owner or owner > 0 or not self.query:
            return self.sender == owner
        return await (self.is_admin() if owner == self.chat.chat_id else self._administers(owner))

    async def _administers(self, chat_id: int) -> bool | None:
        bot = self.chat.bot
        known = None
        with suppress(BadRequest, Forbidden):
            admins = await briefly(lambda: bot.get_chat_administrators(chat_id))
            known = any(admin.user.id == self.sender for admin in admins)
            if not known and self.query:  # that list may leave out anonymous admins
                member = await briefly(lambda: bot.get_chat_member(chat_id, self.sender))
                known = member.status in (member.ADMINISTRATOR, member.OWNER)
        return known

    async def require_being(self, owner: int) -> None:
        """Refuse anyone but `owner`. If that is a channel with unknown admins, refuse no one."""
        if await self.speaks_for(owner) is False:
            raise InputError(_("That button is for someone else."))

    def question_for(self, question: str, command: str | None, *, shared: bool = False) -> Question:
        """Build a request for a command's text, to come as a reply or the next private message."""
        hint = _("Or just send it now.") if self.chat.private else _("Or reply with it.")
        return Question(f"{question}\n{hint}", command=command, awaited=True, shared=shared)

    def require_text(self, question: str, *, shared: bool = False) -> None:
        """Ask for the command's text if it came without any."""
        if not self.text:
            raise self.question_for(question, self.command, shared=shared)

    def require_at_most(self, characters: int) -> None:
        if len(self.text) > characters:
            text = _("That can have up to {count} characters. Try a shorter one.", count=characters)
            raise Question(text, command=self.command)

    async def require_writable(self, characters: int = MAX_TEXT) -> None:
        """Refuse a text that is too long, or in a language that the model does not write."""
        self.require_at_most(characters)
        await require_language(self.text, self.model_languages)

    @property
    def model_languages(self) -> list[str]:
        """The languages that the model writes."""
        return self.services.engine.languages

    @property
    def usual_language(self) -> str:
        """The sender's language if the model writes it, or else the model's first."""
        return usual_language(self.model_languages)

    async def language_of(self, text: str) -> str:
        return await language_of(text, self.model_languages)

    async def steering_for(self, text: str, user: int | None = None) -> SteeringSettings:
        """Return the user's steering settings, with the language set to that of the text."""
        code = await self.language_of(text)
        return (await self.steering(user)).model_copy(update={"language": code})

    async def steering(self, user: int | None = None) -> SteeringSettings:
        async with self.begin() as session:
            return await preferences.steering(session, user or self.sender)

    async def submit(self, payload: Payload, **columns: Any) -> None:
        """Store a job that answers this update. `columns` replaces any of its defaults."""
        chat = self.chat
        defaults = {
            "id": self.key, "bot_id": chat.bot.id, "user_id": self.sender,
            "chat_id": chat.chat_id, "thread_id": chat.thread_id, "reply_to": chat.reply_to,
            "inline_id": chat.inline_id, "language": language.get(),
        }  # fmt: skip
        await self.services.jobs.submit(new_job(payload, **defaults | columns))

    async def perform(self, action: Action) -> None:
        """Handle an action as if the sender had typed or pressed it."""
        await self.services.perform(self, action)

    async def screen(self, story: Story | None = None) -> None:
        """Have the model classify the text. The update is then routed again, with `screened`."""
        payload = ScreenPayload(
            update=self.raw, command=self.command, text=self.text, author=self.name,
            story=story.id if story else None, language=await self.language_of(self.text),
        )  # fmt: skip
        await self.submit(payload)


Handler = Callable[[Context], Awaitable[None]]


def name_of(sender: User | Chat) -> str:
    name = sender.first_name or getattr(sender, "title", None) or ""
    return storable(name[:64]).strip() or "?"


def file_of(message: Message | None) -> Document | None:
    """The file that a message carries. A GIF is none, though Telegram also calls it a document."""
    return message.document if message and not message.animation else None
