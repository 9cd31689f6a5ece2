"""Openings to tap, for those who have none in mind."""

import random

from bot.delivery.rendering import literal
from bot.handlers import offers
from bot.handlers.context import Context
from bot.locale.i18n import N_, _, speaking
from bot.locale.languages import usual_language
from bot.storage.values import Action

_SHOWN = 3
_SCENARIOS = {
    N_("Heist"): N_("We had one night to steal the mayor's goose, and the van would not start."),
    N_("Space"): N_("The ship woke its crew forty years early, and would not say why."),
    N_("Mystery"): N_("Six guests sat down to dinner, but the cook had laid seven places."),
    N_("Dragons"): N_("The dragon came to the village on market day, looking for work."),
    N_("Ghosts"): N_("On our first night in the lighthouse, someone knocked from under the floor."),
    N_("Pirates"): N_("The captain unrolled the treasure map and found her own house on it."),
}


async def offer(context: Context, question: str) -> None:
    """The labels are in the interface's language, and the openings in one that the model writes."""
    how = _("Send me an opening, or tap one:")
    if not context.chat.private:
        how = _("Reply to this message with an opening, or tap one:")
    text, offered = f"{question} {how}", []
    for number, name in enumerate(random.sample(list(_SCENARIOS), _SHOWN), 1):
        with speaking(usual_language(context.offered)):
            opening = _(_SCENARIOS[name])
        text += f"\n\n{number}. {opening}"
        offered.append((f"{number}. {_(name)}", Action(command="story", text=opening)))
    shown = literal(text, commands=True)
    await offers.ask(context, shown, offered, command="story", awaited=True, shared=True)
