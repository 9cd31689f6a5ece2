"""Writing a story together: /story, replies, /undo, /vote, /end, /fix and their buttons."""

import textwrap

from bot.core.retry import with_retries
from bot.delivery import buttons
from bot.delivery.rendering import Text, describe, literal
from bot.handlers.context import Context
from bot.jobs.stories import TurnPayload, UndoPayload
from bot.jobs.votes import PollRunner, VotePayload
from bot.locale.i18n import _
from bot.storage.tables import Ballot, Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import queries
from engine.api.errors import InputError


async def begin(context: Context) -> None:
    if not context.text:
        raise InputError(
            _("Give the story an opening, like this: /story The kitten opened one eye")
        )
    await context.require_writable()
    context.services.jobs.require_room(context.sender)
    title, here = textwrap.shorten(context.text, 60, placeholder="…"), context.chat
    async with context.begin() as session:
        story = await session.get(Story, context.key) or Story(
            id=context.key, chat_id=here.chat_id, thread_id=here.thread_id, current=True,
            starter_id=context.sender, title=title if title != "…" else context.text[:59] + title,
        )  # fmt: skip
        session.add(story)
        await queries.make_current(session, story)
    await _add_turn(context, story, context.text)


async def story_replied_to(context: Context) -> Story | None:
    if not (earlier := context.replied_to):
        return None
    async with context.begin() as session:
        return await queries.of_message(session, *context.chat.key, earlier.message_id)


async def put_away(context: Context, story: Story) -> None:
    text = _("That story is put away. Resume it, then send your line again.")
    await context.chat.say(text, buttons.keyboard([(_("Resume"), buttons.Resume(story.id))]))


async def add_line(context: Context, story: Story) -> None:
    if not context.text:
        raise InputError(_("I can only continue text. Send me a few words."))
    await context.require_writable()
    await _add_turn(context, story, context.text)


async def go_on(context: Context, button: buttons.GoOn) -> None:
    await _add_turn(context, await current_story(context, button.story))


async def end(context: Context) -> None:
    story = await current_story(context)
    await _add_turn(context, story, ending=True)
    async with context.begin() as session:
        (await session.get_one(Story, story.id)).current = False


async def undo(context: Context, button: buttons.Undo | None = None) -> None:
    story = await current_story(context)
    manager, turn = await manages(context, story), button.turn if button else None
    if button:  # checked again in the lane, but a toast troubles the group less than a message
        async with context.begin() as session:
            author = (shown := await session.get(Turn, button.turn)) and shown.author_id
        manager = manager or bool(author and await context.speaks_for(author) is not False)
        async with context.begin() as session:
            await queries.undoable(session, story.id, turn, context.sender, manager)
    await context.submit(UndoPayload(story=story.id, manager=manager, turn=turn))


async def vote(context: Context, button: buttons.Vote | None = None) -> None:
    story = await current_story(context, button.story if button else None)
    payload = VotePayload(story=story.id, steering=await _steering(context))
    in_lane = context.services.jobs.runners(lambda job: job.lane == payload.lane)
    if any(each.job.kind in ("vote", "poll") and each.job.id != context.key for each in in_lane):
        raise InputError(_("A vote is open already."))
    await context.submit(payload)


async def pick(context: Context, button: buttons.Pick) -> None:
    poll = _open_poll(context, button.job)
    async with context.begin() as session:
        await session.merge(Ballot(job_id=button.job, user_id=context.sender, choice=button.choice))
    context.toast = _("You voted for {number}.", number=button.choice + 1)
    poll.wake(close=context.chat.private)


async def close_vote(context: Context, button: buttons.CloseVote) -> None:
    poll = _open_poll(context, button.job)
    async with context.begin() as session:
        story = await poll.story(session)
    if await context.speaks_for(poll.job.user_id) is False and not await manages(context, story):
        raise InputError(
            _("Only whoever called the vote, the story's starter or an admin can close it.")
        )
    poll.wake(close=True)


async def fix(context: Context) -> None:
    """/fix makes the sender's steering everyone's in this story, and /unfix ends that."""
    story, steering = await current_story(context), None
    if not await manages(context, story):
        raise InputError(_("Only the story's starter or an admin can do that."))
    text = _("Each passage follows its author's steering again.")
    if context.command == "fix" and context.text.casefold() not in ("off", "выкл"):
        steering = (await _steering(context)).model_copy(update={"fixed": True})
        text = _("Every passage is now: {steering}. /unfix ends that.", steering=describe(steering))
    async with context.begin() as session:
        (await session.get_one(Story, story.id)).steering = steering
    await announce(context, story, literal(text, commands=True))


async def announce(context: Context, story: Story, text: Text) -> None:
    """Send a message that counts as one of the story's."""
    message_id = await context.chat.say(text)
    await with_retries(lambda: _link(context, story, message_id))


async def _steering(context: Context) -> SteeringSettings:
    """A story is fiction, whatever its player's own /mode."""
    return (await context.steering()).model_copy(update={"mode": "story"})


async def _link(context: Context, story: Story, message_id: int) -> None:
    async with context.begin() as session:
        await queries.link(session, story.id, context.chat.chat_id, message_id)


async def current_story(context: Context, meant: str | None = None) -> Story:
    """The story being written here. A button names its story, which must be that one."""
    async with context.begin() as session:
        story = await queries.current(session, *context.chat.key)
    if story and meant in (None, story.id):
        return story
    raise InputError(
        _(
            "That story is not being written now. /story starts one, and /stories lists "
            "the old ones."
        )
    )


def _open_poll(context: Context, job_id: str) -> PollRunner:
    for runner in context.services.jobs.runners(lambda job: job.id == job_id):
        if isinstance(runner, PollRunner) and not runner.closed:
            return runner
    raise InputError(_("That vote is over."))


async def manages(context: Context, story: Story) -> bool:
    starter = story.starter_id
    return bool(starter and await context.speaks_for(starter)) or await context.is_admin()


async def _add_turn(context: Context, story: Story, line: str = "", ending: bool = False) -> None:
    if line and context.chat.reply_to:
        await _link(context, story, context.chat.reply_to)
    steering = await _steering(context)
    await context.submit(
        TurnPayload(
            story=story.id, author=context.name, steering=steering, line=line, ending=ending
        )
    )
