"""How a story looks in the chat: its passages, its recaps and their buttons."""

from sqlalchemy.ext.asyncio import AsyncSession

from bot.delivery import buttons
from bot.delivery.buttons import Button, keyboard
from bot.delivery.rendering import Text, continuation, literal, mention, origin, styled
from bot.delivery.sending import Keyboard
from bot.locale.i18n import _
from bot.storage.tables import Lore, Seat, Story, Turn
from bot.stories import arcs, history, lore, rota
from engine.api import prose
from engine.api.intents import OPENING_KINDS, Kind
from engine.api.memory import Memory

MAX_TITLE = 60
_OUTLINED_TURNS = 6  # in a recap that has no summary
_SHOWN_CAST = 10


def body(line: str, passage: str) -> Text:
    return continuation(line, passage if line else passage.lstrip())


def tail(text: str, most: int) -> str:
    return text if len(text) <= most else "…" + prose.split_near_end(text, most)[1]


def head(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rsplit(" ", 1)[0] + "…"


def title(opening: str) -> str:
    """What a story is called until someone names it."""
    return head(" ".join(opening.split()), MAX_TITLE)


def the_end() -> str:
    return _("The end. /export sends the whole story, and /undo opens it again.")


def onward(story_id: str) -> list[Button]:
    """The buttons for going on without a line of one's own."""
    return [
        (_("Go on"), buttons.GoOn(story_id)),
        (_("Ideas"), buttons.Ideas(story_id)),
        (_("Vote"), buttons.Vote(story_id)),
    ]


def _invitation(story: Story) -> str:
    if story.chat_id > 0:  # a private chat
        return _("Send what you do or what happens next, or ask me. /end ends the story.")
    how = _("Reply to this message with what you do or what happens next.")
    return how + " " + _("/me names your character, and your /topic and /mood steer me.")


async def passage(
    session: AsyncSession, story: Story, turn: Turn, failure: str | None = None
) -> tuple[Text, Keyboard]:
    """A turn's message. `failure` says why it has no passage, or no new one."""
    text = body(turn.line, turn.passage)
    credit = "" if story.one_off else _credit(turn)
    if credit:
        text += literal(f"\n\n— {credit}", "italic")
    if progress := _progress(story, turn):
        text += literal(f"\n{progress}" if credit else f"\n\n{progress}", "italic")
    if failure:
        text += literal("\n\n" + _(failure), "italic")
    if turn.ending or (turn.number == 0 and not story.one_off):
        text += "\n\n" + (the_end() if turn.ending else _invitation(story))
    if turn.replied_to:
        offer = _("That answered an earlier passage. Branch takes it there, as a new story.")
        text += styled("\n\n" + offer, "italic")
    row = _row(story, turn, await history.siblings(session, turn))
    is_opening = turn.number == 0 and not (story.one_off or turn.ending)
    return text, keyboard(row, lengths(story) if is_opening else [], _readings(turn))


def lengths(story: Story) -> list[Button]:
    return [(_(label), buttons.Length(story.id, turns)) for turns, label in arcs.LENGTHS.values()]


def _progress(story: Story, turn: Turn) -> str:
    """Where a story with a length stands, and what it is heading for."""
    if not story.length or turn.ending or turn.number >= story.length:
        return ""
    where = _("Turn {number} of {count}.", number=turn.number + 1, count=story.length)
    goal = turn.memory.goal if turn.memory else ""
    return f"{where} {_('Goal')}: {goal}" if goal else where


def _credit(turn: Turn) -> str:
    if not turn.passage:
        return (turn.author or "") if turn.ending else ""
    names = [_("fixed for all") if turn.steering.fixed and not turn.tally else turn.author]
    if turn.tally:
        names.append(_("the vote, {won} of {cast}", won=turn.tally[0], cast=turn.tally[1]))
    roll = f" · 🎲 {turn.brief.roll}" if turn.brief and turn.brief.roll else ""
    return ": ".join(filter(None, [", ".join(filter(None, names)), origin(turn)])) + roll


def _row(story: Story, turn: Turn, siblings: list[tuple[str, int]]) -> list[Button]:
    row = [] if turn.ending else onward(story.id)[:2]
    if story.one_off:
        row = [(_("More"), buttons.More(turn.line_id, turn.attempt))]
    at = siblings.index((turn.line_id, turn.attempt))
    count = len(siblings)
    if at:
        row.append((f"‹ {at}/{count}", buttons.ShowAttempt(*siblings[at - 1])))
    if not turn.is_last_word:
        row.append((_("Again"), buttons.Retry(turn.line_id)))
    if at + 1 < count:
        row.append((f"{at + 2}/{count} ›", buttons.ShowAttempt(*siblings[at + 1])))
    if not story.one_off:
        row.append((_("Undo"), buttons.Undo(turn.line_id)))
    if turn.replied_to:
        row.append((_("Branch"), buttons.Branch(turn.id)))
    return row


def reading_label(kind: Kind) -> str:
    """The label of the button that reclassifies a message as this kind."""
    labels = {
        Kind.PROSE: _("Use my words"),
        Kind.ACTION: _("It's an action"),
        Kind.REQUEST: _("It's a request"),
        Kind.DIRECTION: _("It's a direction"),
        Kind.QUESTION: _("It's a question"),
    }
    return labels[kind]


def _readings(turn: Turn) -> list[Button]:
    """The buttons that reclassify the turn's message. Undo serves for table talk."""
    kinds = [Kind.PROSE, Kind.ACTION, Kind.DIRECTION, Kind.QUESTION]
    if turn.number == 0:
        kinds = OPENING_KINDS
    others = [kind for kind in kinds if turn.typed and not turn.edited and kind != turn.kind]
    return [(reading_label(kind), buttons.ReadAs(kind, turn.id)) for kind in others]


def nudge(seat: Seat) -> tuple[Text, Keyboard]:
    text = mention(seat.user_id, seat.name) + _(", it's your turn. Reply with a line.")
    skip = (_("Skip"), buttons.Skip(seat.story_id, seat.user_id))
    return text, keyboard([*onward(seat.story_id)[:2], skip])


async def recap(
    session: AsyncSession, story: Story, summary: str = "", is_preview: bool = False
) -> tuple[Text, Keyboard]:
    """Render a recap. With no summary, given or stored, it quotes the opening and latest turns.

    A preview has only the parts that need no model.
    """
    turns = await history.recent(session, story.id, _OUTLINED_TURNS)
    opening = await history.turn(session, story.id, turns[0].opening_id) if turns else None
    outline = [head(opening.text, 300)] if opening and len(turns) > 1 else []
    outline += [
        head(sentence, 200)
        for turn in turns[:0:-1]
        for sentence in prose.sentences(turn.text[:400])[:1]
        if turn.number
    ]
    summary = summary or (story.memory or Memory()).summary
    is_told = (Lore.name == "") | Lore.noted_at.is_not(None) | Lore.user_id.is_not(None)
    entries = await lore.entries(session, lore.Place.of(story), is_told)
    cast = [head(each.described, 120) for each in entries if not each.is_fact][:_SHOWN_CAST]
    next_up = await rota.whose_turn(session, story.id)
    players = {} if story.chat_id > 0 else await history.players(session, story.id)
    parts = {
        _("Players"): ", ".join(players.values()),
        _("So far"): "" if is_preview else summary or " … ".join(outline),
        _("Cast"): "" if is_preview else "\n".join(cast),
        _("Facts"): "; ".join(each.text for each in entries if each.is_fact),
        _("Latest"): tail(turns[0].text, 500) if turns else "",
        _("Next"): next_up.name if next_up else "",
    }
    text = literal(story.title, "bold")
    for heading, part in parts.items():
        text += styled(f"\n\n{heading}: ", "bold") + literal(part) if part else ""
    if not story.current:
        return text, keyboard([(_("Resume"), buttons.Resume(story.id))])
    return text + "\n\n" + _invitation(story), keyboard(onward(story.id))
