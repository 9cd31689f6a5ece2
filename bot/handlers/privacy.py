"""/forget, and the wipe that follows it and /delete."""

from collections.abc import Awaitable, Callable
from functools import partial

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.delivery.rendering import Text
from bot.handlers import consent, votes
from bot.handlers.context import Context
from bot.locale.i18n import _
from bot.storage import bags, erasing
from bot.storage.tables import StoredUpdate
from bot.storage.values import Action
from bot.stories import lines

_PATIENCE_SECONDS = 3  # the wait before the sender is told that the wipe takes longer


async def forget(context: Context) -> None:
    question = _(
        "This deletes your settings, your bags, your texts and your private stories, and takes "
        "your name off group stories. It cannot be undone. Messages already "
        "in Telegram stay there."
    )
    skips_question = lines.yes_or_no(context.text) or context.text.casefold() == "confirm"
    action = Action(command="forget")
    if not (skips_question or await consent.confirmed(context, action, question, _("Forget me"))):
        return
    services = context.services
    user = context.sender
    await services.jobs.disown(lambda job: job.user_id == user)
    private_chat = user if user > 0 else None  # an anonymous admin's id is the group's own
    await services.jobs.drop(lambda job: job.user_id == user or job.chat_id == private_chat)
    async with context.begin() as session:
        owned = set((await bags.names(session, user)).values())
    await services.jobs.rewrite(partial(erasing.without_traces_of, user, owned))
    await services.languages.choose(user, None)
    await wipe(context, partial(erasing.forget, user_id=user), _("Done. I have forgotten you."))


async def wipe(
    context: Context, erase: Callable[[AsyncSession], Awaitable[None]], done: Text | str
) -> None:
    """Run `erase`, and say `done` once what it deleted is gone from the database's files too."""
    services = context.services
    wiper = services.wiper
    async with context.begin() as session:
        await erase(session)
        own = update(StoredUpdate).filter_by(key=context.key)  # this update may quote deleted text
        await session.execute(own.values(user_id=None, payload=None))
        wiper.note(session)
    wiper.start()
    services.recaller.clear()
    await services.access.reload()
    for poll in votes.open_polls(context):  # a vote may have lost a proposal
        poll.wake()
    context.chat.on_call()  # the chat's other updates need not wait for the wipe
    await clock.wait(wiper.clean, _PATIENCE_SECONDS)
    if not wiper.clean.is_set():
        await context.answer()
        await context.show(_("Deleted. I am still wiping it from my files, and will say when."))
        await wiper.clean.wait()
    await context.show(done)
