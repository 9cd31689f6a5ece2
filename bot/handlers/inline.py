"""Inline mode. A query comes with each keystroke, so only a chosen result is written."""

from contextlib import suppress

from telegram import (
    InlineQueryResultArticle,
    InlineQueryResultsButton,
    InputTextMessageContent,
    LinkPreviewOptions,
)
from telegram.error import TelegramError

from bot.call import Call
from bot.delivery.rendering import continuation, describe
from bot.i18n import _
from bot.jobs.replies import inline_buttons


async def offer(call: Call) -> None:
    if not call.text:
        return await answer(call, note=_("Type a few words for me to continue"))
    await call.require_writable()
    text = continuation(call.text, " …")
    content = InputTextMessageContent(
        str(text), entities=text.entities, link_preview_options=LinkPreviewOptions(is_disabled=True)
    )
    title = _("Continue: {steering}", steering=describe(await call.steering()))
    await answer(
        call,
        InlineQueryResultArticle("write", title, content, inline_buttons(), description=call.text),
    )


async def answer(call: Call, *results: InlineQueryResultArticle, note: str | None = None) -> None:
    if query := call.update.inline_query:
        button = InlineQueryResultsButton(note, start_parameter="inline") if note else None
        with suppress(
            TelegramError
        ):  # the query has expired, and the next keystroke brings another
            await query.answer(results, cache_time=0, is_personal=True, button=button)


async def chosen(call: Call) -> None:
    result = call.update.chosen_inline_result
    if result and result.inline_message_id:
        call.place.inline_id = result.inline_message_id
        details = {"prompt": call.text, "steering": await call.steering()}
        await call.submit(
            "inline", details, f"inline:{call.sender}", inline_id=result.inline_message_id
        )
