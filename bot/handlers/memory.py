"""/remember pins a fact to the story, and /memory shows and drops what the story keeps."""

from bot.delivery.buttons import Bans, Drop, digest_of, in_rows, keyboard
from bot.delivery.rendering import Text, literal
from bot.handlers import offers
from bot.handlers.context import Context
from bot.handlers.stories import announce, change, current_story, require_player
from bot.locale.i18n import _
from bot.storage.tables import Story
from bot.stories import characters, queries
from engine.api.errors import InputError
from engine.api.memory import Memory

MAX_FACTS, MAX_FACT_LENGTH = 10, 200
_SHOWN_BANS = 5  # the others are behind a button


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


async def show(context: Context) -> None:
    await _show(context, await current_story(context))


async def drop(context: Context, button: Drop) -> None:
    story = await current_story(context, button.story)
    await require_player(context, story)
    async with context.begin() as session:
        memory = await queries.locked_memory(session, story)
        await queries.revise(
            session, story,
            facts=[fact for fact in memory.facts if digest_of(fact) != button.digest],
            summary=memory.summary * (digest_of(memory.summary) != button.digest),
            cast=memory.cast * (digest_of(memory.cast) != button.digest),
            goal=memory.goal * (digest_of(memory.goal) != button.digest),
            note=memory.note * (digest_of(memory.note) != button.digest),
        )  # fmt: skip
    await change(
        context, story, never=[each for each in story.never if digest_of(each) != button.digest]
    )
    await _show(context, await current_story(context))


async def _show(context: Context, story: Story) -> None:
    memory, text, buttons = story.memory or Memory(), Text(), []
    async with context.begin() as session:
        played = await characters.chosen(session, *context.chat.key, story.id)
    if played:
        roles = "; ".join(map(characters.described, played))
        text += literal(_("Players") + ": ", "bold") + literal(f"{roles}\n\n")
    things = {_("Goal"): memory.goal, _("Note"): memory.note}
    things |= {_("Summary"): memory.summary, _("Cast"): memory.cast}
    things |= {str(number): fact for number, fact in enumerate(memory.facts, 1)}
    for number, phrase in enumerate(story.never[:_SHOWN_BANS], 1):
        things[_("Never {number}", number=number)] = phrase
    for title, thing in things.items():
        if thing:
            text += literal(f"{title}: ", "bold") + literal(f"{thing}\n\n")
            buttons.append((f"✕ {title}", Drop(story.id, digest_of(thing))))
    if len(story.never) > _SHOWN_BANS:
        text += _("and {count} more", count=len(story.never) - _SHOWN_BANS) + "\n\n"
    if story.window == 1:
        text += _("I still have the whole story in view, so there is no summary yet.") + " "
    text += _("To pin a fact: /remember Ada is afraid of geese")
    all_bans = [(_("All phrases ({count})", count=len(story.never)), Bans(story.id))]
    await context.show(text, keyboard(*in_rows(buttons, 4), all_bans * (len(story.never) > 1)))
