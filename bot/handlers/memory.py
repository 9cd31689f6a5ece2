"""/remember pins a fact to the story, and /memory shows and drops what the story remembers."""

import hashlib

from bot.delivery.buttons import Drop, in_rows, keyboard
from bot.delivery.rendering import Text, literal
from bot.handlers.context import Context
from bot.handlers.stories import announce, current_story, manages
from bot.locale.i18n import _
from bot.storage.tables import Story, Turn
from bot.stories import queries
from engine.api.errors import InputError
from engine.api.memory import Memory

MAX_FACTS, MAX_FACT_LENGTH = 10, 200


def _digest(text: str) -> str:
    """Names a thing in a button, so that an old button cannot drop whatever has taken its place."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


async def remember(context: Context) -> None:
    story, fact = await current_story(context), " ".join(context.text.split())
    if not fact:
        raise InputError(_("Give me a fact to keep, like this: /remember Ada is afraid of geese"))
    if len(fact) > (most := MAX_FACT_LENGTH):
        raise InputError(_("A fact has up to {count} characters. Try a shorter one.", count=most))
    await context.require_writable()
    async with context.begin() as session:
        facts = (await queries.locked_memory(session, story)).facts
        if fact.casefold() not in map(str.casefold, facts):
            if len(facts) >= (most := MAX_FACTS):
                raise InputError(
                    _("A story keeps up to {count} facts. Drop one with /memory.", count=most)
                )
            await queries.revise(session, story, facts=[*facts, fact])
    await announce(context, story, literal(_("I will remember that:") + " " + fact))


async def show(context: Context) -> None:
    await _show(context, await current_story(context))


async def drop(context: Context, button: Drop) -> None:
    story = await current_story(context, button.story)
    async with context.begin() as session:
        plays = await queries.has_turn(session, story.id, Turn.author_id == context.sender)
    if not plays and not await manages(context, story):
        raise InputError(_("Only the story's players or an admin can do that."))
    async with context.begin() as session:
        memory = await queries.locked_memory(session, story)
        await queries.revise(
            session, story,
            facts=[fact for fact in memory.facts if _digest(fact) != button.digest],
            summary=memory.summary * (_digest(memory.summary) != button.digest),
            cast=memory.cast * (_digest(memory.cast) != button.digest),
        )  # fmt: skip
    await _show(context, await current_story(context))


async def _show(context: Context, story: Story) -> None:
    memory, text, buttons = story.memory or Memory(), Text(), []
    things = {_("Summary"): memory.summary, _("Cast"): memory.cast}
    things |= {str(number): fact for number, fact in enumerate(memory.facts, 1)}
    for title, thing in things.items():
        if thing:
            text += literal(f"{title}: ", "bold") + literal(f"{thing}\n\n")
            buttons.append((f"✕ {title}", Drop(story.id, _digest(thing))))
    if story.window == 1:
        text += _("I still have the whole story in view, so there is no summary yet.") + " "
    text += _("To pin a fact: /remember Ada is afraid of geese")
    await context.show(text, keyboard(*in_rows(buttons, 4)))
