"""/remember pins a fact to the story, /never keeps a phrase out, and /memory shows and drops."""

import hashlib
import re

from bot.delivery.buttons import Drop, in_rows, keyboard
from bot.delivery.rendering import Text, literal
from bot.handlers import offers
from bot.handlers.context import Context
from bot.handlers.question import Question
from bot.handlers.stories import announce, change, current_story, require_player
from bot.locale.i18n import _
from bot.storage.tables import Story
from bot.stories import queries
from engine.api.errors import InputError
from engine.api.memory import Memory
from engine.api.params import MAX_NEVER
from engine.api.topics import MAX_WORD_LENGTH

MAX_FACTS, MAX_FACT_LENGTH = 10, 200


def _digest(text: str) -> str:
    """Names a thing in a button, so that an old button cannot drop whatever has taken its place."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


async def remember(context: Context) -> None:
    story, fact = await current_story(context), " ".join(context.text.split())
    offers.require_text(
        context, _("Give me a fact to keep, like this: /remember Ada is afraid of geese")
    )
    context.require_at_most(MAX_FACT_LENGTH)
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


async def never(context: Context) -> None:
    story = await current_story(context)
    await require_player(context, story)
    question = _("Give me a word or a phrase to keep out, like this: /never suddenly")
    offers.require_text(context, question)
    context.require_at_most(MAX_WORD_LENGTH)
    # The engine looks for a phrase as its last letter is written.
    if not (phrase := re.sub(r"^[\W_]+|[\W_]+$", "", " ".join(context.text.split()))):
        raise Question(question, command="never")
    if phrase.casefold() not in map(str.casefold, story.never):
        if len(story.never) >= (most := MAX_NEVER):
            raise InputError(
                _("A story keeps out up to {count} phrases. Drop one with /memory.", count=most)
            )
        await change(context, story, never=[*story.never, phrase])
    text = _("I will keep “{text}” out from now on. /memory takes that back.", text=phrase)
    await announce(context, story, literal(text, commands=True))


async def show(context: Context) -> None:
    await _show(context, await current_story(context))


async def drop(context: Context, button: Drop) -> None:
    story = await current_story(context, button.story)
    await require_player(context, story)
    async with context.begin() as session:
        memory = await queries.locked_memory(session, story)
        await queries.revise(
            session, story,
            facts=[fact for fact in memory.facts if _digest(fact) != button.digest],
            summary=memory.summary * (_digest(memory.summary) != button.digest),
            cast=memory.cast * (_digest(memory.cast) != button.digest),
        )  # fmt: skip
    await change(
        context, story, never=[each for each in story.never if _digest(each) != button.digest]
    )
    await _show(context, await current_story(context))


async def _show(context: Context, story: Story) -> None:
    memory, text, buttons = story.memory or Memory(), Text(), []
    things = {_("Summary"): memory.summary, _("Cast"): memory.cast}
    things |= {str(number): fact for number, fact in enumerate(memory.facts, 1)}
    things |= {_("Never {number}", number=n): phrase for n, phrase in enumerate(story.never, 1)}
    for title, thing in things.items():
        if thing:
            text += literal(f"{title}: ", "bold") + literal(f"{thing}\n\n")
            buttons.append((f"✕ {title}", Drop(story.id, _digest(thing))))
    if story.window == 1:
        text += _("I still have the whole story in view, so there is no summary yet.") + " "
    text += _("To pin a fact: /remember Ada is afraid of geese")
    await context.show(text, keyboard(*in_rows(buttons, 4)))
