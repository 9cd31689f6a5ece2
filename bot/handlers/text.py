"""Works out what a message with no command is: an answer, a ballot, talk, a line or a prompt."""

from dataclasses import dataclass
from functools import partial

from sqlalchemy import select

from bot.delivery.buttons import Agree, Choose
from bot.delivery.rendering import styled
from bot.handlers import consent, lifecycle, offers, play, stories, votes, writing
from bot.handlers.context import Context, Handler
from bot.handlers.question import Choice
from bot.locale.i18n import _
from bot.storage import offers as stored_offers
from bot.storage.tables import Offer, Reply, Story, Turn
from bot.storage.values import Action
from bot.stories import lines, queries


@dataclass
class _Target:
    """What a message answers."""

    offer: Offer | None = None
    reply: Reply | None = None
    story: Story | None = None
    old_turn: Turn | None = None  # of that story


async def handler_for(context: Context) -> Handler | None:
    """None if it is not for the bot."""
    is_addressed = context.chat.private or context.mentions_bot
    if not (is_addressed or context.replied_to):
        return None
    target, text = await _target(context), context.text
    if lines.is_remark(text) and (target.story or target.offer or target.reply):
        return None
    if target.offer and (handler := _answer(context, target.offer, bool(target.story))):
        return handler
    if target.reply:
        return _continuation(context, target.reply)
    story = target.story
    if story is None and is_addressed:
        story = await stories.running_story(context)
    if story and text:
        return None if lines.is_remark(text) else _in_story(context, story, target.old_turn)
    return _on_its_own if is_addressed else None


async def _target(context: Context) -> _Target:
    if not (earlier := context.replied_to):
        return _Target(offer=context.awaited)
    chat_id, shown = context.chat.chat_id, earlier.message_id
    async with context.begin() as session:
        offer = await stored_offers.of_message(session, chat_id, shown)
        if story := await queries.of_message(session, *context.chat.key, shown):
            return _Target(offer, None, story, await queries.old_turn_in(session, story.id, shown))
        if offer:
            story = await session.get(Story, offer.story_id) if offer.story_id else None
            return _Target(offer, story=story)
        reply = select(Reply).filter_by(chat_id=chat_id, message_id=shown)
        return _Target(reply=await session.scalar(reply))


def _answer(context: Context, offer: Offer, in_story: bool) -> Handler | None:
    """A number or a yes stands for a tap. Any other text goes to the command that asked."""
    text, count = context.text, len(offer.actions)
    agrees, number = lines.leaning(text), lines.number_in(text)
    if offer.motion:
        return None if agrees is None else partial(consent.answer, button=Agree(offer.id, agrees))
    if not text or not (offer.shared or offer.user_id == context.sender):
        return None
    if count == 1 and agrees:
        return partial(offers.choose, button=Choose(offer.id, 0))
    if count > 1 and number and number <= count:
        return partial(offers.choose, button=Choose(offer.id, number - 1))
    is_talk = lines.looks_like_talk(text) and (offer.shared or (count and agrees is False))
    if not offer.command or in_story or is_talk:
        return None
    return partial(context.services.perform, action=Action(command=offer.command, text=text))


def _in_story(context: Context, story: Story, old_turn: Turn | None) -> Handler | None:
    poll, is_talk = votes.open_poll(context, story), lines.looks_like_talk(context.text)
    if poll and votes.is_ballot(context.text):
        return partial(votes.pick_by_text, poll=poll)
    if not story.current:
        is_ignored = is_talk and not context.chat.private
        return None if is_ignored else partial(lifecycle.put_away, story=story, replied_to=old_turn)
    if lines.asks_for_recap(context.text):
        return play.recap
    if is_talk:
        return partial(_talk, choice=play.as_choice(context.text), story_id=story.id)
    if poll and context.replied_to and context.replied_to.message_id == poll.stream.message_id:
        return partial(votes.propose, story=story, poll=poll)
    return partial(play.add_line, story=story, replied_to=old_turn.id if old_turn else None)


def _continuation(context: Context, reply: Reply) -> Handler | None:
    if not context.text:
        return None
    action = Action(command="write", text=writing.prompt_after(reply, reply.shown, context.text))
    if lines.looks_like_talk(context.text):
        return partial(_talk, choice=(_("Continue it"), action), story_id=None)
    return partial(writing.write, prompt=action.text)


async def _talk(context: Context, choice: Choice, story_id: str | None) -> None:
    text = styled(_("I took that for table talk."), "italic")
    await offers.ask(context, text, [choice], story_id=story_id)


async def _on_its_own(context: Context) -> None:
    """A bare mention in reply to someone's message asks for that message to be continued."""
    action = Action(command="write", text=context.text or context.quoted)
    await context.services.perform(context, action)
