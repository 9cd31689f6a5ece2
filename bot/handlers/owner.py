"""The owner's commands: /allow, /ban, /revoke and /stats."""

import re

from bot.call import Call
from bot.engines.base import summary
from bot.i18n import _
from bot.operating import metrics
from engine.errors import InputError

_GRANTS = {"allow": True, "ban": False, "revoke": None}


async def grant(call: Call) -> None:
    """For the ids given, or the person replied to. A bare /allow in a group lets in the group."""
    access, allowed = call.services.access, _GRANTS[call.command or ""]
    typed = re.findall(r"[^\s,;]+", call.text)
    if not all(re.fullmatch(r"-?[0-9]{1,18}", each) for each in typed):
        raise InputError(
            _("Give a numeric id, like this: /allow 123456. I show theirs to anyone I turn away.")
        )
    ids = [int(each) for each in typed]
    author = call.replied_to and (call.replied_to.sender_chat or call.replied_to.from_user)
    if not ids and author and author.id != call.place.bot.id:
        ids = [author.id]
    elif not ids and allowed and not call.place.private:
        ids = [call.place.chat_id]
    elif not ids and not call.place.private:
        raise InputError(_("Give an id, or send this as a reply to the person."))
    if allowed is False and access.owner in ids:
        raise InputError(_("The owner cannot be banned."))
    for each in ids:
        await access.grant(each, allowed)
    await call.services.jobs.drop(lambda job: access.is_banned(job.user_id, job.chat_id))
    # A group is told only of what was just changed.
    shown = access.grants if call.place.private else dict.fromkeys(ids, allowed)
    lines = [
        f"{title}: {', '.join(str(who) for who, state in shown.items() if state is wanted)}"
        for title, wanted in ((_("Allowed"), True), (_("Banned"), False), (_("Revoked"), None))
        if wanted in shown.values()
    ]
    await call.place.say(
        "\n".join(lines) or _("No one is allowed or banned from the chat. Try: /allow 123456")
    )


async def stats(call: Call) -> None:
    engine = call.services.engine
    model = f"{summary(engine.description)}\n" if engine.description else ""
    await call.place.say(
        model
        + _(
            "Engine: {state}, {places} places\nIn the queue: {queued}\nAnswered since the "
            "start: {answered}\n"
            "First sentence, on average: {first} s\nTokens a second for one text: "
            "{rate}\nErrors: {errors}",
            state=_("ready") if engine.ready.is_set() else _("not ready"),
            places=engine.places,
            queued=len(call.services.jobs),
            answered=round(metrics.total(metrics.ANSWERED, "_total")),
            first=round(metrics.average(metrics.FIRST_TEXT), 1),
            rate=round(metrics.average(metrics.TOKEN_RATE)),
            errors=round(metrics.total(metrics.ERRORS, "_total")),
        )
    )
