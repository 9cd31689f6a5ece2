"""What would change a story for everyone takes its starter, an admin, or most of its players."""

from sqlalchemy import select

from bot.delivery.buttons import Agree, keyboard
from bot.delivery.rendering import literal
from bot.handlers import offers
from bot.handlers.context import Context
from bot.handlers.stories import manages
from bot.locale.i18n import _
from bot.storage.tables import Consent, Offer, Story
from bot.storage.values import Action
from bot.stories import history
from engine.api.errors import InputError


async def granted(context: Context, story: Story, action: Action, wish: str) -> bool:
    """Whether to go ahead. If not, the players are asked, and their yes brings `action` back."""
    if context.agreed or await manages(context, story):
        return True
    voters = await _voters(context, story)
    if voters == {context.sender}:
        return True
    rule = _(
        "That takes the story's starter, an admin, or {needed} of its {count} players.",
        needed=_majority(voters), count=len(voters),
    )  # fmt: skip
    row = [(_("Agree"), Agree(context.key, True)), (_("Keep it"), Agree(context.key, False))]
    await offers.post(
        context, literal(f"{wish}\n\n{rule}"), keyboard(row),
        story_id=story.id, motion=wish, actions=[action],
    )  # fmt: skip
    return False


async def answer(context: Context, button: Agree) -> None:
    offer = await offers.find(context, button.offer)
    async with context.begin() as session:
        story = await session.get_one(Story, offer.story_id)
    is_withdrawn = context.sender == offer.user_id and not button.agrees
    decides = is_withdrawn or await manages(context, story)
    verdict = button.agrees if decides else await _count(context, story, offer, button.agrees)
    if verdict is None:
        return
    if verdict:
        await offers.carry_out(context, offer, 0)
    else:
        await offers.mark_taken(context, offer, context.key)
    result = _("Agreed.") if verdict else _("Turned down. The story goes on.")
    if offer.message_id:
        await context.chat.edit(offer.message_id, literal(f"{offer.motion}\n\n{result}"))


async def _count(context: Context, story: Story, offer: Offer, agrees: bool) -> bool | None:
    """Add a player's answer. None while it could still go either way."""
    voters = await _voters(context, story)
    if context.sender not in voters:
        raise InputError(_("Only the story's players or an admin can do that."))
    async with context.begin() as session:
        await session.merge(Consent(offer_id=offer.id, user_id=context.sender, agrees=agrees))
        given = await session.scalars(select(Consent).filter_by(offer_id=offer.id))
        answers = {offer.user_id: True} | {each.user_id: each.agrees for each in given}
    cast, needed = [answers.get(voter) for voter in voters], _majority(voters)
    if cast.count(True) >= needed or len(voters) - cast.count(False) < needed:
        return cast.count(True) >= needed
    await context.tell(
        _("Agreed so far: {count} of {needed}.", count=cast.count(True), needed=needed)
    )
    return None


async def _voters(context: Context, story: Story) -> set[int]:
    """The starter always counts, so that no one becomes the only player by a flood of lines."""
    async with context.begin() as session:
        return {*await history.players(session, story.id), *filter(None, [story.starter_id])}


def _majority(voters: set[int]) -> int:
    return len(voters) // 2 + 1
