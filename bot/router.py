"""Decides whether an update is for us and from someone allowed, and which handler gets it."""

import logging
from contextlib import suppress
from difflib import get_close_matches
from functools import partial

from telegram.error import Forbidden, TelegramError

from bot.call import Call, Handler
from bot.commands import BUTTONS, COMMANDS
from bot.delivery.rendering import inert
from bot.handlers import bags, groups, inline, intro, stories, writing
from bot.i18n import _, speak
from bot.jobs.queue import APOLOGY
from bot.operating import metrics
from bot.persistence import persistently
from engine.errors import InputError

log = logging.getLogger(__name__)


async def route(call: Call) -> None:
    user = call.update.effective_user
    speak(user.language_code if user else None)
    try:
        try:
            await persistently(partial(_handle, call))
        except InputError as error:
            return await _tell(call, str(error))
        await _toast(call, call.toast)
    except Forbidden:
        log.info("Chat %s has blocked or removed the bot.", call.place.chat_id)
    except Exception:
        metrics.ERRORS.labels("bot").inc()
        log.exception("An update in chat %s could not be handled.", call.place.chat_id)
        with suppress(TelegramError):
            await _tell(call, _(APOLOGY))


async def _handle(call: Call) -> None:
    message, access = call.update.message, call.services.access
    if message and (message.migrate_to_chat_id or message.migrate_from_chat_id):
        return await groups.migrated(call)
    handler = await _handler(call)
    if handler is None:
        return
    if handler is intro.start and call.place.private and await access.claim(call.sender, call.text):
        log.info("User %s is now the owner.", call.sender)
        await intro.start(call, _("You are now this bot's owner. /allow lets others in.") + "\n\n")
    elif access.allows(call.sender, call.place.chat_id):
        if not (message and call.command) or await _within_share(call):
            await handler(call)
    elif not access.is_banned(call.sender, call.place.chat_id) and (
        not message or access.first_refusal(call.sender)
    ):
        refusal = _("This bot is private. Your id is {id}.", id=call.sender)
        group = "" if call.place.private else " " + _("This chat's is {id}.", id=call.place.chat_id)
        raise InputError(refusal + group)


async def _handler(call: Call) -> Handler | None:
    update, place = call.update, call.place
    if update.inline_query:
        return inline.offer
    if update.chosen_inline_result:
        return inline.chosen
    if call.query:
        return BUTTONS.get(call.command or "", _stale) if _is_on_its_message(call) else _stale
    message = call.message
    if message is None or call.addressee not in (None, place.bot.username.lower()):
        return None
    if command := COMMANDS.get(call.command or ""):
        return (
            _not_owner
            if command.owner_only and call.sender != call.services.access.owner
            else command.handler
        )
    if call.command:
        return _unknown if place.private or call.addressee else None
    if (
        any(member.id == place.bot.id for member in message.new_chat_members)
        or message.group_chat_created
    ):
        return intro.joined
    if (call.text or place.private) and (story := await stories.story_replied_to(call)):
        return partial(stories.add_line, story=story)
    if not place.private or (message.via_bot and message.via_bot.id == place.bot.id):
        return None
    if message.document and not message.animation:
        return bags.bag
    return writing.write if call.text else _not_text if message.effective_attachment else None


def _is_on_its_message(call: Call) -> bool:
    """A client can send any data for any message, but the keyboard comes from Telegram."""
    markup = call.message and call.message.reply_markup
    offered = (
        {button.callback_data for row in markup.inline_keyboard for button in row}
        if markup
        else set()
    )
    return call.query is not None and call.query.data in offered


async def _tell(call: Call, text: str) -> None:
    """Say what went wrong, in the way that the update allows."""
    if call.query:
        await _toast(call, text)
    elif call.update.inline_query:
        await inline.answer(call, note=text)
    elif call.place.inline_id:
        await call.place.edit(None, text)
    elif call.update.message and (call.command or await _within_share(call)):
        await call.place.say(inert(text, commands=True))


async def _within_share(call: Call) -> bool:
    """Commands in a group count, and so do story lines that are refused. Other lines never do."""
    throttle, who = call.services.throttle, (call.place.chat_id, call.sender)
    if throttle.allows(*who):
        return True
    if throttle.first_warning(*who):
        await call.place.say(
            _("That is too much at once, so I am skipping some of it. Wait a minute, please.")
        )
    return False


async def _toast(call: Call, text: str | None) -> None:
    if call.query:
        with suppress(TelegramError):  # "query is too old"
            await call.query.answer(text and text[:200])


async def _stale(call: Call) -> None:
    raise InputError(_("That button is out of date."))


async def _not_owner(call: Call) -> None:
    raise InputError(_("Only this bot's owner can do that."))


async def _unknown(call: Call) -> None:
    public = [name for name, command in COMMANDS.items() if not command.owner_only]
    nearest = _(" or ").join(f"/{name}" for name in get_close_matches(call.command or "", public))
    raise InputError(
        _("Did you mean {names}?", names=nearest)
        if nearest
        else _("I don't know that one. Try /help")
    )


async def _not_text(call: Call) -> None:
    raise InputError(_("I can only continue text. Send me a few words."))
