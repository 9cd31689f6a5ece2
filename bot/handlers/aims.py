"""Finds the story, the turn or the text that a command or a button press refers to."""

import re
from collections.abc import Awaitable, Callable

from sqlalchemy.ext.asyncio import AsyncSession
from telegram import Message

from bot.delivery import buttons
from bot.handlers.context import Context
from bot.jobs.repairs import RepairPayload
from bot.locale.i18n import _
from bot.storage.tables import JobState, Story, Turn
from bot.stories import history, messages, queries
from bot.stories.lines import MAX_TEXT
from engine.api.errors import InputError

Check = Callable[[AsyncSession, Story, str | None], Awaitable[history.Entry]]

_WRITING = ("line", "turn", "again")  # the kinds of job whose message may show a turn to come
_COMMAND = re.compile(r"\A/\w+(?:@\w+)?(?:\s+|\Z)", re.ASCII)


async def pointed_at(context: Context, named: str | None = None) -> tuple[Story | None, str | None]:
    """Return the story and the id of the turn or replacement of the pressed or replied-to message.

    Either is None if the message does not tell. `named` is the id in the pressed button, if any.
    """
    message = context.message if context.query else context.replied_to
    seen = named_by(message)
    named = named or seen
    async with context.begin() as session:
        story = None
        entry_id = None
        if aim := context.aim:  # this answers a question about an earlier command
            story = await session.get(Story, aim.story)
            entry_id = aim.entry
        elif message:
            story, link = await messages.find(session, *context.chat.key, message.message_id)
            entry_id = link.entry_id if link else None
        if not (story or aim) and named and (turn := await session.get(Turn, named)):
            story = await session.get(Story, turn.story_id)
            entry_id = named
        if (aim or named) and (story is None or story.chat_id != context.chat.chat_id):
            raise InputError(_("I no longer have that text."))
        if story and entry_id and (entry := await history.entry(session, story.id, entry_id)):
            # Someone may have paged the message to another line since the sender saw it.
            is_other = seen and not aim and isinstance(entry, Turn) and entry.line_id != seen
            return story, seen if is_other else entry_id
    is_coming = context.services.jobs.runners(
        lambda job: job.id == entry_id and job.kind in _WRITING and job.state == JobState.WAITING
    )
    return story, entry_id if is_coming else None


def named_by(message: Message | None) -> str | None:
    """Return the id of the turn in a passage's buttons, which outlast a deleted story."""
    rows = message.reply_markup.inline_keyboard if message and message.reply_markup else ()
    found = (buttons.unpack(str(each.callback_data)) for row in rows for each in row)
    return next((each.turn for each in found if isinstance(each, buttons.Retry)), None)


async def target(context: Context, named: str | None = None) -> tuple[Story, str | None]:
    """Like `pointed_at`, but fall back on the latest story, and refuse a one-off reply."""
    story, entry_id = await pointed_at(context, named)
    if story and story.one_off:
        raise InputError(_("That answer is no part of a story. /again writes it afresh."))
    async with context.begin() as session:
        if story := story or await queries.latest(session, *context.chat.key):
            return story, entry_id
    raise no_story()


def no_story() -> InputError:
    return InputError(
        _(
            "That works only in the running story. /story starts one, and /stories lists "
            "the old ones."
        )
    )


async def name_turn(
    context: Context, story: Story, payload: RepairPayload, check: Check
) -> history.Entry | None:
    """Set `payload.turn` to the turn or replacement that a repair applies to, and return that.

    `check` finds it, or raises why it cannot be repaired. The result is None if only the job can
    tell, because the turn is still to be written or the sender has earlier jobs open.
    """
    jobs = context.services.jobs.runners(
        lambda job: (job.lane, job.state) == (payload.lane, JobState.WAITING)
    )
    open_jobs = [each for each in jobs if each.job.id != context.key]
    if payload.turn and any(each.job.id == payload.turn for each in open_jobs):
        return None
    if not payload.turn:
        own = (each for each in open_jobs if each.job.user_id == context.sender)
        payload.after = [each.job.id for each in own if not each.is_shared]
    async with context.begin() as session:
        try:
            entry = await check(session, await session.get_one(Story, story.id), payload.turn)
        except InputError:
            if not payload.after:
                raise
            payload.turn = context.key  # an id that no turn has
            return None
    payload.turn = payload.turn or entry.id
    return None if payload.after else entry


async def take_replied_text(context: Context, *, passages: bool = False) -> None:
    """Fill an empty `context.text` with the quoted part, or else the message replied to.

    Of the bot's own messages, only an answer to /write counts whole, and with `passages` a story's
    passage. After a question or a notice the text stays empty, so that the command asks for it.
    """
    message = context.update.message
    earlier = context.replied_to
    if context.text or not message:
        return
    if earlier and context.replies_to_bot and not message.quote:
        context.text = (await _written_in(context, earlier.message_id, passages))[-MAX_TEXT:]
    else:
        context.text = _COMMAND.sub("", context.quoted)


async def _written_in(context: Context, message_id: int, passages: bool) -> str:
    """The stored prose that one of the bot's messages shows, without its credit and notes."""
    async with context.begin() as session:
        story, link = await messages.find(session, *context.chat.key, message_id)
        if not (story and link and (story.one_off or (passages and link.shows))):
            return ""
        turn = await history.turn(session, story.id, link.entry_id)
    return turn.text if turn else ""
