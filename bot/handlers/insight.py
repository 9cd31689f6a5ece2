"""/compare and /why."""

from bot.handlers import writing
from bot.handlers.context import Context
from bot.jobs.insight import ComparePayload, WhyPayload
from bot.locale.i18n import _
from bot.stories import history, prompts
from engine.api.errors import InputError


async def compare(context: Context) -> None:
    steering = await context.steering_for(context.text)
    context.require_text(_("Give me a few words to continue, like this: /compare The kitten"))
    if not steering.steers:
        raise InputError(
            _(
                "Both texts would be the same. Set a /topic or a /sentiment, and a /strength "
                "above 0."
            )
        )
    await context.require_writable()
    await context.submit(ComparePayload(prompt=context.text, steering=steering))


async def why(context: Context) -> None:
    """Explain the steering of the sender's last reply, or of a newer passage of the story."""
    story = await writing.last_written(context)
    async with context.begin() as session:
        last = await history.last_turn(session, story.id) if story else None
    if not (story and last):
        raise InputError(_("I have written nothing for you here yet."))
    if last.edited or not last.passage:
        raise InputError(_("The story's last words are a player's own, so no steering wrote them."))
    payload = WhyPayload(story=story.id, turn=last.id, steering=last.steering)
    if story.one_off:
        brief = prompts.brief_of(last)
        payload = WhyPayload(
            prompt=last.line, text=last.passage, steering=last.steering, brief=brief
        )
    if not payload.steering.steers:
        raise InputError(
            _("That text was not steered. Set a /topic or a /sentiment, and write another.")
        )
    await context.submit(payload)
