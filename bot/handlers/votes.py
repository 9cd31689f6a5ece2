"""/vote, ballots by a tap or a reply, and players' own proposals."""

from sqlalchemy import delete, select, update

from bot.delivery import buttons
from bot.handlers import stories
from bot.handlers.context import Context
from bot.jobs.options import OPTIONS
from bot.jobs.votes import NONE_OF_THESE, PollRunner, VotePayload
from bot.locale.i18n import _
from bot.storage import ballots
from bot.storage.tables import Ballot, Proposal, Story
from bot.stories import lines
from engine.api.errors import InputError

MAX_PROPOSALS = 5  # so that the options' buttons fit in one row
MAX_PROPOSAL_LENGTH = 300  # so that the options fit in one message


async def vote(context: Context, button: buttons.Vote | None = None) -> None:
    """Open a vote. A text after the command is the sender's own proposal, or their ballot."""
    story = await stories.current_story(context, button.story if button else None)
    if (poll := open_poll(context, story)) and is_ballot(context.text):
        return await pick_by_text(context, poll)
    if context.screened:  # this is the second call, after the model has read the proposal
        return await _reword_proposal(context, story)
    payload = VotePayload(story=story.id, steering=await stories.steering(context))
    under_way = context.unwritten(payload.lane, "vote") or ([poll] if poll else [])
    proposes = bool(context.text) and not is_ballot(context.text)
    if proposes:
        await context.require_writable(MAX_PROPOSAL_LENGTH)
    elif under_way:
        raise InputError(_("A vote is open already."))
    if not under_way:
        await stories.submit(context, story, payload)
    if proposes:
        job_id = under_way[0].job.id if under_way else context.key
        await _store_proposal(context, story, job_id)
        if context.update.message:  # to have it retold on the ballot
            await context.step(1).screen(story)


def open_poll(context: Context, story: Story) -> PollRunner | None:
    return next((poll for poll in open_polls(context) if poll.payload.story == story.id), None)


def is_ballot(text: str) -> bool:
    return lines.means_none(text) or lines.number_in(text) is not None


async def propose(context: Context, story: Story, poll: PollRunner) -> None:
    await context.require_writable(MAX_PROPOSAL_LENGTH)
    await _store_proposal(context, story, poll.job.id)


async def _store_proposal(context: Context, story: Story, job_id: str) -> None:
    """Store the sender's proposal in place of any earlier one, whose ballots are dropped."""
    steering = await stories.steering(context)
    line = await _line(context)
    async with context.begin() as session:
        found = await session.scalars(select(Proposal).filter_by(job_id=job_id))
        taken = {each.user_id: each.choice for each in found}
        if context.sender not in taken and len(taken) >= MAX_PROPOSALS:
            raise InputError(_("A vote takes up to {count} proposals.", count=MAX_PROPOSALS))
        choice = taken.get(context.sender) or max(taken.values(), default=OPTIONS - 1) + 1
        await session.execute(delete(Ballot).filter_by(poll_id=job_id, choice=choice))
        await session.merge(
            Proposal(
                job_id=job_id, user_id=context.sender, choice=choice,
                author=context.name, line=line, typed=context.text, steering=steering,
            )
        )  # fmt: skip
    if poll := open_poll(context, story):
        poll.wake()


async def _reword_proposal(context: Context, story: Story) -> None:
    """Replace the sender's proposal, shown as typed so far, with the model's retelling of it."""
    line = await _line(context)
    own = update(Proposal).filter_by(user_id=context.sender, typed=context.text)
    async with context.begin() as session:
        await session.execute(own.values(line=line))
    if poll := open_poll(context, story):
        poll.wake()


async def _line(context: Context) -> str:
    found = context.screened
    is_plain = (await context.steering()).mode == "plain"
    is_retold = found and found.intent.is_line and not is_plain
    return (found.retelling if found and is_retold else "") or lines.as_written(context.text)


async def pick(context: Context, button: buttons.Pick) -> None:
    await _cast(context, _poll_of(context, button.job), button.choice)


async def pick_by_text(context: Context, poll: PollRunner) -> None:
    async with context.begin() as session:
        shown = [NONE_OF_THESE, *(await poll.standing(session)).options]
    if (number := lines.number_in(context.text) or 0) >= len(shown):
        raise InputError(_("Vote with a number from 1 to {most}.", most=len(shown) - 1))
    await _cast(context, poll, shown[number])


async def _cast(context: Context, poll: PollRunner, choice: int) -> None:
    async with context.begin() as session:
        await ballots.cast(session, poll.job.id, context.sender, choice)
    context.toast = _("Your vote is counted.")
    poll.wake(close=context.chat.private)


async def close_vote(context: Context, button: buttons.CloseVote) -> None:
    poll = _poll_of(context, button.job)
    story = await stories.story_here(context, poll.payload.story)
    is_caller = await context.speaks_for(poll.job.user_id) is not False  # None: cannot tell
    if not is_caller and not await stories.manages(context, story):
        raise InputError(
            _("Only whoever called the vote, the story's starter or an admin can close it.")
        )
    poll.wake(close=True)


def open_polls(context: Context) -> list[PollRunner]:
    runners = context.services.jobs.runners(lambda job: job.kind == "poll")
    return [each for each in runners if isinstance(each, PollRunner) and not each.closed]


def _poll_of(context: Context, job_id: str) -> PollRunner:
    for poll in open_polls(context):
        if poll.job.id == job_id:
            return poll
    raise InputError(_("That vote is over."))
