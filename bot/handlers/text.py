"""Works out what a message with no command is: an answer, a ballot, talk, a line or a prompt."""

from dataclasses import dataclass
from functools import partial

from bot.delivery.buttons import Agree, Choose
from bot.delivery.rendering import styled
from bot.handlers import aims, consent, guessing, lifecycle, offers, play, stories, votes, writing
from bot.handlers.context import Choice, Context, Handler
from bot.locale.i18n import _
from bot.storage import offers as stored_offers
from bot.storage.tables import Offer, Story, Turn
from bot.storage.values import Action
from bot.stories import lines, messages
from engine.api.intents import Intent, Kind


@dataclass
class _Target:
    """The offer, one-off answer or story that a message replies to."""

    offer: Offer | None = None
    reply: str | None = None  # the turn id of the bot's one-off answer, if that is replied to
    story: Story | None = None
    old_turn: str | None = None  # the id of a turn that this story has gone on from


async def handler_for(context: Context) -> Handler | None:
    """Return the handler for a message with no command, or None if it is not for the bot."""
    is_addressed = context.chat.private or context.mentions_bot
    if not (is_addressed or context.replied_to):
        return None
    target = await _target(context)
    text = context.text
    if lines.is_remark(text) and (target.story or target.offer or target.reply):
        return None
    is_to_bot = context.replies_to_bot if context.replied_to else is_addressed
    if text and is_to_bot and target == _Target() and (running := guessing.open_round(context)):
        return None if lines.is_remark(text) else partial(guessing.guess, running=running)
    if target.offer and (handler := _answer(context, target.offer, bool(target.story))):
        return handler
    if target.reply:
        return partial(writing.message, reply=target.reply) if text else None
    story = target.story
    if story is None and is_addressed:
        story = await stories.running_story(context)
    if story and text:
        return None if lines.is_remark(text) else _in_story(context, story, target)
    return _on_its_own if is_addressed else None


async def _target(context: Context) -> _Target:
    if not (earlier := context.replied_to):
        return _Target(offer=context.awaited)
    chat_id = context.chat.chat_id
    shown = earlier.message_id
    async with context.begin() as session:
        offer = await stored_offers.of_message(session, chat_id, shown)
        story, link = await messages.find(session, *context.chat.key, shown)
        if story and link and story.one_off:
            return _Target(reply=link.entry_id)
        if story and link:
            is_old = link.shows and link.entry_id != story.head_id
            return _Target(offer, None, story, link.entry_id if is_old else None)
        # A passage has no link if the bot was killed just as it sent it.
        turn = await session.get(Turn, named) if (named := aims.named_by(earlier)) else None
        source = offer or turn
        story = await session.get(Story, source.story_id) if source and source.story_id else None
        if story and (story.chat_id, story.thread_id) != context.chat.key:
            story = None
        if story and story.one_off:
            return _Target(offer, story.head_id)
        return _Target(offer, story=story)


def _answer(context: Context, offer: Offer, in_story: bool) -> Handler | None:
    """Route a reply to an offer: a number or a yes is a tap, other text goes to its command."""
    text = context.text
    count = len(offer.actions)
    agrees = lines.yes_or_no(text)
    number = lines.number_in(text)
    is_asked = offer.shared or offer.user_id == context.sender
    if offer.motion and (is_asked or offer.story_id):
        if agrees is None:
            return None if offer.taken_by else partial(offers.ask_again, offer=offer)
        return partial(consent.answer, button=Agree(offer.id, agrees))
    if not (text and is_asked):
        return None
    # Whether the offer holds a player's line, which a yes adds to the story.
    holds_line = count and offer.story_id and not (offer.shared or offer.command)
    if agrees and (count == 1 or holds_line):
        return partial(offers.choose, button=Choose(offer.id, 0))
    if count > 1 and number and number <= count:
        return partial(offers.choose, button=Choose(offer.id, number - 1))
    if not offer.command or in_story or (count and agrees is False):
        return None
    if offer.shared and not context.chat.private and not context.screened:
        # A reply may be mere chat. The model reads it, and it is then routed here again.
        return Context.screen
    action = Action(command=offer.command, text=text)
    context.aim = offer.aim
    if _kind(context) == Kind.TALK:
        return partial(_talk, choice=(_("Continue it"), action), story_id=None)
    return partial(Context.perform, action=action)


def _kind(context: Context) -> Kind | None:
    return context.screened.intent.kind if context.screened else None


def _in_story(context: Context, story: Story, target: _Target) -> Handler | None:
    poll = votes.open_poll(context, story)
    earlier = context.replied_to
    old_turn = target.old_turn
    if poll and votes.is_ballot(context.text):
        return partial(votes.pick_by_text, poll=poll)
    is_on_ballot = poll and earlier and earlier.message_id == poll.stream.message_id
    may_mean_quoted = context.mentions_bot and context.quoted and not target.story
    if (is_on_ballot or may_mean_quoted or not story.current) and not context.screened:
        return partial(Context.screen, story=story)
    if may_mean_quoted and context.screened and context.screened.intent == Intent.CONTINUE:
        return partial(Context.perform, action=Action(command="add", text=context.quoted))
    if _kind(context) == Kind.QUESTION:
        return partial(play.add_line, story=story, kinds=[Kind.QUESTION])
    if not story.current:
        is_ignored = _kind(context) == Kind.TALK and not context.chat.private
        resume = partial(lifecycle.offer_to_resume, story=story, replied_to=old_turn)
        return None if is_ignored else resume
    if poll and is_on_ballot:
        if _kind(context) == Kind.TALK:
            proposal = _("Propose it"), Action(command="vote", text=context.text)
            return partial(_talk, choice=proposal, story_id=story.id)
        return partial(votes.propose, story=story, poll=poll)
    return partial(play.add_line, story=story, replied_to=old_turn)


async def _talk(context: Context, choice: Choice, story_id: str | None) -> None:
    text = styled(_("I took that for table talk."), "italic")
    await offers.ask(context, text, [choice], story_id=story_id)


async def _on_its_own(context: Context) -> None:
    """Answer a message outside any story. A bare mention continues the message it replies to."""
    if context.text:
        return await writing.message(context)
    await context.perform(Action(command="write", text=context.quoted))
