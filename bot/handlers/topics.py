"""Choosing a topic: a built-in one, a person's own, a blend, or any subject."""

import asyncio

from bot.delivery.rendering import Text
from bot.handlers.context import Context
from bot.jobs.lookups import SubjectPayload, topic_card
from bot.locale.i18n import _
from bot.locale.languages import language_of
from bot.locale.topics import read_topic
from bot.storage import bags, preferences
from bot.storage.values import SteeringSettings
from engine.api.errors import InputError
from engine.api.topics import DASHES, Part, checked_parts, new_subjects, parts_of, spell


async def change(context: Context, user: int, typed: str) -> Text | None:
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
    code = await language_of(" ".join(new), context.model_languages)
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
