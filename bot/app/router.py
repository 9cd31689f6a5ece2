"""Decides whether an update is for us and from someone allowed, and which handler gets it."""

import logging
from contextlib import suppress
from difflib import get_close_matches
from functools import partial

from telegram.error import Forbidden, TelegramError

from bot.app.commands import BUTTONS, COMMANDS
from bot.core import metrics
from bot.core.retry import with_retries
from bot.delivery.buttons import unpack
from bot.delivery.rendering import literal
from bot.handlers import bags, groups, inline, intro, stories, writing
from bot.handlers.context import Context, Handler
from bot.jobs.queue import APOLOGY
from bot.locale.i18n import _, set_language
from engine.api.errors import InputError

log = logging.getLogger(__name__)


async def route(context: Context) -> None:
    user = context.update.effective_user
    set_language(user.language_code if user else None)
    try:
        try:
            await with_retries(partial(_handle, context))
        except InputError as error:
            return await _tell(context, str(error))
        await _toast(context, context.toast)
    except Forbidden:
        log.info("Chat %s has blocked or removed the bot.", context.chat.chat_id)
    except Exception:
        metrics.ERRORS.labels("bot").inc()
        log.exception("An update in chat %s could not be handled.", context.chat.chat_id)
        with suppress(TelegramError):
            await _tell(context, _(APOLOGY))


async def _handle(context: Context) -> None:
    message, access = context.update.message, context.services.access
    if message and (message.migrate_to_chat_id or message.migrate_from_chat_id):
        return await groups.migrated(context)
    handler = await _handler(context)
    if handler is None:
        return
    if (
        handler is intro.start
        and context.chat.private
        and await access.claim(context.sender, context.text)
    ):
        log.info("User %s is now the owner.", context.sender)
        await intro.start(
            context, _("You are now this bot's owner. /allow lets others in.") + "\n\n"
        )
    elif access.allows(context.sender, context.chat.chat_id):
        if not (message and context.command) or await _within_share(context):
            await handler(context)
    elif not access.is_banned(context.sender, context.chat.chat_id) and (
        not message or access.first_refusal(context.sender)
    ):
        refusal = _("This bot is private. Your id is {id}.", id=context.sender)
        group = " " + _("This chat's is {id}.", id=context.chat.chat_id)
        raise InputError(refusal if context.chat.private else refusal + group)


async def _handler(context: Context) -> Handler | None:
    update, chat = context.update, context.chat
    if update.inline_query:
        return inline.offer
    if update.chosen_inline_result:
        return inline.chosen
    if context.query:
        button = unpack(context.query.data or "") if _is_on_its_message(context) else None
        return partial(BUTTONS[type(button)], button=button) if button else _stale
    message = context.message
    if message is None or context.addressee not in (None, chat.bot.username.lower()):
        return None
    if command := COMMANDS.get(context.command or ""):
        is_owner = context.sender == context.services.access.owner
        return command.handler if is_owner or not command.owner_only else _not_owner
    if context.command:
        return _unknown if chat.private or context.addressee else None
    if (
        any(member.id == chat.bot.id for member in message.new_chat_members)
        or message.group_chat_created
    ):
        return intro.joined
    if (context.text or chat.private) and (story := await stories.story_replied_to(context)):
        return partial(stories.add_line, story=story)
    if not chat.private or (message.via_bot and message.via_bot.id == chat.bot.id):
        return None
    if message.document and not message.animation:
        return bags.bag
    return writing.write if context.text else _not_text if message.effective_attachment else None


def _is_on_its_message(context: Context) -> bool:
    """A client can send any data for any message, but the keyboard comes from Telegram."""
    markup = context.message and context.message.reply_markup
    offered = {b.callback_data for row in markup.inline_keyboard for b in row} if markup else ()
    return context.query is not None and context.query.data in offered


async def _tell(context: Context, text: str) -> None:
    """Say what went wrong, in the way that the update allows."""
    if context.query:
        await _toast(context, text)
    elif context.update.inline_query:
        await inline.answer(context, note=text)
    elif context.chat.inline_id:
        await context.chat.edit(None, text)
    elif context.update.message and (context.command or await _within_share(context)):
        await context.chat.say(literal(text, commands=True))


async def _within_share(context: Context) -> bool:
    """Commands in a group count, and so do story lines that are refused. Other lines never do."""
    throttle, who = context.services.throttle, (context.chat.chat_id, context.sender)
    if throttle.allows(*who):
        return True
    if throttle.first_warning(*who):
        await context.chat.say(
            _("That is too much at once, so I am skipping some of it. Wait a minute, please.")
        )
    return False


async def _toast(context: Context, text: str | None) -> None:
    if context.query:
        with suppress(TelegramError):  # "query is too old"
            await context.query.answer(text and text[:200])


async def _stale(context: Context) -> None:
    raise InputError(_("That button is out of date."))


async def _not_owner(context: Context) -> None:
    raise InputError(_("Only this bot's owner can do that."))


async def _unknown(context: Context) -> None:
    public = [name for name, command in COMMANDS.items() if not command.owner_only]
    nearest = _(" or ").join(
        f"/{name}" for name in get_close_matches(context.command or "", public)
    )
    raise InputError(
        _("Did you mean {names}?", names=nearest)
        if nearest
        else _("I don't know that one. Try /help")
    )


async def _not_text(context: Context) -> None:
    raise InputError(_("I can only continue text. Send me a few words."))
