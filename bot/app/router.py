"""Decides whether an update is for us and from someone allowed, and which handler gets it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from telegram import Document, Update
from telegram.error import Forbidden, TelegramError
from telegram.ext import ExtBot

from bot.app.commands import BUTTONS, COMMANDS
from bot.app.pastes import Pastes
from bot.core import metrics
from bot.core.retry import with_retries
from bot.delivery import buttons
from bot.delivery.rendering import literal
from bot.delivery.sending import APOLOGY, Undeliverable
from bot.handlers import (
    admission,
    files,
    guessing,
    inline,
    intro,
    offers,
    play,
    repairs,
    text,
    votes,
    writing,
)
from bot.handlers.context import Context, Handler, Question, Services
from bot.jobs.runner import Screened
from bot.locale.i18n import _, did_you_mean, language, set_language
from bot.storage import offers as stored_offers
from bot.storage.tables import Json
from bot.storage.values import Action
from bot.stories.lines import DIE
from engine.api.errors import InputError

log = logging.getLogger(__name__)

_EXEMPT = (play.add_line, votes.pick, votes.pick_by_text, guessing.guess, writing.stop)
# The fields of a message that the bot reads.
_USED = """message_id date chat from sender_chat via_bot text entities caption caption_entities
    document reply_markup reply_to_message message_thread_id is_topic_message is_automatic_forward
    forum_topic_created new_chat_members group_chat_created
    migrate_to_chat_id migrate_from_chat_id quote animation media_group_id dice"""


async def route(
    services: Services, pastes: Pastes, raw: Json, key: str, let_next_go: Callable[[], None]
) -> None:
    if not (context := _context(services, raw, key)):
        return
    context.chat.on_call = let_next_go
    if services.access.allows(context.sender, context.chat.chat_id):
        return await pastes.handle(context, partial(_serve, context))
    await _serve(context)


async def reroute(services: Services, raw: Json, key: str, screened: Screened) -> None:
    """Handle a message for the second time, now that the model has read it."""
    if context := _context(services, raw, key):
        context.command = screened.command
        context.text = screened.text
        await _serve(replace(context, screened=screened, counted=True))


def _context(services: Services, raw: Json, key: str) -> Context | None:
    """Build an update's context, and set the interface language for the current task."""
    if context := Context.of(services, _parse_update(raw, services.bot), raw, key):
        user = context.update.effective_user
        told = user.language_code or services.languages.of(user.id) if user else None
        set_language(services.languages.chosen_by(context.sender) or told)
    return context


def _parse_update(raw: Json, bot: ExtBot[Any]) -> Update:
    """Parse an update. If PTB cannot, retry without the fields that the bot never reads."""
    try:
        return Update.de_json(raw, bot)
    except Exception:
        return Update.de_json(_essentials(raw), bot)


def _essentials(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    used = _USED.split() if "message_id" in value else value
    return {name: _essentials(field) for name, field in value.items() if name in used}


async def perform(context: Context, action: Action) -> None:
    """Handle a stored action as if the context's sender had just typed or pressed it."""
    step = replace(context, command=action.command or None, text=action.text)
    if action.file:
        step.file = Document.de_json(action.file, context.chat.bot)
    try:
        await (_command(step) if action.command else _press(buttons.unpack(action.button)))(step)
    finally:
        context.toast = step.toast
        context.aim = step.aim


async def _serve(context: Context) -> None:
    chat = context.chat
    try:
        try:
            # A handler that has answered must not run again, and so retries any later write itself.
            await with_retries(partial(_handle, context), lambda: not chat.has_called)
        except InputError as error:
            return await _tell(context, error)
        await context.answer()
    except Forbidden:
        log.info("Chat %s has blocked or removed the bot.", chat.chat_id)
    except Exception as error:
        metrics.ERRORS.labels("bot").inc()
        if isinstance(error, TelegramError | Undeliverable):
            log.warning(
                "An answer in chat %s cannot be sent: %r", chat.chat_id, error.__cause__ or error
            )
        else:
            log.exception("An update in chat %s could not be handled.", chat.chat_id)
        with suppress(TelegramError, Undeliverable):
            if isinstance(error, Undeliverable):  # which has sent the apology itself
                await context.answer()
            else:
                await _tell(context, InputError(_(APOLOGY)))


async def _handle(context: Context) -> None:
    message = context.update.message
    access = context.services.access
    chat = context.chat
    if message and (message.migrate_to_chat_id or message.migrate_from_chat_id):
        return await admission.migrated(context)
    if change := context.update.my_chat_member:
        return await admission.membership_changed(context, change)
    is_new = context.message and not context.screened
    if chat.private and is_new and access.allows(context.sender, chat.chat_id):
        async with context.begin() as session:
            context.awaited = await stored_offers.awaited(session, chat.chat_id, context.key)
    if giving := await guessing.invited(context):
        return await giving(context) if await _within_rate_limit(context) else None
    handler = await _handler(context)
    if handler is None:
        return
    if handler is intro.start and chat.private and await access.claim(context.sender, context.text):
        log.info("User %s is now the owner.", context.sender)
        heading = _("You are now this bot's owner. /allow lets others in.") + "\n\n"
        handler = partial(intro.start, heading=heading)
    if access.allows(context.sender, chat.chat_id):
        if (user := context.update.effective_user) and user.id == context.sender:
            await context.services.languages.remember(user.id, language.get())
        await access.note_name(context.sender, context.name)
        await access.note_name(chat.chat_id, context.title)
        if _is_exempt(context, handler) or await _within_rate_limit(context):
            await handler(context)
    elif not access.is_banned(context.sender, chat.chat_id):
        await admission.refuse(context)


async def _handler(context: Context) -> Handler | None:
    update = context.update
    chat = context.chat
    message = context.message
    if update.inline_query:
        return inline.offer
    if update.chosen_inline_result:
        return inline.chosen
    if context.query:
        data = context.query.data if _is_on_its_message(context) else None
        return _press(buttons.unpack(data or ""))
    if message is None or context.addressee not in (None, chat.bot.username.lower()):
        return None
    if context.command:
        is_ours = context.command in COMMANDS or chat.private or context.addressee
        return _command(context) if is_ours else None
    if message.group_chat_created or any(new.id == chat.bot.id for new in message.new_chat_members):
        return admission.joined
    if message.via_bot and message.via_bot.id == chat.bot.id:
        return None
    if context.file:
        if (asking := await offers.asking_command(context)) in (*files.COMMANDS, "never"):
            context.command = asking
            context.text = "" if asking == "never" else context.caption
            return _command(context)
        is_addressed = chat.private or context.mentions_bot or context.replies_to_bot
        return files.take if is_addressed else None
    if context.text or context.mentions_bot:
        return await text.handler_for(context)
    if message.dice and message.dice.emoji == DIE:
        return repairs.roll if chat.private or context.replies_to_bot else None
    if message.media_group_id:  # an album's caption comes with only one of its messages
        return None
    return _not_text if chat.private and message.effective_attachment else None


def _command(context: Context) -> Handler:
    if not (command := COMMANDS.get(context.command or "")):
        return _unknown
    if context.command in files.COMMANDS and files.given(context):
        return files.take
    is_owner = context.sender == context.services.access.owner
    return command.handler if is_owner or not command.owner_only else _not_owner


def _press(button: buttons.CallbackData | None) -> Handler:
    return partial(BUTTONS[type(button)], button=button) if button else _stale


def _is_on_its_message(context: Context) -> bool:
    """Check that the pressed data is in the message's keyboard, since a client can send any."""
    markup = context.message and context.message.reply_markup
    offered = {b.callback_data for row in markup.inline_keyboard for b in row} if markup else ()
    return context.query is not None and context.query.data in offered


def _is_exempt(context: Context, handler: Handler) -> bool:
    """Return whether the update is exempt from the rate limit.

    Story lines are, since the job queue bounds them. So are Stop, ballots, guesses and inline mode.
    """
    if isinstance(handler, partial):  # a button or a reply, and so no command
        return handler.func in _EXEMPT
    return handler is play.add or context.message is None


async def _within_rate_limit(context: Context) -> bool:
    """Count the update against its sender's rate limit, once, and warn a sender who is over it."""
    throttle = context.services.throttle
    who = (context.chat.chat_id, context.sender)
    context.counted = context.counted or throttle.allows(*who)
    warning = _("That is too much at once, so I am skipping some of it. Wait a minute, please.")
    if not context.counted and context.query:
        context.toast = warning
    elif not context.counted and throttle.first_warning(*who):
        await context.chat.say(warning)
    return context.counted


async def _tell(context: Context, error: InputError) -> None:
    """Say what went wrong, in the way that the update allows."""
    reason = str(error)
    takes_reply = isinstance(error, Question) and error.columns.get("command")
    if context.query and not takes_reply:
        context.toast = reason
        await context.answer()
    elif context.update.inline_query:
        await inline.answer(context, note=reason)
    elif context.chat.inline_id:
        await context.chat.edit(None, reason)
    elif context.message and await _within_rate_limit(context):
        shown = literal(reason, commands=True)
        if isinstance(error, Question):
            asking = partial(offers.ask, context, shown, error.offered, **error.columns)
            context.chat.has_called = False  # earlier answers must not block retries of this one
            await with_retries(asking, lambda: not context.chat.has_called)
            return await context.answer()
        await context.chat.say(shown)


async def _stale(context: Context) -> None:
    raise InputError(_("That button is out of date."))


async def _not_owner(context: Context) -> None:
    raise InputError(_("Only this bot's owner can do that."))


async def _unknown(context: Context) -> None:
    public = [name for name, command in COMMANDS.items() if not command.owner_only]
    nearest = get_close_matches(context.command or "", public)
    if offered := [(f"/{name}", Action(command=name, text=context.text)) for name in nearest]:
        raise Question(did_you_mean([label for label, _action in offered]), offered)
    raise InputError(_("I don't know that one. Try /help"))


async def _not_text(context: Context) -> None:
    text = _("I can only continue text. Send me a few words.")
    if context.message and context.message.photo:
        text += " " + _("A character card has to come as a file, since a photo loses its text.")
    raise InputError(text)
