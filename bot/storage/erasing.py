"""Deleting what is no longer needed, and what a person asks to have forgotten."""

from typing import Any

from sqlalchemy import Text, cast, delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from bot.core import clock
from bot.storage import bags, names
from bot.storage.tables import (
    AccessRequest,
    Bag,
    Ballot,
    Grant,
    Guess,
    Job,
    JobState,
    Lore,
    Offer,
    Preferences,
    Proposal,
    Replacement,
    Score,
    Seat,
    Secret,
    StoredUpdate,
    Story,
    Turn,
)
from bot.storage.values import SteeringSettings
from engine.api.catalog import SHIPPED, known_sentiments
from engine.api.topics import new_subjects, parts_of

DAY = 24 * 3600
SEEN_SECONDS = 2 * DAY  # Telegram holds an update for one day, so none comes again after this
REPLY_SECONDS = 30 * DAY
OFFER_SECONDS = 7 * DAY
GAME_SECONDS = DAY  # without a point, after which a chat's score starts afresh
REQUEST_SECONDS = 30 * DAY  # after which the owner may be asked about the same stranger again
_SHIPPED_CLASSES = known_sentiments(SHIPPED)


async def prune(session: AsyncSession) -> None:
    """Delete the rows that have expired."""
    now = clock.time()
    seen = now - SEEN_SECONDS
    polls = select(Job.id).union(select(Offer.id))
    last_point = func.max(Score.updated)
    idle = select(Score.chat_id).group_by(Score.chat_id).having(last_point < now - GAME_SECONDS)
    for statement in (
        delete(StoredUpdate).where(StoredUpdate.payload.is_(None), StoredUpdate.received < seen),
        delete(Job).where(Job.state == JobState.DELIVERED, Job.created < seen),
        delete(Story).where(Story.one_off, Story.updated < now - REPLY_SECONDS),
        delete(Offer).where(Offer.created < now - OFFER_SECONDS),
        delete(Ballot).where(Ballot.poll_id.not_in(polls)),
        delete(AccessRequest).where(AccessRequest.created < now - REQUEST_SECONDS),
        delete(Secret).where(Secret.created < now - GAME_SECONDS),
        delete(Score).where(Score.chat_id.in_(idle)),
    ):
        await session.execute(statement)
    # A subject whose job was dropped, or left out of a backup, will never be looked up.
    looking = select(Job.user_id).where(Job.kind == "subject", Job.state != JobState.DELIVERED)
    orphans = Preferences.pending_topic.is_not(None) & Preferences.user_id.not_in(looking)
    if not await session.scalar(select(StoredUpdate.key).where(StoredUpdate.payload.is_not(None))):
        await session.execute(update(Preferences).where(orphans).values(pending_topic=None))


async def forget(session: AsyncSession, user_id: int) -> None:
    """Delete what is stored about a person. Group stories keep their lines, unnamed."""
    for table in (Preferences, Bag, Ballot, Proposal, Offer, Seat, Lore, Job, Guess, Score, Secret):
        await session.execute(delete(table).filter_by(user_id=user_id))
    await session.execute(delete(Story).where(Story.one_off, Story.starter_id == user_id))
    if user_id > 0:  # an anonymous admin's id is the group's own
        for of_chat in (Story, Job, Lore):
            await session.execute(delete(of_chat).filter_by(chat_id=user_id))
    await _forget_topics(session, user_id)
    await names.forget(session, user_id)
    updates = update(StoredUpdate).where(StoredUpdate.user_id == user_id)
    for statement in (
        updates.values(user_id=None, payload=None),
        update(Story).where(Story.starter_id == user_id).values(starter_id=None),
        update(Turn).where(Turn.author_id == user_id).values(author_id=None, author=None),
        update(Turn).where(Turn.editor_id == user_id).values(editor_id=None),
        update(Replacement).where(Replacement.author_id == user_id).values(author_id=None),
        update(Grant).where(Grant.id == user_id).values(name=None),
        delete(AccessRequest).where(AccessRequest.id == user_id),
    ):
        await session.execute(statement)


async def _forget_topics(session: AsyncSession, user_id: int) -> None:
    """Remove the names of a person's bags and subjects from the stories and turns they steered.

    Settings from version 0.1.0 name no owner. Those count if they name a bag that no one has now.
    """
    for table in (Story, Turn):
        owner = table.steering["owner"].as_string()
        ownerless = owner.is_(None) & cast(table.steering, Text).contains('"bags": {"')
        found = select(table).where((cast(owner, Text) == str(user_id)) | ownerless)
        for row in (await session.scalars(found)).all():
            assert isinstance(row, Story | Turn) and row.steering
            bag_ids = row.steering.bags
            if row.steering.owner or len(await bags.find(session, bag_ids)) < len(bag_ids):
                row.steering = _anonymous(row.steering)
    for turn in await session.scalars(select(Turn).where(Turn.author_id == user_id)):
        if turn.steering.owner is None and not turn.steering.fixed:
            turn.steering = _anonymous(turn.steering)


def without_traces_of(user_id: int, owned: set[str], value: Any) -> Any:
    """Return an open job's payload or outcome without a person's name, bags and subjects.

    `owned` has the ids of the person's bags.
    """
    if isinstance(value, list):
        return [without_traces_of(user_id, owned, each) for each in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("strength"), int):
        steering = SteeringSettings.model_validate(value)
        theirs = steering.owner == user_id or owned.intersection(steering.bags.values())
        return _anonymous(steering).model_dump() if theirs else value
    if value.get("author_id") == user_id:
        value = value | {"author_id": None, "author": None}
    return {name: without_traces_of(user_id, owned, each) for name, each in value.items()}


def _anonymous(steering: SteeringSettings) -> SteeringSettings:
    """Return the settings with no owner, and with only their built-in topics and moods."""
    private = new_subjects(parts_of(steering.topic), ())
    mood = steering.sentiment if steering.sentiment in _SHIPPED_CLASSES else None
    return steering.without(private).model_copy(
        update={"bags": {}, "owner": None, "sentiment": mood}
    )
