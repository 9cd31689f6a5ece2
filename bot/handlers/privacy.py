"""/forget."""

from bot.delivery.buttons import Forget, keyboard
from bot.handlers.context import Context
from bot.locale.i18n import _
from bot.storage import erasing
from bot.storage.database import wipe_log


async def forget(context: Context) -> None:
    text = _(
        "This deletes your settings, your bags, your texts and your private stories, and takes "
        "your name off group stories. It cannot be undone. Messages already "
        "in Telegram stay there."
    )
    user = context.sender
    choices = [(_("Forget me"), Forget(user, "yes")), (_("Cancel"), Forget(user, "no"))]
    await context.chat.say(text, keyboard(choices))


async def pressed(context: Context, button: Forget) -> None:
    await context.require_being(user := button.owner)
    if button.answer != "yes":
        return await context.show(_("Nothing was deleted."))
    services = context.services
    await services.jobs.drop(lambda job: job.user_id == user)
    async with services.database.begin() as session:
        await erasing.forget(session, user)
    await wipe_log(services.database)
    await context.show(_("Done. I have forgotten you."))
