"""Inline mode. A query comes with each keystroke, so only a chosen result is written."""

from contextlib import suppress

from telegram import (
    InlineQueryResultArticle,
    InlineQueryResultsButton,
    InputTextMessageContent,
    LinkPreviewOptions,
)
from telegram.error import TelegramError

from bot.delivery.rendering import continuation, describe
from bot.handlers.context import Context
from bot.jobs.replies import InlinePayload, inline_keyboard
from bot.locale.i18n import _


async def offer(context: Context) -> None:
    if not context.text:
        return await answer(context, note=_("Type a few words for me to continue"))
    await context.require_writable()
    text = continuation(context.text, " …")
    content = InputTextMessageContent(
        str(text), entities=text.entities, link_preview_options=LinkPreviewOptions(is_disabled=True)
    )
    title = _("Continue: {steering}", steering=describe(await context.steering()))
    markup = inline_keyboard()
    article = InlineQueryResultArticle("write", title, content, markup, description=context.text)
    await answer(context, article)


async def answer(
    context: Context, *results: InlineQueryResultArticle, note: str | None = None
) -> None:
    if query := context.update.inline_query:
        button = InlineQueryResultsButton(note, start_parameter="inline") if note else None
        context.chat.on_call()
        with suppress(TelegramError):  # the query has expired, and a keystroke brings another
            await query.answer(results, cache_time=0, is_personal=True, button=button)


async def chosen(context: Context) -> None:
    result = context.update.chosen_inline_result
    if result and result.inline_message_id:
        context.chat.inline_id = result.inline_message_id
        steering = await context.steering_for(context.text)
        payload = InlinePayload(prompt=context.text, steering=steering)
        await context.submit(payload, lane=f"inline:{context.sender}")
