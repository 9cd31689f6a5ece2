"""The feedback loop: how hard to push the next token, given how far the text falls short."""

from typing import NamedTuple

from engine.draft import Draft, Steer
from engine.tuning import Tuning

_MOST_GAIN = 3.2  # beyond this, text falls apart


class Push(NamedTuple):
    gain: float = 0.0  # on the standing offset
    budget: float = 0.0  # KL for the gradient step
    weight: float = 0.0  # KL for weighted decoding


def pushes_for(draft: Draft, tuning: Tuning) -> list[Push]:
    method, written = draft.request.method, len(draft.reply.tokens)
    pushes = [_plan(steer, method, written, tuning) for steer in draft.steers]
    # Two subjects' offsets added together give neither, so the most neglected one takes the turn.
    blended = [at for at, steer in enumerate(draft.steers) if steer.blended]
    for at in sorted(blended, key=lambda at: -draft.steers[at].attribute.shortfall())[1:]:
        pushes[at] = Push()
    # A strong offset blurs copying, and a name misspelt once stays so for the rest of a story.
    if any(steer.attribute.is_spelling() for steer in draft.steers):
        return [push._replace(gain=0.0) for push in pushes]
    return pushes


def _plan(steer: Steer, method: str, written: int, tuning: Tuning) -> Push:
    drive = steer.drive
    if method == "weighted":
        return Push(weight=tuning.weighted_budget * steer.dial**2)
    shortfall = steer.attribute.shortfall()
    steps = shortfall > (drive.trigger if written >= drive.patience else 1)
    if steer.chosen and not tuning.feedback:
        shortfall, steps = 0.5, True
    gain = drive.rest + (drive.full - drive.rest) * shortfall
    if steer.chosen and tuning.every_token:
        shortfall, steps = max(shortfall, drive.trigger), True
    return Push(
        min(gain * steer.dial, _MOST_GAIN) if tuning.offset and steer.offset is not None else 0.0,
        drive.budget * shortfall * steer.dial**2 if tuning.gradient and steps else 0.0,
        drive.weight * shortfall * steer.dial**2,
    )
