"""Greets a new group, follows it into a supergroup, and asks the owner about strangers."""

from contextlib import suppress

from telegram import ChatMemberUpdated
from telegram.error import BadRequest, Forbidden

from bot.delivery.buttons import Admit, NewStory, keyboard
from bot.delivery.rendering import literal
from bot.delivery.sending import Destination, Undeliverable
from bot.handlers import scenarios
from bot.handlers.context import Context
from bot.handlers.lifecycle import recall
from bot.locale.i18n import _, language, speaking
from bot.storage import moves
from bot.stories import queries
from engine.api.errors import InputError


async def joined(context: Context) -> None:
    """Greet a group to which an allowed person has added the bot."""
    access = context.services.access
    group = context.chat.chat_id
    await _admit_if_added_by_owner(context)
    if not access.allows(group, group):
        return await refuse(context)
    await scenarios.offer(context, _("Hello! Let's write a story together."))


async def membership_changed(context: Context, change: ChatMemberUpdated) -> None:
    """Admit a group when the owner adds the bot, and revoke that when the bot is removed.

    A large group may show no message that the bot has joined, but this update still comes.
    A group that removes the bot must lose its grant, or anyone there could bring it back.
    """
    access = context.services.access
    group = change.chat.id
    if change.chat.type not in (change.chat.GROUP, change.chat.SUPERGROUP):
        return
    outside = (change.new_chat_member.LEFT, change.new_chat_member.BANNED)
    if change.new_chat_member.status in outside:
        if access.granted(group) and access.present_id(group) == group:
            await access.grant(group, None)
    elif change.old_chat_member.status in outside:
        await _admit_if_added_by_owner(context)


async def _admit_if_added_by_owner(context: Context) -> None:
    if context.sender == context.services.access.owner:
        await context.services.access.grant(context.chat.chat_id, True, context.title)


async def refuse(context: Context) -> None:
    """Turn a stranger away, at most once an hour, and ask the owner about their chat once."""
    access = context.services.access
    chat = context.chat
    is_message = bool(context.update.message)
    is_new = is_message and await _ask_owner(context)
    if is_message and not access.first_refusal(context.sender, chat.chat_id) and not is_new:
        return
    text = _("This bot is private. Your id is {id}.", id=context.sender)
    if not chat.private:
        text += " " + _("This chat's is {id}.", id=chat.chat_id)
    if access.has_requested(chat.chat_id):
        text += " " + _("I have asked my owner, and will say so here if the answer is yes.")
    raise InputError(text)


async def _ask_owner(context: Context) -> bool:
    """Send the owner an access request, and return whether it was sent.

    The stranger's name is kept only in the first line of that message, and is never stored.
    """
    services = context.services
    who = context.chat.chat_id
    owner = services.access.owner
    if owner is None or not await services.access.request(who):
        return False
    allow, ignore = (Admit(who, allowed, language.get()) for allowed in (True, False))
    with speaking(services.languages.of(owner)):
        question = _("This person would like to use the bot. Their id is {id}.", id=who)
        if not context.chat.private:
            question = _(
                "{name} would like to use the bot in this group. Its id is {id}.",
                name=context.name, id=who,
            )  # fmt: skip
        name = context.name if context.chat.private else context.title or str(who)
        text = literal(" ".join(name.split()), "bold") + literal("\n" + question)
        markup = keyboard([(_("Allow"), allow), (_("Ignore"), ignore)])
    context.chat.on_call()
    try:
        await Destination(services.bot, owner).say(text, markup)
    except (BadRequest, Forbidden, Undeliverable):  # the owner has blocked the bot, say
        await services.access.withdraw_request(who)
        return False
    return True


async def decide(context: Context, button: Admit) -> None:
    access = context.services.access
    asked = (context.message and context.message.text) or ""
    await context.require_being(access.owner or 0)
    who = access.present_id(button.who)
    if not access.has_requested(who) or access.granted(who) is False:  # settled since, by a command
        raise InputError(_("That button is out of date."))
    if button.allowed:
        await access.grant(who, True, asked.partition("\n")[0])
    verdict = _("Allowed") if button.allowed else _("Ignored")
    await context.show(literal(asked) + literal(f"\n\n{verdict}.", "italic"))
    if button.allowed:
        asker = Destination(context.services.bot, who)
        with speaking(button.language), suppress(BadRequest, Forbidden):
            text = _("My owner has let you in. Try /start, or begin with a story.")
            await asker.say(text, keyboard([(_("Start a story"), NewStory())]))


async def migrated(context: Context) -> None:
    """Move a group's data to its new id. Both chats get a message about it, in either order."""
    message = context.message
    assert message is not None
    old = message.migrate_from_chat_id or message.chat_id
    new = message.migrate_to_chat_id or message.chat_id
    async with context.begin() as session:
        await moves.move(session, old, new)
        story = await queries.current(session, new, None)
    await context.services.access.reload()
    if story and message.migrate_from_chat_id:
        await recall(context, story)  # replies to the old group's messages no longer reach it
