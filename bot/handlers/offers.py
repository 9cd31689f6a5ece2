"""Offers: stored messages of the bot's that wait for a reply, or for a tap on a choice."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bot.core.retry import with_retries
from bot.delivery.buttons import Choose, choices, keyboard
from bot.delivery.rendering import Text
from bot.delivery.sending import Keyboard
from bot.handlers.context import Choice, Context
from bot.locale.i18n import _
from bot.storage import offers
from bot.storage.tables import Offer, Story
from engine.api.errors import InputError


async def ask(
    context: Context, text: Text | str, offered: Sequence[Choice], **columns: Any
) -> None:
    markup = keyboard(choices(context.key, [label for label, _action in offered]))
    await post(context, text, markup, actions=[action for _label, action in offered], **columns)


async def post(context: Context, text: Text | str, markup: Keyboard, **columns: Any) -> None:
    """Send a message that is an offer, with any buttons."""
    await _store_and_send(context, partial(context.chat.say, text, markup), **columns)


async def show(context: Context, text: Text | str, markup: Keyboard, command: str | None) -> None:
    """Like `Context.show`, and route later replies to that message to `command`, if any."""
    await _store_and_send(context, partial(context.show, text, markup), command=command)


async def _store_and_send(
    context: Context, send: Callable[[], Awaitable[int]], **columns: Any
) -> None:
    who = {"chat_id": context.chat.chat_id, "user_id": context.sender, "name": context.name}
    async with context.begin() as session:
        await session.merge(Offer(id=context.key, aim=context.aim, **who, **columns))
    message_id = await send()

    async def note() -> None:
        async with context.begin() as session:
            await offers.shown_in(session, context.key, message_id)

    await with_retries(note)


async def asking_command(context: Context) -> str | None:
    """The command whose question to the sender this message answers."""
    offer = context.awaited
    if earlier := context.replied_to:
        async with context.begin() as session:
            offer = await offers.of_message(session, context.chat.chat_id, earlier.id)
    return offer.command if offer and (offer.shared or offer.user_id == context.sender) else None


async def find(context: Context, offer_id: str) -> Offer:
    """Return the offer with this id, or raise if it has expired or has been answered."""
    async with context.begin() as session:
        offer = await session.get(Offer, offer_id)
        story = await session.get(Story, offer.story_id) if offer and offer.story_id else None
    is_here = offer and offer.chat_id == context.chat.chat_id
    if not (offer and is_here) or (story and not story.current and offer.taken_by != context.key):
        raise InputError(_("That button is out of date."))
    if offer.taken_by not in (None, context.key):
        raise InputError(_("That has been settled already."))
    return offer


async def choose(context: Context, button: Choose) -> None:
    offer = await find(context, button.offer)
    if not offer.shared:
        await context.require_being(offer.user_id)
    await carry_out(context, offer, button.index)


async def carry_out(context: Context, offer: Offer, index: int) -> None:
    """Perform one of an offer's actions. If the action is refused, the offer stays open.

    It runs as the person who was asked, or as the sender if the offer is shared.
    """
    step = replace(context, agreed=bool(offer.motion), aim=offer.aim)
    if not offer.shared:
        step.sender = offer.user_id
        step.name = offer.name or context.name
    await mark_taken(context, offer, context.key)
    try:
        await step.perform(offer.actions[index])
    except InputError:
        context.aim = step.aim
        await mark_taken(context, offer, None)
        raise
    context.toast = step.toast


async def ask_again(context: Context, offer: Offer) -> None:
    """Repeat a motion's buttons after a reply that was no plain yes or no."""
    offer = await find(context, offer.id)
    asked = context.replied_to
    text = _("I need a plain yes or no, so I have changed nothing yet.")
    await post(context, text, asked.reply_markup if asked else None, repeats=offer.id)


async def mark_taken(context: Context, offer: Offer, key: str | None) -> None:
    async with context.begin() as session:
        if stored := await session.get(Offer, offer.id):
            stored.taken_by = key
