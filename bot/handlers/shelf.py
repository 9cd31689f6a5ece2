"""Past stories: /stories lists and resumes them, and /export sends one as files."""

import asyncio

from sqlalchemy import select

from bot import export as exporting
from bot.call import Call
from bot.delivery.rendering import inert, keyboard
from bot.handlers.stories import announce, story_replied_to
from bot.i18n import _
from bot.storage import stories
from bot.storage.tables import Story, Turn
from engine.errors import InputError

_PAGE = 8


async def _newest(call: Call, skip: int, count: int) -> list[Story]:
    here = stories.held_in(call.place.chat_id, call.place.thread_id)
    listed = select(Story).where(here).order_by(Story.current.desc(), Story.created.desc())
    async with call.services.database.begin() as session:
        found = list(await session.scalars(listed.offset(skip).limit(count)))
    if not found:
        raise InputError(_("There are no stories here yet. /story starts one."))
    return found


async def browse(call: Call) -> None:
    skip = int(call.text) if call.query else 0
    found = await _newest(call, skip, _PAGE + 1)
    rows = [[("✍ " * story.current + story.title, f"resume:{story.id}")] for story in found[:_PAGE]]
    paging = [("‹", f"shelf:{skip - _PAGE}")] * bool(skip) + [("›", f"shelf:{skip + _PAGE}")] * (
        len(found) > _PAGE
    )
    await call.show(
        _("Pick a story to resume. The one being written is kept."), keyboard(*rows, paging)
    )


async def resume(call: Call) -> None:
    async with call.services.database.begin() as session:
        story = await session.get(Story, call.text)
        if story is None or (story.chat_id, story.thread_id) != (
            call.place.chat_id,
            call.place.thread_id,
        ):
            raise InputError(_("I no longer have that text."))
        await stories.make_current(session, story)
    await recall(call, story)


async def recall(call: Call, story: Story) -> None:
    """Send the story's end, as something to reply to."""
    async with call.services.database.begin() as session:
        last = await stories.last_turn(session, story.id)
    end = inert(f"\n\n…{last.text[-500:]}" if last else "")
    await announce(
        call,
        story,
        inert(story.title, "bold") + end + "\n\n" + _("Reply to this message to go on."),
    )


async def export(call: Call) -> None:
    """The story replied to, or the one being written, or the one that was written last."""
    story = await story_replied_to(call) or await _latest(call)
    async with call.services.database.begin() as session:
        turns = await stories.turns(session, story.id)
    for name, content in (await asyncio.to_thread(exporting.files, story.title, turns)).items():
        await call.place.file(name, content.encode())


async def _latest(call: Call) -> Story:
    (newest,) = await _newest(call, 0, 1)
    written = (
        select(Story).join(Turn).where(stories.held_in(call.place.chat_id, call.place.thread_id))
    )
    async with call.services.database.begin() as session:
        last = await session.scalar(written.order_by(Turn.created.desc()).limit(1))
    return newest if newest.current or last is None else last
