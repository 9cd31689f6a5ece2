"""/forget."""

from functools import partial

from bot.core import clock
from bot.delivery.buttons import Forget, keyboard
from bot.handlers import offers
from bot.handlers.context import Context
from bot.locale.i18n import _
from bot.storage import bags, erasing
from bot.stories import lines
from engine.api.errors import InputError

_PATIENCE_SECONDS = 3
_CONFIRMATION = "confirm"


async def forget(context: Context) -> None:
    user, agrees = context.sender, lines.yes_or_no(context.text)
    if agrees or context.text.casefold() == _CONFIRMATION:
        return await _erase(context, user)
    if agrees is False:
        await context.chat.say(_("Nothing was deleted."))
        return None
    text = _(
        "This deletes your settings, your bags, your texts and your private stories, and takes "
        "your name off group stories. It cannot be undone. Messages already "
        "in Telegram stay there."
    )
    choices = [(_("Forget me"), Forget(user, "yes")), (_("Cancel"), Forget(user, "no"))]
    await offers.show(context, text, keyboard(choices), "forget")


async def pressed(context: Context, button: Forget) -> None:
    if (entitled := await context.speaks_for(button.owner)) is False:
        raise InputError(_("That button is for someone else."))
    if button.answer != "yes":
        await offers.show(context, _("Nothing was deleted."), None, None)
        return None
    if entitled is None:
        raise InputError(_("I can't tell who runs that channel. Send this as it: /forget confirm"))
    await _erase(context, button.owner)


async def _erase(context: Context, user: int) -> None:
    services, wiper = context.services, context.services.wiper
    await services.jobs.drop(lambda job: job.user_id == user or job.chat_id == user > 0)
    async with context.begin() as session:
        owned = set((await bags.names(session, user)).values())
    await services.jobs.rewrite(partial(erasing.without_traces_of, user, owned))
    await services.languages.choose(user, None)
    async with context.begin() as session:
        await erasing.forget(session, user)
        await wiper.note(session)
    wiper.start()
    await services.access.reload()
    context.chat.on_call()  # the chat's other updates need not wait for the wipe
    await clock.wait(wiper.clean, _PATIENCE_SECONDS)
    if not wiper.clean.is_set():
        await context.answer()
        await context.show(_("Deleted. I am still wiping it from my files, and will say when."))
        await wiper.clean.wait()
    await context.show(_("Done. I have forgotten you."))
