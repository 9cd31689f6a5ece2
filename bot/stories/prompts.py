"""Makes a story's turns, memory and characters into the writer's prompt."""

from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from bot.stories import characters, cues, history
from engine.api import prose
from engine.api.brief import Brief, Task
from engine.api.memory import Memory
from engine.api.messages import Prompt

_MAX_PARTS = 6  # characters that an ending tells of, the most recent players' first


async def next_prompt(
    session: AsyncSession,
    story: Story,
    line: str = "",
    in_place_of: Turn | None = None,
    brief: Brief | None = None,
) -> Prompt:
    """Build the next turn's prompt. Until the window moves it only grows, so its KV is reused."""
    last = in_place_of.parent_id if in_place_of else story.head_id
    texts = [each.text for each in await history.in_view(session, story.id, last, story.window)]
    said = f"{line} {brief.direction if brief else ''}"
    memory = await cues.memory_for(session, story, said, "".join(texts[-1:]))
    return Prompt.of_story(story.id, texts, story.window, memory, line, brief)


async def prompt_of(session: AsyncSession, story: Story, turn: Turn) -> tuple[Prompt, str]:
    """The prompt that a turn's passage was written from, and what the model wrote after it."""
    window = turn.window
    written = turn.passage
    if window is None:  # the turn has no record, so the story's present window is the best guess
        window = max(1, min(turn.number - 1, story.window))
        written = written if turn.line else " " + written
    texts = [each.text for each in await history.in_view(session, story.id, turn.parent_id, window)]
    memory = turn.memory or Memory()
    brief = brief_of(turn)
    return Prompt.of_story(story.id, texts, window, memory, turn.line, brief), written


def brief_of(turn: Turn) -> Brief:
    """The turn's stored brief. Without one, the engine infers the task from the text."""
    return turn.brief or Brief(Task.ENDING if turn.ending else None)


async def with_cast(
    session: AsyncSession, story: Story, prompt: Prompt, author_id: int | None, author: str | None
) -> Prompt:
    """Add the players' characters to a prompt: descriptions, and who may act.

    In a group, only the characters that the line names are described, and an ending gives all a
    part. After a player's action the others' characters stand by, and leave any answer to their
    players.
    """
    newcomer = {author_id: author} if author_id and author else {}
    cast = await characters.cast(session, story, newcomer)
    brief = prompt.brief
    is_ending = brief.task == Task.ENDING
    is_group = story.chat_id < 0
    present = {
        user: each
        for user, each in cast.items()
        if is_ending or not is_group or characters.is_named_in(each.name, prompt.text)
    }
    if is_ending and is_group:
        brief = replace(brief, characters=[each.name for each in cast.values()][:_MAX_PARTS])
    elif prompt.opening and author_id in present:
        others = {user: each.name for user, each in cast.items() if user != author_id}
        spoken = " ".join(prose.QUOTED.findall(prompt.text))
        addressed = [name for name in others.values() if characters.is_named_in(name, spoken)]
        absent = [name for user, name in others.items() if user not in present]
        brief = replace(brief, bystanders=absent + addressed, addressed=addressed)
    described = [each.described for each in present.values() if each.text and not each.pinned]
    featured = prompt.memory.lore[:1] if prompt.memory.is_featured else []
    lore = list(dict.fromkeys(featured + described + prompt.memory.lore))
    brief = replace(brief, is_group=is_group)
    return replace(prompt, brief=brief, memory=replace(prompt.memory, lore=lore))


async def keeps_topic(
    session: AsyncSession, story: Story, steering: SteeringSettings, in_place_of: Turn | None
) -> bool:
    """Whether the last passage with this person's settings had their topic."""
    for turn in await history.recent(session, story.id):
        is_earlier = in_place_of is None or turn.number < in_place_of.number
        if is_earlier and turn.passage and turn.steering.owner == steering.owner:
            return turn.steering.topic == steering.topic
    return False
