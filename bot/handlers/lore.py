"""/lore adds, shows and corrects an entry of a story's lore, and /remember pins a fact."""

from bot.delivery.buttons import Correct, digest_of
from bot.delivery.rendering import literal
from bot.handlers import stories
from bot.handlers.context import Context
from bot.locale.i18n import _
from bot.storage.tables import Lore, Story
from bot.storage.values import Aim, LoreDraft
from bot.stories import lines, lore, rights, showing
from bot.stories.lorebooks import typed_entry
from engine.api.errors import InputError

MAX_FACTS = 10
MAX_FACT_LENGTH = 200


async def remember(context: Context) -> None:
    story = await stories.current_story(context)
    fact = " ".join(context.text.split())
    context.require_text(_("Give me a fact to keep, like this: /remember Ada is afraid of geese"))
    await context.require_writable(MAX_FACT_LENGTH)
    async with context.begin() as session:
        place = lore.Place.of(story)
        await lore.add(session, place, [LoreDraft(text=fact, pinned=True)])
        nameless = await lore.entries(session, place, Lore.name == "")
        if sum(each.is_fact for each in nameless) > MAX_FACTS:
            raise InputError(  # which rolls the new fact back
                _("A story keeps up to {count} facts. Drop one with /memory.", count=MAX_FACTS)
            )
    await stories.announce(context, story, literal(_("I will remember that:") + " " + fact))


async def add(context: Context) -> None:
    """“NAME: TEXT” adds or corrects an entry, “NAME” shows it, and “NAME: off” drops it."""
    usage = _(
        "Give me a name and what to know about it, like this: /lore Otto: the ferryman, afraid of "
        "gulls\nOr send me a character card or a lorebook, as a file."
    )
    context.require_text(usage)
    context.require_at_most(lore.MAX_TEXT)
    story, place = await stories.lore_place(context)
    draft = typed_entry(context.text)
    async with context.begin() as session:
        if context.aim and context.aim.entry:  # it answers the question under a ✎ button
            entry = await session.get(Lore, context.aim.entry)
            draft = _correction(context, entry, place)
        else:
            entry = await lore.named(session, place, draft.name) if draft.name else None
    if entry and not draft.text:
        return await stories.tell(context, story, _whole(entry))
    if not (entry or (draft.name and draft.text)):
        raise context.question_for(usage, "lore")
    if lines.means_off(draft.text) and not entry:
        raise InputError(_("The story has no “{text}”.", text=draft.name))
    await context.require_writable()
    if entry:
        await require_corrector(context, story, entry)
    await stories.tell(context, story, await _store(context, place, entry, draft))


def _correction(context: Context, entry: Lore | None, place: lore.Place) -> LoreDraft:
    """Parse the correction of an entry, which may repeat its name or give only the new text."""
    if not entry or entry.story_id != place.story_id:
        raise InputError(_("I no longer have that text."))
    context.require_at_most(MAX_FACT_LENGTH if entry.is_fact else lore.MAX_TEXT)
    typed = typed_entry(context.text)
    is_named = entry.name and typed.text and typed.name.casefold() == entry.name.casefold()
    return typed if is_named else LoreDraft(name=entry.name, text=context.text)


async def _store(context: Context, place: lore.Place, entry: Lore | None, draft: LoreDraft) -> str:
    """Add, correct or drop an entry, and return the answer for the sender."""
    async with context.begin() as session:
        if not entry:
            await lore.add(session, place, [draft])
            cues = ", ".join([draft.name, *draft.cues.splitlines()])
            return _("Noted. I will have that in mind whenever this comes up: {names}.", names=cues)
        entry = await session.merge(entry)
        if lines.means_off(draft.text):
            await session.delete(entry)
            return f"{_('Dropped')}: {showing.head(entry.described, MAX_FACT_LENGTH)}"
        entry.text = draft.text
        entry.cues = draft.cues or entry.cues
        entry.noted_at = None
    return _("Corrected: {text}", text=showing.head(entry.described, MAX_FACT_LENGTH))


def _whole(entry: Lore) -> str:
    """Format an entry as it would be typed after /lore."""
    heading = ", ".join([entry.name, *entry.cues.splitlines()])
    return f"{heading}: {entry.text}" if entry.name else entry.text


async def correct(context: Context, button: Correct) -> None:
    story = await stories.current_story(context, button.story)
    if not (entry := await entry_for(context, story, button.digest)):
        raise InputError(_("That button is out of date."))
    await require_corrector(context, story, entry)
    context.aim = Aim(story=story.id, entry=entry.id)
    question = _whole(entry) + "\n\n" + _("What should it say instead?")
    raise context.question_for(question, "lore")


async def entry_for(context: Context, story: Story, digest: str) -> Lore | None:
    """The entry that a button names."""
    async with context.begin() as session:
        entries = await lore.entries(session, lore.Place.of(story))
    return next((each for each in entries if digest_of(each.described) == digest), None)


async def require_corrector(context: Context, story: Story | None, entry: Lore) -> None:
    """Let only its player or a manager change a character, and any player any other entry."""
    if entry.user_id:
        is_manager = await (stories.manages(context, story) if story else context.is_admin())
        rights.require_author(entry.user_id, context.sender, is_manager)
    elif story:
        await stories.require_player(context, story)
