"""Helpers for story handlers: finding the story, checking rights, and adding to it."""

from typing import Any

from sqlalchemy import update

from bot.core.retry import with_retries
from bot.delivery.rendering import Text, literal
from bot.delivery.sending import Keyboard
from bot.handlers import aims
from bot.handlers.context import Context
from bot.jobs.lines import LinePayload
from bot.jobs.stories import StoryPayload, TurnPayload
from bot.locale.i18n import _
from bot.storage.tables import Story, StoryMessage
from bot.storage.values import Aim, SteeringSettings
from bot.stories import history, lines, lore, messages, queries
from engine.api.errors import InputError
from engine.api.intents import Kind
from engine.api.params import DEFAULT_TOKENS, TURN_TOKENS


async def running_story(context: Context) -> Story | None:
    async with context.begin() as session:
        return await queries.current(session, *context.chat.key)


async def current_story(context: Context, meant: str | None = None) -> Story:
    """Return the running story. Raise if there is none, or if a button has `meant` another."""
    if (story := await running_story(context)) and meant in (None, story.id):
        return story
    raise aims.no_story()


async def lore_place(context: Context) -> tuple[Story | None, lore.Place]:
    """Return the running story and where new lore goes: to it, or else to the next story here."""
    story = await running_story(context)
    return story, lore.Place(*context.chat.key, story.id if story else None)


async def meant_story(context: Context) -> Story:
    """The story replied to, or else the latest."""
    story, _entry = await aims.pointed_at(context)
    async with context.begin() as session:
        if not story or story.one_off:
            story = await queries.latest(session, *context.chat.key)
    if story:
        context.aim = Aim(story=story.id)
        return story
    raise InputError(_("There are no stories here yet. /story starts one."))


async def story_here(context: Context, story_id: str) -> Story:
    async with context.begin() as session:
        story = await session.get(Story, story_id)
    if story is None or (story.chat_id, story.thread_id) != context.chat.key:
        raise InputError(_("I no longer have that text."))
    return story


async def manages(context: Context, story: Story) -> bool:
    """Return whether the sender is the story's starter or an admin."""
    starter = story.starter_id
    return bool(starter and await context.speaks_for(starter)) or await context.is_admin()


async def plays(context: Context, story: Story) -> bool:
    """Return whether the sender has written a turn of the story."""
    async with context.begin() as session:
        return await history.has_played(session, story, context.sender)


async def require_player(context: Context, story: Story) -> None:
    if not await plays(context, story) and not await manages(context, story):
        raise InputError(_("Only the story's players or an admin can do that."))


async def steering(context: Context, user: int | None = None) -> SteeringSettings:
    """Return a player's steering for a story's turn, which is fiction whatever their /mode."""
    own = await context.steering(user)
    tokens = TURN_TOKENS if own.max_tokens == DEFAULT_TOKENS else own.max_tokens
    return own.model_copy(update={"mode": "story", "max_tokens": tokens})


async def change(context: Context, story: Story, **columns: Any) -> None:
    async with context.begin() as session:
        await session.execute(update(Story).where(Story.id == story.id).values(**columns))


async def submit(context: Context, story: Story, payload: StoryPayload, **columns: Any) -> None:
    """Queue a job for the story. After that, /undo no longer brings back the story before it."""
    if story.replaced_id:
        await change(context, story, replaced_id=None)
    await context.submit(payload, **columns)


async def new_turn(context: Context, story: Story, line: str = "", **fields: Any) -> TurnPayload:
    """Build the sender's turn, and link their message so that a reply to it is a line too."""
    if line and context.chat.reply_to:
        await link(context, story, context.chat.reply_to)
    fields.setdefault("author", context.name)
    return TurnPayload(story=story.id, line=line, steering=await steering(context), **fields)


async def new_line(context: Context, story: Story, kinds: list[Kind], **fields: Any) -> LinePayload:
    """Build a job that reads the sender's text as one of `kinds`. “>” or 🎲 marks an action."""
    if context.chat.reply_to:
        await link(context, story, context.chat.reply_to)
    action = lines.marked_action(context.text)
    return LinePayload(
        story=story.id, text=action or context.text, kinds=[Kind.ACTION] if action else kinds,
        rolls=bool(action) and lines.DIE in context.text,
        author=context.name, steering=await steering(context),
        verbatim=(await context.steering()).mode == "plain", **fields,
    )  # fmt: skip


async def announce(context: Context, story: Story, text: Text, markup: Keyboard = None) -> None:
    """Send a message that counts as one of the story's."""
    message_id = await context.chat.say(text, markup)
    await with_retries(lambda: link(context, story, message_id))


async def tell(context: Context, story: Story | None, text: str) -> None:
    """Announce a plain text. With no story, add that what it is about waits for the next one."""
    if story:
        return await announce(context, story, literal(text, commands=True))
    await context.chat.say(literal(text + " " + _("/story begins the story."), commands=True))


async def link(context: Context, story: Story, message_id: int) -> None:
    """Link a message to the story and to this update's turn, unless it is linked already."""
    async with context.begin() as session:
        if not await session.get(StoryMessage, (context.chat.chat_id, message_id)):
            await messages.link(session, story.id, context.chat.chat_id, message_id, context.key)
