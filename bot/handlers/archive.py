"""The chat's stories: /stories, /title, /export and /delete."""

import asyncio
from functools import partial

from bot.delivery import export as exporting
from bot.delivery.buttons import Browse, Button, Delete, Resume, keyboard
from bot.delivery.rendering import literal
from bot.handlers import consent, privacy, stories
from bot.handlers.context import Context
from bot.locale.i18n import _, language, speaking
from bot.storage.values import Action
from bot.stories import branches, history, lore, queries, rights
from bot.stories.showing import MAX_TITLE
from engine.api.errors import InputError
from engine.api.memory import Memory

_PAGE = 8  # stories on a page of /stories


async def browse(context: Context, button: Browse | None = None) -> None:
    skip = button.skip if button else 0
    async with context.begin() as session:
        listed = queries.listing(*context.chat.key).offset(skip).limit(_PAGE + 1)
        found = list(await session.scalars(listed))
    if not found:
        raise InputError(_("There are no stories here yet. /story starts one."))
    rows: list[list[Button]] = [
        [
            (("✍ " if story.current else "") + story.title[:MAX_TITLE], Resume(story.id)),
            ("🗑", Delete(story.id)),
        ]
        for story in found[:_PAGE]
    ]
    paging = [("‹", Browse(skip - _PAGE))] if skip else []
    paging += [("›", Browse(skip + _PAGE))] if len(found) > _PAGE else []
    text = _("Pick a story to resume. The one being written is kept.")
    await context.show(text, keyboard(*rows, paging))


async def title(context: Context) -> None:
    story = await stories.meant_story(context)
    await stories.require_player(context, story)
    context.require_text(_("Give me a title, like this: /title The Last Goose"))
    context.require_at_most(MAX_TITLE)
    name = " ".join(context.text.split())
    await stories.change(context, story, title=name)
    await stories.announce(context, story, literal(_("The story is now “{title}”.", title=name)))


async def export(context: Context) -> None:
    story = await stories.meant_story(context)
    credits = ("author_id", "author", "steering", "edited")
    pages = history.pages(context.services.database, story.id, story.head_id, more=credits)
    turns = [turn async for page in pages for turn in page][::-1]
    async with context.begin() as session:
        entries = await lore.entries(session, lore.Place.of(story))
    memory = story.memory or Memory()
    extras = exporting.Extras(
        lore=[each.draft for each in entries],
        summary=memory.summary, goal=memory.goal, note=memory.note, never=story.never,
        window=story.window, length=story.length,
    )  # fmt: skip
    with speaking(story.language or language.get()):
        files = await asyncio.to_thread(exporting.files, story.title, turns, extras)
    for name, content in files.items():
        await context.chat.file(name, content.encode())


async def delete(context: Context, button: Delete | None = None) -> None:
    story = await (
        stories.story_here(context, button.story) if button else stories.meant_story(context)
    )
    rights.require_manager(await stories.manages(context, story))
    question = _("Delete “{title}” for good? That cannot be undone.", title=story.title)
    action = Action(button=Delete(story.id).pack())
    is_confirmed = button and button.confirmed
    if not (is_confirmed or await consent.confirmed(context, action, question, _("Delete it"))):
        return
    await context.services.jobs.drop(lambda job: job.payload.get("story") == story.id)
    done = literal(_("Deleted “{title}”.", title=story.title))
    await privacy.wipe(context, partial(branches.delete_story, story=story), done)
