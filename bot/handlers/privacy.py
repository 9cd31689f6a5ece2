"""/forget."""

from bot.call import Call
from bot.delivery.rendering import keyboard
from bot.i18n import _
from bot.storage import erasing
from bot.storage.database import wipe_log


async def forget(call: Call) -> None:
    text = _(
        "This deletes your settings, your bags, your texts and your private stories, and takes "
        "your name off group stories. It cannot be undone. Messages already "
        "in Telegram stay there."
    )
    choices = [
        (_("Forget me"), f"forget:{call.sender}:yes"),
        (_("Cancel"), f"forget:{call.sender}:no"),
    ]
    await call.place.say(text, keyboard(choices))


async def pressed(call: Call) -> None:
    owner, _colon, answer = call.text.partition(":")
    await call.require_being(user := int(owner))
    if answer != "yes":
        return await call.show(_("Nothing was deleted."))
    services = call.services
    await services.jobs.drop(lambda job: job.user_id == user)
    async with services.database.begin() as session:
        await erasing.forget(session, user)
    await wipe_log(services.database)
    await call.show(_("Done. I have forgotten you."))
