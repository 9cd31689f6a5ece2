"""Playing a story: lines, Go on, /ideas, /recap, and its rules, /fix and /turns."""

from collections.abc import Sequence

from bot.delivery import buttons
from bot.delivery.rendering import describe
from bot.handlers import aims, stories
from bot.handlers.context import Context
from bot.jobs.options import IdeasPayload
from bot.jobs.recaps import RecapPayload
from bot.locale.i18n import _
from bot.storage.tables import Story
from bot.stories import history, lines, rights, rota, showing
from engine.api.errors import InputError
from engine.api.intents import LINE_KINDS, Kind


async def add(context: Context) -> None:
    """/add, whose text is never taken for chat or a question."""
    story = await stories.current_story(context)
    await aims.take_replied_text(context)
    context.require_text(_("Give me a line, like this: /add The door creaked"), shared=True)
    await add_line(context, story, LINE_KINDS)


async def add_line(
    context: Context,
    story: Story,
    kinds: Sequence[Kind] = tuple(Kind),
    replied_to: str | None = None,
) -> None:
    await context.require_writable()
    payload = await stories.new_line(context, story, list(kinds), replied_to=replied_to)
    await stories.submit(context, story, payload)


async def go_on(context: Context, button: buttons.GoOn) -> None:
    story = await stories.current_story(context, button.story)
    context.services.jobs.require_room(context.sender)
    async with context.begin() as session:
        other = await rota.take(session, story.id, context.sender, context.name, context.key)
    if other:
        raise InputError(_("{name} is next.", name=other.name))
    await stories.submit(context, story, await stories.new_turn(context, story))


async def ideas(context: Context, button: buttons.Ideas | None = None) -> None:
    story = await stories.current_story(context, button.story if button else None)
    payload = IdeasPayload(story=story.id, steering=await stories.steering(context))
    if context.unwritten(payload.lane, payload.kind):
        raise InputError(_("I am thinking of some ideas already."))
    await context.submit(payload)


async def recap(context: Context) -> None:
    payload = RecapPayload(story=(await stories.meant_story(context)).id)
    if context.unwritten(payload.lane, payload.kind):
        raise InputError(_("I am writing a recap already."))
    await context.submit(payload)


async def fix(context: Context) -> None:
    """/fix makes the sender's steering everyone's in this story, and /unfix ends that."""
    story = await stories.current_story(context)
    steering = None
    rights.require_manager(await stories.manages(context, story))
    text = _("Each passage follows its author's steering again.")
    if context.command == "fix" and not lines.means_off(context.text):
        steering = (await stories.steering(context)).model_copy(update={"fixed": True})
        text = _("Every passage is now: {steering}. /unfix ends that.", steering=describe(steering))
    await stories.change(context, story, steering=steering)
    await stories.tell(context, story, text)


async def keep_turns(context: Context) -> None:
    """/turns has the players take turns, from whoever wrote longest ago. /turns off ends that."""
    story = await stories.current_story(context)
    rights.require_manager(await stories.manages(context, story))
    async with context.begin() as session:
        await rota.clear(session, story.id)
        text = _("Anyone may write at any time again.")
        if not lines.means_off(context.text):
            players = await history.players(session, story.id) or {context.sender: context.name}
            for user, name in reversed(players.items()):
                await rota.to_back(session, story.id, user, name, context.key)
            text = _(
                "I will keep turns: {names}. Anyone else joins by adding a line. After {minutes} "
                "minutes the others may go on without whoever is next. /turns off ends this.",
                names=", ".join(reversed(players.values())), minutes=rota.PATIENCE_MINUTES,
            )  # fmt: skip
    await stories.tell(context, story, text)
    await _nudge(context, story)


async def skip(context: Context, button: buttons.Skip | None = None) -> None:
    story = await stories.current_story(context, button.story if button else None)
    async with context.begin() as session:
        seat = await rota.whose_turn(session, story.id)
    if seat is None:
        raise InputError(_("I am not keeping turns. The story's starter can ask with /turns."))
    if button and button.user != seat.user_id:
        raise InputError(_("{name} is next.", name=seat.name))
    if not await context.speaks_for(seat.user_id) and not await stories.manages(context, story):
        raise InputError(_("Only whoever is next, the story's starter or an admin can skip."))
    async with context.begin() as session:
        await rota.to_back(session, story.id, seat.user_id, seat.name, context.key)
    await _nudge(context, story)


async def _nudge(context: Context, story: Story) -> None:
    async with context.begin() as session:
        seat = await rota.to_nudge(session, story.id)
    if seat:
        await stories.announce(context, story, *showing.nudge(seat))
