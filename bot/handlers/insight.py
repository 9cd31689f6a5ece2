"""/compare and /why."""

from bot.handlers import offers, writing
from bot.handlers.context import Context
from bot.jobs.insight import ComparePayload, WhyPayload
from bot.locale.i18n import _
from bot.storage.tables import Turn
from engine.api.errors import InputError


async def compare(context: Context) -> None:
    steering = await context.steering_for(context.text)
    offers.require_text(
        context, _("Give me a few words to continue, like this: /compare The kitten")
    )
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
    """The sender's last reply here, or the story's last passage if that is newer."""
    last = await writing.last_written(context)
    if isinstance(last, Turn):
        if last.edited or not last.passage:
            raise InputError(
                _("The story's last words are a player's own, so no steering wrote them.")
            )
        payload = WhyPayload(turn=last.id, steering=last.steering)
    elif last:
        payload = WhyPayload(prompt=last.prompt, **vars(last.attempts[last.shown]))
    else:
        raise InputError(_("I have written nothing for you here yet."))
    if not payload.steering.steers:
        raise InputError(
            _("That text was not steered. Set a /topic or a /sentiment, and write another.")
        )
    await context.submit(payload)
