"""/forget, and the wipe that follows it and /delete."""

from collections.abc import Awaitable, Callable
from functools import partial

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.delivery.buttons import Forget, keyboard
from bot.delivery.rendering import Text
from bot.handlers import offers, votes
from bot.handlers.context import Context
from bot.locale.i18n import _
from bot.storage import bags, erasing
from bot.storage.tables import StoredUpdate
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
    services = context.services
    await services.jobs.disown(lambda job: job.user_id == user)
    await services.jobs.drop(lambda job: job.user_id == user or job.chat_id == user > 0)
    async with context.begin() as session:
        owned = set((await bags.names(session, user)).values())
    await services.jobs.rewrite(partial(erasing.without_traces_of, user, owned))
    await services.languages.choose(user, None)
    await wipe(context, partial(erasing.forget, user_id=user), _("Done. I have forgotten you."))


async def wipe(
    context: Context, erase: Callable[[AsyncSession], Awaitable[None]], done: Text | str
) -> None:
    """Run `erase`, and say `done` once what it deleted is gone from the database's files too."""
    services, wiper = context.services, context.services.wiper
    async with context.begin() as session:
        await erase(session)
        own = update(StoredUpdate).filter_by(key=context.key)  # which may quote what is deleted
        await session.execute(own.values(user_id=None, payload=None))
        wiper.note(session)
    wiper.start()
    services.recaller.clear()
    await services.access.reload()
    for poll in votes.open_polls(context):  # whose ballot may have lost a proposal
        poll.wake()
    context.chat.on_call()  # the chat's other updates need not wait for the wipe
    await clock.wait(wiper.clean, _PATIENCE_SECONDS)
    if not wiper.clean.is_set():
        await context.answer()
        await context.show(_("Deleted. I am still wiping it from my files, and will say when."))
        await wiper.clean.wait()
    await context.show(done)
