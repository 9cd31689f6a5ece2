"""/me and the role buttons give the sender a character, and /note instructs the narrator."""

import re

from bot.delivery.buttons import Button, TakeRole, digest_of, in_rows, keyboard
from bot.delivery.rendering import Text, literal
from bot.delivery.sending import Keyboard
from bot.handlers import stories
from bot.handlers.context import Context, Question
from bot.handlers.lore import entry_for
from bot.locale.i18n import _
from bot.storage.tables import Lore, Story
from bot.storage.values import LoreDraft
from bot.stories import characters, lines, lore, queries, showing
from engine.api import prose
from engine.api.errors import InputError

MAX_ROLE = 200  # characters
MAX_NOTE = 300  # characters
_MAX_NAME_WORDS = 4
_SHOWN_ROLES = 12


async def me(context: Context) -> None:
    """Set the sender's character in the running story, or else in the next one here."""
    usage = _("Give me a name and who that is, like this: /me Orla, a getaway driver")
    context.require_text(usage)
    context.require_at_most(MAX_ROLE)
    name, *rest = (
        " ".join(part.split()).strip('"“”«». ')
        for part in re.split(r"[,:;(\n]|\s[-–—=]\s", context.text.rstrip(")"), maxsplit=1)
    )
    if not 0 < len(prose.words(name)) <= _MAX_NAME_WORDS:
        raise Question(usage, command="me")
    name = name.title() if name.islower() else name
    description = "".join(rest)
    story, place = await stories.lore_place(context)
    async with context.begin() as session:
        if lines.means_off(context.text):
            await characters.leave(session, place, context.sender)
            text = _("{player} plays under their own name.", player=context.name)
        else:
            draft = LoreDraft(name=name, text=description)
            own = await characters.take(session, place, context.sender, draft)
            text = _plays(context, own)
    await stories.tell(context, story, text)


def _plays(context: Context, own: Lore) -> str:
    role = showing.head(own.described, MAX_ROLE).rstrip(".")
    return _("{player} plays {role}.", player=context.name, role=role)


async def offer(context: Context, story: Story) -> None:
    """Post the story's roles, each with a button."""
    await stories.announce(context, story, *await _roles(context, story))


async def take(context: Context, button: TakeRole) -> None:
    story = await stories.current_story(context, button.story)
    if not (entry := await entry_for(context, story, button.digest)):
        raise InputError(_("That button is out of date."))
    async with context.begin() as session:
        draft = LoreDraft(name=entry.name)
        own = await characters.take(session, lore.Place.of(story), context.sender, draft)
    context.toast = _plays(context, own)
    await context.show(*await _roles(context, story))


async def _roles(context: Context, story: Story) -> tuple[Text, Keyboard]:
    async with context.begin() as session:
        roles = await lore.entries(session, lore.Place.of(story), Lore.role.is_(True))
    text = Text() + _("Tap a role to play it, or make up your own with /me.") + "\n"
    free: list[Button] = []
    for role in sorted(roles[:_SHOWN_ROLES], key=lambda each: each.id):
        mark = "✓" if role.user_id else "•"
        text += literal(f"\n{mark} {showing.head(role.described, MAX_ROLE)}")
        if not role.user_id:
            free.append((role.name, TakeRole(story.id, digest_of(role.described))))
    return text, keyboard(*in_rows(free, 3))


async def note(context: Context) -> None:
    story = await stories.current_story(context)
    await stories.require_player(context, story)
    context.require_text(
        _("Give me an instruction to keep to, like this: /note for a child of five")
    )
    context.require_at_most(MAX_NOTE)
    wanted = "" if lines.means_off(context.text) else " ".join(context.text.split())
    async with context.begin() as session:
        await queries.revise(session, story, note=wanted)
    text = _("I will keep to “{text}”. /note off ends that.", text=wanted)
    await stories.tell(context, story, text if wanted else _("The story has no note now."))
