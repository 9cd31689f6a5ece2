"""/topic, /sentiment, /strength, /length, /mode, /settings and /reset, typed or by buttons."""

import asyncio
import re

from bot.delivery.buttons import Setting, in_rows, keyboard, ticked
from bot.delivery.rendering import Text, literal, whose
from bot.delivery.sending import Keyboard
from bot.handlers import offers
from bot.handlers import setting_values as values
from bot.handlers.context import Context, Question
from bot.jobs.lookups import MoodPayload, SubjectPayload, topic_card
from bot.locale.i18n import N_, NearMiss, _, find_named, named, spellings
from bot.locale.languages import is_foreign
from bot.locale.topics import read_topic
from bot.storage import bags, preferences
from bot.storage.tables import Preferences
from bot.storage.values import Action, SteeringSettings
from bot.stories.lines import means_off
from engine.api.errors import InputError
from engine.api.topics import (
    DASHES,
    OFF,
    Part,
    checked_parts,
    new_mood,
    new_subjects,
    parts_of,
    spell,
)

_MAX_OWN = 9  # how many of a person's own bags the topic menu shows
_FIELDS = {field: field for field in values.TITLES} | {"mood": "sentiment"}  # by command
_NEXT_COMMAND = re.compile(r"(?:^|[\s,;]+)/([a-zA-Z]+)(?:@\w+)?(?!\w)")
_HINTS = {
    "topic": N_(
        "Pick one, or type any subject: /topic volcanoes\n"
        "Blend: /topic space, cooking\nAvoid: /topic space, -war"
    ),
    "sentiment": N_("Pick one, or type any mood: /mood funny"),
    "strength": N_("0 is unsteered, and 10 is the most."),
    "length": N_("Pick one, or type a number of words: /length 60 words"),
    "mode": N_("In story mode I write fiction. In plain mode I carry on in any kind of text."),
}


async def choose(context: Context) -> None:
    """Handle /topic and the other settings. A message may hold several, then one other command."""
    typed, rest = _split(context.command or "", context.text)
    answer = Text()
    errors = []
    for number, (field, value) in enumerate(typed.items(), 1):
        try:
            if changed := await _set(context.step(number), field, value):
                answer = answer + "\n" + changed if answer.runs else changed
        except InputError as error:
            errors.append((field, error))
    if answer.runs:
        await context.chat.say(whose(context.name_in_group) + answer, _in_words(context, typed))
    if errors:
        waiting = f" /{rest.command} {rest.text}" if rest else ""
        offered = [
            (meant, Action(command=field, text=meant + waiting))
            for field, error in errors
            for meant in _suggestions(typed[field], error)
        ]
        message = "\n".join(str(error) for _field, error in errors)
        raise Question(message, offered[:6], command=errors[0][0])
    if rest:
        await context.perform(rest)


def _split(command: str, text: str) -> tuple[dict[str, str], Action | None]:
    """What was typed for each setting, and the command that follows them."""
    typed = {}
    start = 0
    for match in _NEXT_COMMAND.finditer(text):
        typed[_FIELDS[command]] = text[start : match.start()]
        command = match[1].lower()
        start = match.end()
        if command not in _FIELDS:
            return typed, Action(command=command, text=text[start:].strip())
    return typed | {_FIELDS[command]: text[start:]}, None


async def _set(context: Context, field: str, typed: str) -> Text | None:
    """Change one setting. Return the answer, or None if a menu or a job gives it."""
    user = context.sender
    typed = typed.strip().lstrip(":= ")
    typed = OFF if means_off(typed) else typed
    if not typed:
        await _menu(context, user, field)
        return None
    if field == "topic":
        return await _set_topic(context, user, typed)
    if field == "sentiment" and (name := _mood_by_name(context, typed)):
        context.services.jobs.require_room(user)
        async with context.begin() as session:
            previous = (await preferences.load(session, user)).sentiment
            await preferences.change(session, user, field, name)
        previous = None if previous == name else previous
        who = context.name_in_group
        code = await context.language_of(name)
        await context.submit(MoodPayload(name=name, previous=previous, whose=who, language=code))
        return None
    return literal(values.line(await _change(context, user, field, typed), field))


async def _set_topic(context: Context, user: int, typed: str) -> Text | None:
    """Set the topic. Return the answer, or None if a job first lists a new subject's words."""
    async with context.begin() as session:
        own = await bags.names(session, user)
        before = parts_of((await preferences.load(session, user)).current_topic)
    shown = own if context.chat.private else ()
    parts = await asyncio.to_thread(read_topic, typed, own, context.model_languages, shown)
    if typed.startswith("+") or (typed.startswith(tuple(DASHES)) and all(p.avoided for p in parts)):
        parts = _added(before, parts)
    topic = spell(parts)
    new = new_subjects(parts, own)
    ids = {name: own[name] for name, _ in parts if name in own}
    if new:
        context.services.jobs.require_room(user)
    async with context.begin() as session:
        await preferences.change(session, user, "pending_topic" if new else "topic", topic)
        if not new:
            found = await bags.find(session, ids)
            return topic_card(topic, {bag.name: bag.words for bag in found if not bag.written})
    code = await context.language_of(" ".join(new))
    steering = SteeringSettings(topic=topic, bags=ids, owner=user, language=code)
    await context.submit(
        SubjectPayload(steering=steering, whose=context.name_in_group), user_id=user
    )
    return None


def _added(before: list[Part], parts: list[Part]) -> list[Part]:
    """Add parts to a topic. A subject that is named again takes its new sign."""
    names = {part.name for part in parts}
    try:
        return checked_parts([*(part for part in before if part.name not in names), *parts])
    except InputError as error:
        raise InputError(_(str(error))) from None


def _suggestions(typed: str, error: InputError) -> list[str]:
    """Return the typed value with each likely correction of its typo applied."""
    if not isinstance(error, NearMiss):
        return []
    before, slip, after = typed.lower().partition(error.typed.lower())
    return [(before + near + after).strip() if slip else near for near in error.nearest]


def _in_words(context: Context, typed: dict[str, str]) -> Keyboard:
    """Offer a button that rereads a bare /length number as words, since it counts tokens."""
    number = typed.get("length", "").strip()
    if not (number.isdecimal() and len(number) <= 3):
        return None
    label = _("I meant {number} words", number=number)
    return keyboard([(label, Setting(context.sender, "length", f"{number} words"))])


def _mood_by_name(context: Context, typed: str) -> str | None:
    """Return the text as a free-form mood, unless it is a known class, a typo or foreign."""
    names = values.names(context, "sentiment")
    if find_named(typed, names) or not (name := new_mood(typed, spellings(names))):
        return None
    is_readable = name.isascii() or not is_foreign(name, context.model_languages)
    return name if is_readable else None


async def settings(context: Context) -> None:
    await _overview(context, context.sender)


async def reset(context: Context, user: int | None = None) -> None:
    user = user or context.sender
    async with context.begin() as session:
        await preferences.reset(session, user)
    await _overview(context, user)


async def pressed(context: Context, button: Setting) -> None:
    user = button.owner
    field = button.field
    value = button.value
    await context.require_being(user)
    if field == "reset":
        return await reset(context, user)
    if value and field == "topic":
        await _set_topic(context, user, value)
    elif value:
        await _change(context, user, field, value)
    await (_menu(context, user, field) if field and not value else _overview(context, user))


async def _overview(context: Context, user: int) -> None:
    current = await _current(context, user)
    fields = [(_(title), Setting(user, field)) for field, title in values.TITLES.items()]
    buttons = keyboard(*in_rows(fields, 2), [(_("Reset"), Setting(user, "reset"))])
    lines = "\n".join(values.line(current, field) for field in values.TITLES)
    text = _heading(context, user) + literal(lines)
    # After a press the message may have been a menu, which a reply would still answer.
    if context.query:
        await offers.show(context, text, buttons, None)
    else:
        await context.show(text, buttons)


async def _menu(context: Context, user: int, field: str) -> None:
    current = await _current(context, user)
    names = values.names(context, field)
    chosen = values.value_of(current, field)
    if field == "topic" and context.chat.private:
        async with context.begin() as session:
            own = list(await bags.names(session, user))[:_MAX_OWN]
        names = list(dict.fromkeys(own + names))
    choices = [
        (ticked(named(name), values.meaning(field, name) == chosen), Setting(user, field, name))
        for name in names
    ]
    fitting = [choice for choice in choices if len(choice[1].pack().encode()) <= 64][:90]
    rows = in_rows(fitting, 6 if field == "strength" else 3)
    text = _heading(context, user) + literal(values.line(current, field)) + f"\n{_(_HINTS[field])}"
    await offers.show(context, text, keyboard(*rows, [(_("‹ All settings"), Setting(user))]), field)


def _heading(context: Context, user: int) -> Text:
    """Name whose settings these are in a group, unless an admin is pressing for a channel."""
    return whose(context.name_in_group if user == context.sender else "")


async def _current(context: Context, user: int) -> Preferences:
    async with context.begin() as session:
        return await preferences.load(session, user)


async def _change(context: Context, user: int, field: str, typed: str) -> Preferences:
    value = values.parse(context, field, typed)
    async with context.begin() as session:
        return await preferences.change(session, user, field, value)
