"""The shape of a story that has a set length: the stage of each turn, and how that is steered."""

from collections.abc import Container

from bot.locale.i18n import N_
from bot.storage.tables import Story, Turn
from bot.storage.values import SteeringSettings
from engine.api.brief import Stage
from engine.api.params import MAX_STRENGTH

# For each command that starts a story: its number of turns, and the label of its button.
LENGTHS = {
    "quick": (8, N_("Quick: 8 turns")),
    "evening": (20, N_("Evening: 20 turns")),
    "story": (0, N_("No end")),
}
# For each stage: the factor on the player's strength, and the mood if they have chosen none.
_CURVE = {
    Stage.GOAL: (0.8, None),
    Stage.TROUBLE: (1.0, None),
    Stage.SETBACK: (1.0, "negative"),
    Stage.CLIMAX: (1.2, "fear"),
    Stage.ENDING: (0.8, "positive"),
}


def stage_after(story: Story, last: Turn | None) -> Stage | None:
    """The next turn's stage. A story that is resumed after its ending has none."""
    if not (story.length and last) or last.ending or last.number >= story.length:
        return None
    left = story.length - last.number - 2  # the turns that will follow the next one
    span = max(1, story.length // 10)  # the turns of the setback, and of the climax
    if left <= 0:
        return Stage.ENDING
    if left <= 2 * span:
        return Stage.CLIMAX if left <= span else Stage.SETBACK
    return Stage.TROUBLE if last.number else Stage.GOAL


def steered(
    steering: SteeringSettings, stage: Stage | None, moods: Container[str]
) -> SteeringSettings:
    """Adjust a player's settings to the stage. `moods` are those that the stage may add."""
    if not stage or steering.staged or not steering.strength:
        return steering
    factor, mood = _CURVE[stage]
    strength = min(MAX_STRENGTH, round(steering.strength * factor))
    sentiment = steering.sentiment or (mood if mood and mood in moods else None)
    changes = {"strength": strength, "sentiment": sentiment, "staged": True}
    return steering.model_copy(update=changes | {"has_stage_mood": sentiment != steering.sentiment})
