"""Past stories: /stories lists and resumes them, and /export sends one as files."""

import asyncio

from sqlalchemy import select

from bot.delivery import export as exporting
from bot.delivery.buttons import Browse, Resume, keyboard
from bot.delivery.rendering import literal
from bot.handlers.context import Context
from bot.handlers.stories import announce, story_replied_to
from bot.locale.i18n import _
from bot.storage.tables import Story, Turn
from bot.stories import queries
from engine.api.errors import InputError

_PAGE = 8


async def _newest(context: Context, skip: int, count: int) -> list[Story]:
    here = queries.held_in(*context.chat.key)
    listed = select(Story).where(here).order_by(Story.current.desc(), Story.created.desc())
    async with context.begin() as session:
        found = list(await session.scalars(listed.offset(skip).limit(count)))
    if not found:
        raise InputError(_("There are no stories here yet. /story starts one."))
    return found


async def browse(context: Context, button: Browse | None = None) -> None:
    skip = button.skip if button else 0
    found = await _newest(context, skip, _PAGE + 1)
    rows = [[("✍ " * story.current + story.title, Resume(story.id))] for story in found[:_PAGE]]
    paging = [("‹", Browse(skip - _PAGE))] if skip else []
    paging += [("›", Browse(skip + _PAGE))] if len(found) > _PAGE else []
    text = _("Pick a story to resume. The one being written is kept.")
    await context.show(text, keyboard(*rows, paging))


async def resume(context: Context, button: Resume) -> None:
    async with context.begin() as session:
        story = await session.get(Story, button.story)
        if story is None or (story.chat_id, story.thread_id) != context.chat.key:
            raise InputError(_("I no longer have that text."))
        await queries.make_current(session, story)
    await recall(context, story)


async def recall(context: Context, story: Story) -> None:
    """Send the story's end, as something to reply to."""
    async with context.begin() as session:
        last = await queries.last_turn(session, story.id)
    end = literal(f"\n\n…{last.text[-500:]}" if last else "")
    hint = "\n\n" + _("Reply to this message to go on.")
    await announce(context, story, literal(story.title, "bold") + end + hint)


async def export(context: Context) -> None:
    """The story replied to, or the one being written, or the one that was written last."""
    story = await story_replied_to(context) or await _latest(context)
    async with context.begin() as session:
        turns = await queries.turns(session, story.id)
    for name, content in (await asyncio.to_thread(exporting.files, story.title, turns)).items():
        await context.chat.file(name, content.encode())


async def _latest(context: Context) -> Story:
    (newest,) = await _newest(context, 0, 1)
    written = select(Story).join(Turn).where(queries.held_in(*context.chat.key))
    async with context.begin() as session:
        last = await session.scalar(written.order_by(Turn.created.desc()).limit(1))
    return newest if newest.current or last is None else last
