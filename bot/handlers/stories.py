"""Writing a story together: /story, replies, /undo, /vote, /end, /fix and their buttons."""

import textwrap
from typing import Any

from bot.call import Call
from bot.delivery.rendering import Text, describe, inert, keyboard
from bot.i18n import _
from bot.jobs.votes import Voting
from bot.storage import stories
from bot.storage.tables import Ballot, Story, Turn
from engine.errors import InputError


async def begin(call: Call) -> None:
    if not call.text:
        raise InputError(
            _("Give the story an opening, like this: /story The kitten opened one eye")
        )
    await call.require_writable()
    call.services.jobs.require_room(call.sender)
    title = textwrap.shorten(call.text, 60, placeholder="…")
    place = call.place
    async with call.services.database.begin() as session:
        story = await session.get(Story, call.key) or Story(
            id=call.key, chat_id=place.chat_id, thread_id=place.thread_id, starter_id=call.sender,
            title=title if title != "…" else call.text[:59] + title, current=True,
        )  # fmt: skip
        session.add(story)
        await stories.make_current(session, story)
    await _add(call, story)


async def story_replied_to(call: Call) -> Story | None:
    if call.replied_to is None:
        return None
    async with call.services.database.begin() as session:
        return await stories.of_message(
            session, call.place.chat_id, call.place.thread_id, call.replied_to.message_id
        )


async def add_line(call: Call, story: Story) -> None:
    if not story.current:
        text = _("That story is put away. Resume it, then send your line again.")
        await call.place.say(text, keyboard([(_("Resume"), f"resume:{story.id}")]))
    elif not call.text:
        raise InputError(_("I can only continue text. Send me a few words."))
    else:
        await call.require_writable()
        await _add(call, story)


async def go_on(call: Call) -> None:
    await _submit(call, "turn", await current(call), line="")


async def end(call: Call) -> None:
    story = await current(call)
    await _submit(call, "turn", story, line="", ending=True)
    async with call.services.database.begin() as session:
        (await session.get_one(Story, story.id)).current = False


async def undo(call: Call) -> None:
    turn_id, call.text = call.text if call.query else None, ""
    story = await current(call)
    manager = await _manages(call, story)
    if turn_id:  # checked again in its turn, but a toast troubles the group less than a message
        async with call.services.database.begin() as session:
            turn, last = (
                await session.get(Turn, turn_id),
                await stories.last_turn(session, story.id),
            )
        if turn is None or turn is not last:
            raise InputError(_("Only the last passage can be undone."))
        if turn.author_id != call.sender and not manager:
            raise InputError(_("Only its author, the story's starter or an admin can undo that."))
    await _submit(call, "undo", story, manager=manager, turn=turn_id)


async def vote(call: Call) -> None:
    story = await current(call)
    if call.services.jobs.works(
        lambda job: job.kind == "vote" and job.details["story"] == story.id and job.id != call.key
    ):
        raise InputError(_("A vote is open already."))
    await _submit(call, "vote", story)


async def pick(call: Call) -> None:
    job_id, _colon, choice = call.text.partition(":")
    voting = _voting(call, job_id)
    async with call.services.database.begin() as session:
        await session.merge(Ballot(job_id=job_id, user_id=call.sender, choice=int(choice)))
    call.toast = _("You voted for {number}.", number=int(choice) + 1)
    voting.wake(close=call.place.private)


async def close_vote(call: Call) -> None:
    voting = _voting(call, call.text)
    async with call.services.database.begin() as session:
        story = await voting.story(session)
    if call.sender != voting.job.user_id and not await _manages(call, story):
        raise InputError(
            _("Only whoever called the vote, the story's starter or an admin can close it.")
        )
    voting.wake(close=True)


async def fix(call: Call) -> None:
    """/fix makes the sender's steering everyone's in this story, and /unfix ends that."""
    story = await current(call)
    if not await _manages(call, story):
        raise InputError(_("Only the story's starter or an admin can do that."))
    fixing = call.command == "fix" and call.text.casefold() not in ("off", "выкл")
    steering = await call.steering() | {"fixed": True} if fixing else None
    async with call.services.database.begin() as session:
        (await session.get_one(Story, story.id)).steering = steering
    if steering:
        text = _("Every passage is now: {steering}. /unfix ends that.", steering=describe(steering))
        await announce(call, story, inert(text, commands=True))
    else:
        await announce(call, story, _("Each passage follows its author's steering again."))


async def announce(call: Call, story: Story, text: Text | str) -> None:
    """Send a message that counts as one of the story's."""
    message_id = await call.place.say(text)
    async with call.services.database.begin() as session:
        await stories.link(session, story.id, call.place.chat_id, message_id)


async def current(call: Call) -> Story:
    """The story being written here. A button names its story, which must be that one."""
    async with call.services.database.begin() as session:
        story = await stories.current(session, call.place.chat_id, call.place.thread_id)
    if story is None or (call.query and call.text not in ("", story.id)):
        raise InputError(
            _(
                "That story is not being written now. /story starts one, and /stories lists the "
                "old ones."
            )
        )
    return story


def _voting(call: Call, job_id: str) -> Voting:
    for work in call.services.jobs.works(lambda job: job.id == job_id):
        if isinstance(work, Voting):
            return work
    raise InputError(_("That vote is over."))


async def _manages(call: Call, story: Story) -> bool:
    return call.sender == story.starter_id or await call.is_admin()


async def _add(call: Call, story: Story) -> None:
    if call.place.reply_to:
        async with call.services.database.begin() as session:
            await stories.link(session, story.id, call.place.chat_id, call.place.reply_to)
    await _submit(call, "turn", story, line=call.text)


async def _submit(call: Call, kind: str, story: Story, **details: Any) -> None:
    details |= {"story": story.id, "author": call.name, "steering": await call.steering()}
    await call.submit(kind, details, f"story:{story.id}")
