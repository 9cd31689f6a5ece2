"""The owner's commands: /allow, /ban, /revoke and /stats."""

import re

from bot.core import metrics
from bot.delivery.rendering import literal
from bot.engine_client.base import summary
from bot.handlers.context import Context, Question, name_of
from bot.locale.i18n import _
from engine.api.errors import InputError

_GRANTS = {"allow": True, "ban": False, "revoke": None}


async def grant(context: Context) -> None:
    """Allow, ban or revoke the given ids or the person replied to. A bare /allow admits a group."""
    access = context.services.access
    allowed = _GRANTS[context.command or ""]
    typed = re.findall(r"[^\s,;]+", context.text)
    if not all(re.fullmatch(r"-?[0-9]{1,18}", each) for each in typed):
        raise Question(
            _("Give a numeric id, like this: /allow 123456. I show theirs to anyone I turn away."),
            command=context.command,
        )
    ids: dict[int, str | None] = dict.fromkeys(map(int, typed))  # with their names, if known
    author = context.replied_to and (context.replied_to.sender_chat or context.replied_to.from_user)
    if not ids and author and author.id != context.chat.bot.id:
        ids = {author.id: name_of(author)}
    elif not ids and allowed and not context.chat.private:
        ids = {context.chat.chat_id: context.title}
    elif not ids and not context.chat.private:
        raise Question(
            _("Give an id, or send this as a reply to the person."), command=context.command
        )
    if allowed is False and access.owner in ids:
        raise InputError(_("The owner cannot be banned."))
    for each, name in ids.items():
        await access.grant(each, allowed, name)
    for step in (context.services.jobs.disown, context.services.jobs.drop):
        await step(lambda job: access.is_banned(job.user_id, job.chat_id))
    # A group is told only of what was just changed.
    shown = access.grants if context.chat.private else dict.fromkeys(ids, allowed)
    labels = {who: f"{who} ({access.names[who]})" if who in access.names else who for who in shown}
    lines = [
        f"{title}: {', '.join(str(labels[who]) for who, state in shown.items() if state is wanted)}"
        for title, wanted in ((_("Allowed"), True), (_("Banned"), False), (_("Revoked"), None))
        if wanted in shown.values()
    ]
    nobody = _("No one is allowed or banned from the chat. Try: /allow 123456")
    await context.chat.say(literal("\n".join(lines)) if lines else nobody)


async def stats(context: Context) -> None:
    engine = context.services.engine
    model = f"{summary(engine.description)}\n" if engine.description else ""
    figures = _(
        "Engine: {state}, {places} places\nIn the queue: {queued}\nAnswered since the start: "
        "{answered}\nFirst sentence, on average: {first} s\nTokens a second for one text: "
        "{rate}\nErrors: {errors}",
        state=_("ready") if engine.ready.is_set() else _("not ready"),
        places=engine.max_sequences,
        queued=len(context.services.jobs),
        answered=round(metrics.total(metrics.ANSWERED, "_total")),
        first=round(metrics.average(metrics.FIRST_TEXT), 1),
        rate=round(metrics.average(metrics.TOKEN_RATE)),
        errors=round(metrics.total(metrics.ERRORS, "_total")),
    )
    await context.chat.say(model + figures)
