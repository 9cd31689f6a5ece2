"""Ready-made story openings to tap, and the roles that come with each."""

import random

from bot.delivery.buttons import NewStory, choices, keyboard, ticked
from bot.delivery.rendering import literal
from bot.handlers import offers
from bot.handlers.context import Context
from bot.locale.i18n import N_, _, speaking
from bot.storage.values import Action, LoreDraft
from bot.stories.arcs import LENGTHS
from bot.stories.lorebooks import typed_entry

_SHOWN = 3
# Each scenario's opening and roles, by its label.
_SCENARIOS = {
    N_("Heist"): (
        N_("We had one night to steal the mayor's goose, and the van would not start."),
        N_(
            "Orla: a getaway driver; Finch: a safecracker; Dot: a master of disguise; Hugo: a "
            "goose whisperer; Vera: the mayor's former cook; Moss: a nervous lookout"
        ),
    ),
    N_("Space"): (
        N_("The ship woke its crew forty years early, and would not say why."),
        N_(
            "Reyes: the captain; Ito: the engineer; Salma: the doctor; Bolt: a cleaning robot; "
            "Pia: the pilot; Lem: a stowaway"
        ),
    ),
    N_("Mystery"): (
        N_("Six guests sat down to dinner, but the cook had laid seven places."),
        N_(
            "Edith: a retired detective; Basil: the heir; Mina: a fortune teller; Oscar: the "
            "family doctor; Greta: a reporter; Felix: a magician"
        ),
    ),
    N_("Dragons"): (
        N_("The dragon came to the village on market day, looking for work."),
        N_(
            "Tilda: the blacksmith; Osric: a retired knight; Wren: a witch's apprentice; Gus: the "
            "baker; Alma: the mayor; Pip: a pickpocket"
        ),
    ),
    N_("Ghosts"): (
        N_("On our first night in the lighthouse, someone knocked from under the floor."),
        N_(
            "Agnes: the new keeper; Theo: a ghost hunter; Runa: a fisherwoman; Milo: a doubting "
            "scientist; Ida: a historian; Jon: a sleepwalker"
        ),
    ),
    N_("Pirates"): (
        N_("The captain unrolled the treasure map and found her own house on it."),
        N_(
            "Morgan: the captain; Silas: the first mate; Bess: the gunner; Nico: the cook; Yara: "
            "the navigator; Kit: a prisoner"
        ),
    ),
}


async def offer(context: Context, question: str, command: str = "story") -> None:
    """Ask for an opening, and offer three scenarios in a language that the model writes.

    `command` gets the opening, and so sets the story's length.
    """
    how = _("Send me an opening, or tap one:")
    if not context.chat.private:
        how = _("Reply to this message with an opening, or tap one:")
    text = f"{question} {how}"
    labels = []
    actions = []
    with speaking(context.usual_language):
        openings = {name: _(scenario[0]) for name, scenario in _SCENARIOS.items()}
    # A tap on a length keeps the scenarios that its message offered.
    pressed = (context.query and context.message and context.message.text) or ""
    kept = [name for name in openings if openings[name] in pressed]
    kept.sort(key=lambda name: pressed.index(openings[name]))
    names = kept if len(kept) == _SHOWN else random.sample(list(openings), _SHOWN)
    for number, name in enumerate(names, 1):
        opening = openings[name]
        text += f"\n\n{number}. {opening}"
        labels.append(f"{number}. {_(name)}")
        actions.append(Action(command=command, text=opening))
    lengths = [
        (ticked(_(label), name == command), NewStory(name))
        for name, (_turns, label) in LENGTHS.items()
    ]
    markup = keyboard(choices(context.key, labels), lengths)
    columns = {"actions": actions, "command": command, "awaited": True, "shared": True}
    await offers.post(context, literal(text, commands=True), markup, **columns)


def roles_for(opening: str, code: str) -> list[LoreDraft]:
    """Return the roles of the scenario that has this opening in this language, or else []."""
    with speaking(code):
        found = next((_(roles) for text, roles in _SCENARIOS.values() if _(text) == opening), "")
    drafts = (typed_entry(each) for each in found.split(";") if each)
    return [each.model_copy(update={"role": True}) for each in drafts]
