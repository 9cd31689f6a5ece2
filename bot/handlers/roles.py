"""/me names the sender's character, and /note gives the narrator a standing instruction."""

import re

from sqlalchemy import delete

from bot.delivery.rendering import literal
from bot.handlers import offers, stories
from bot.handlers.context import Context
from bot.handlers.question import Question
from bot.locale.i18n import _
from bot.storage.tables import Character
from bot.stories import characters, lines, queries
from engine.api import prose
from engine.api.errors import InputError

MAX_ROLE, MAX_NOTE = 200, 300  # characters
_MAX_NAME_WORDS = 4


async def me(context: Context) -> None:
    """With no story running, the character is kept for the next one that begins here."""
    usage = _("Give me a name and who that is, like this: /me Orla, a getaway driver")
    offers.require_text(context, usage)
    context.require_at_most(MAX_ROLE)
    name, *rest = (
        " ".join(part.split()).strip('"“”«». ')
        for part in re.split(r"[,:;(\n]|\s[-–—=]\s", context.text.rstrip(")"), maxsplit=1)
    )
    if not 0 < len(prose.words(name)) <= _MAX_NAME_WORDS:
        raise Question(usage, command="me")
    name, description = name.title() if name.islower() else name, "".join(rest)
    story, is_off = await stories.running_story(context), lines.means_off(context.text)
    chat_id, thread_id = context.chat.key
    story_id = story.id if story else None
    place = {"chat_id": chat_id, "thread_id": thread_id, "story_id": story_id}
    own = Character(id=context.key, user_id=context.sender, name=name, **place)
    own.description = description
    async with context.begin() as session:
        for other in await characters.chosen(session, chat_id, thread_id, story_id):
            if other.user_id != context.sender and other.name.casefold() == name.casefold():
                raise InputError(_("Someone else plays {name} already.", name=other.name))
        await session.execute(delete(Character).filter_by(user_id=context.sender, **place))
        if not is_off:
            session.add(own)
    text = _("{player} plays {role}.", player=context.name, role=characters.described(own))
    if is_off:
        text = _("{player} plays under their own name.", player=context.name)
    if story:
        return await stories.announce(context, story, literal(text))
    await context.chat.say(literal(text + " " + _("/story begins the story."), commands=True))


async def note(context: Context) -> None:
    story = await stories.current_story(context)
    await stories.require_player(context, story)
    offers.require_text(
        context, _("Give me an instruction to keep to, like this: /note for a child of five")
    )
    context.require_at_most(MAX_NOTE)
    wanted = "" if lines.means_off(context.text) else " ".join(context.text.split())
    async with context.begin() as session:
        await queries.revise(session, story, note=wanted)
    text = _("I will keep to “{text}”. /note off ends that.", text=wanted)
    shown = literal(text if wanted else _("The story has no note now."), commands=True)
    await stories.announce(context, story, shown)
