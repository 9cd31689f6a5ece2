"""Has a message read before its handler is chosen."""

from bot.handlers.context import Context
from bot.jobs.screening import ScreenPayload
from bot.locale.languages import language_of
from bot.storage.tables import Story


async def screen(context: Context, story: Story | None = None) -> None:
    """The update is handled again once the model has read it, with `context.screened` set."""
    payload = ScreenPayload(
        update=context.raw, command=context.command, text=context.text, author=context.name,
        story=story.id if story else None,
        language=await language_of(context.text, context.offered),
    )  # fmt: skip
    await context.submit(payload)
