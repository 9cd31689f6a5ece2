"""The tables. A change here needs a migration in `migrations/versions/`."""

from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, MetaData, Text, UniqueConstraint, false
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from bot.core import clock
from bot.storage.values import (
    Action,
    Attempt,
    SteeringSettings,
    SummaryDraft,
    TextChange,
    TypedJson,
)
from engine.api.brief import Brief
from engine.api.memory import Memory

Json = dict[str, Any]


def _now() -> float:
    return clock.time()


def _part_of(column: str) -> ForeignKey:
    return ForeignKey(column, ondelete="CASCADE")


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {
        int: BigInteger,
        str: Text,
        float: Double,
        Json: JSON(none_as_null=True),
        list[Attempt]: TypedJson(list[Attempt]),
        SteeringSettings: TypedJson(SteeringSettings),
        Memory: TypedJson(Memory),
        Brief: TypedJson(Brief),
        SummaryDraft: TypedJson(SummaryDraft),
        list[Action]: TypedJson(list[Action]),
        list[TextChange]: TypedJson(list[TextChange]),
        list[str]: JSON,
        list[int]: JSON(none_as_null=True),
    }


class Owner(Base):
    """At most one row, whose key is 1."""

    __tablename__ = "owner"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    user_id: Mapped[int]


class Grant(Base):
    """A person or group that the owner has let in or banned."""

    __tablename__ = "grants"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    allowed: Mapped[bool]
    name: Mapped[str | None]  # as last seen


class AccessRequest(Base):
    """A stranger or a group that the owner has been asked about."""

    __tablename__ = "access_requests"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    created: Mapped[float]


class Move(Base):
    """A group that became a supergroup."""

    __tablename__ = "moves"

    old_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    new_id: Mapped[int]


class Preferences(Base):
    __tablename__ = "preferences"

    user_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    topic: Mapped[str | None]
    pending_topic: Mapped[str | None]  # stands in for it while a new subject is being looked up
    sentiment: Mapped[str | None]
    strength: Mapped[int]
    length: Mapped[int]
    mode: Mapped[str] = mapped_column(server_default="story")

    @property
    def current_topic(self) -> str | None:
        return self.pending_topic or self.topic


class UserLanguage(Base):
    __tablename__ = "user_languages"

    user_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    code: Mapped[str]
    chosen: Mapped[bool] = mapped_column(default=False, server_default=false())  # by /language


class Bag(Base):
    """A topic of one person's own. Jobs and turns name it by id, so deleting it leaves no copy."""

    __tablename__ = "bags"
    __table_args__ = (UniqueConstraint("user_id", "name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    updated: Mapped[float]
    user_id: Mapped[int]
    name: Mapped[str]
    words: Mapped[list[str]]
    written: Mapped[bool]  # or edited, by its owner, and not just listed by the model
    language: Mapped[str | None]  # that the model listed it in. None stands for the model's first.


class StoredUpdate(Base):
    """An update from Telegram. Once it is handled only its id stays, to know a repeat by."""

    __tablename__ = "updates"

    bot_id: Mapped[int] = mapped_column(primary_key=True)
    update_id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str]  # names whatever handling it creates, so that handling it twice creates one
    received: Mapped[float] = mapped_column(default=_now, index=True)
    user_id: Mapped[int | None]
    payload: Mapped[Json | None]


class JobState(StrEnum):
    WAITING = "waiting"  # for the engine, or in it
    WRITTEN = "written"  # `outcome` is final, and not yet delivered
    DELIVERED = "delivered"  # `payload` and `outcome` have been emptied


class Job(Base):
    """One piece of work, and where its answer goes. It holds all that a retry needs."""

    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[float] = mapped_column(default=_now, index=True)
    state: Mapped[str] = mapped_column(default=JobState.WAITING, index=True)
    kind: Mapped[str]
    lane: Mapped[str]  # jobs of one lane run one at a time, in order
    bot_id: Mapped[int]  # the terminal chat counts as a bot of its own
    user_id: Mapped[int] = mapped_column(index=True)
    language: Mapped[str]
    chat_id: Mapped[int]
    thread_id: Mapped[int | None]
    reply_to: Mapped[int | None]
    message_id: Mapped[int | None]  # the message that the text streams into, once there is one
    inline_id: Mapped[str | None]  # or the one that was sent in inline mode
    payload: Mapped[Json] = mapped_column("details")  # a `Payload` of its kind
    outcome: Mapped[Json] = mapped_column(default=dict)  # an `Outcome`


class Typed:
    """A person's message, beside the text that was made of it. Both are None if it was not read."""

    typed: Mapped[str | None]
    kind: Mapped[str | None]  # that it was taken for: an `engine.api.intents.Kind`


class Reply(Typed, Base):
    """A prompt and the attempts at continuing it."""

    __tablename__ = "replies"

    id: Mapped[str] = mapped_column(primary_key=True)
    updated: Mapped[float] = mapped_column(default=_now, onupdate=_now, index=True)
    user_id: Mapped[int] = mapped_column(index=True)
    chat_id: Mapped[int]
    thread_id: Mapped[int | None]
    prompt: Mapped[str]
    attempts: Mapped[list[Attempt]]
    shown: Mapped[int]
    message_id: Mapped[int | None] = mapped_column(index=True)


class Story(Base):
    __tablename__ = "stories"

    id: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[float] = mapped_column(default=_now)
    chat_id: Mapped[int] = mapped_column(index=True)
    thread_id: Mapped[int | None]
    starter_id: Mapped[int | None]
    title: Mapped[str]
    language: Mapped[str | None]  # None in a story from before revision 0007, whose text tells
    current: Mapped[bool]  # at most one in a chat or forum topic
    steering: Mapped[SteeringSettings | None]  # fixed for all, in place of each author's own
    window: Mapped[int] = mapped_column(default=1)  # the model sees turn 0, and from this one on
    memory: Mapped[Memory | None]
    draft: Mapped[SummaryDraft | None]
    # Whether old turns have been changed, which outdates the summaries that turns have recorded.
    revised: Mapped[bool] = mapped_column(default=False, server_default=false())
    never: Mapped[list[str]] = mapped_column(default=list, server_default="[]")  # phrases
    replaced_id: Mapped[str | None]  # the story that it has just put away, until play goes on


class Written:
    """A passage, and how it came about."""

    passage: Mapped[str]
    steering: Mapped[SteeringSettings]
    # What its prompt was built from, or None in a turn from before revision 0002: the story's
    # window and memory then, and from revision 0008 on, what the writer was asked.
    window: Mapped[int | None]
    memory: Mapped[Memory | None]
    brief: Mapped[Brief | None]
    edited: Mapped[bool] = mapped_column(default=False, server_default=false())  # by a player

    @property
    def written(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Written.__annotations__}


class Turn(Written, Typed, Base):
    """Someone's line, and the passage that the bot wrote after it. Either may be empty."""

    __tablename__ = "turns"
    __table_args__ = (UniqueConstraint("story_id", "number"),)

    id: Mapped[str] = mapped_column(primary_key=True)  # its job's
    created: Mapped[float] = mapped_column(default=_now)
    story_id: Mapped[str] = mapped_column(_part_of("stories.id"))
    number: Mapped[int]
    author_id: Mapped[int | None] = mapped_column(index=True)
    author: Mapped[str | None]  # None if the turn is to no one's credit
    line: Mapped[str]
    message_id: Mapped[int | None] = mapped_column(index=True)
    ending: Mapped[bool] = mapped_column(default=False, server_default=false())
    # An undone turn is no part of the story. It is kept for /redo until the next line comes.
    undone: Mapped[bool] = mapped_column(default=False, server_default=false())
    attempt: Mapped[int | None]  # the number of the `TurnAttempt` that its passage is a copy of
    tally: Mapped[list[int] | None]  # if it won a vote: its ballots, and all that were cast
    replied_to: Mapped[str | None]  # the turn that its line answered, if that was not the last

    @property
    def text(self) -> str:
        return (self.line + self.passage).strip()


class TurnAttempt(Written, Base):
    """One of a turn's passages, once it has had more than one."""

    __tablename__ = "turn_attempts"

    turn_id: Mapped[str] = mapped_column(_part_of("turns.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)


class Revision(Base):
    """An /edit or a /replace, while it is the last thing done to its story and so can be undone."""

    __tablename__ = "revisions"

    story_id: Mapped[str] = mapped_column(_part_of("stories.id"), primary_key=True)
    id: Mapped[str]  # its job's
    author_id: Mapped[int | None]
    undone: Mapped[bool] = mapped_column(default=False)
    changes: Mapped[list[TextChange]] = mapped_column(default=list)  # of a /replace
    attempt: Mapped[int | None]  # or else the one that the last turn goes back to


class Character(Base):
    """Who a player is in a story, as they have said with /me."""

    __tablename__ = "characters"

    id: Mapped[str] = mapped_column(primary_key=True)
    chat_id: Mapped[int] = mapped_column(index=True)
    thread_id: Mapped[int | None]
    # None until the next story begins in that chat or forum topic.
    story_id: Mapped[str | None] = mapped_column(_part_of("stories.id"))
    user_id: Mapped[int]
    name: Mapped[str]
    description: Mapped[str]


class Seat(Base):
    """A player of a story that keeps turns. Whoever has the lowest place is next."""

    __tablename__ = "seats"

    story_id: Mapped[str] = mapped_column(_part_of("stories.id"), primary_key=True)
    user_id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    place: Mapped[int]
    moved: Mapped[float]  # when
    moved_by: Mapped[str]  # the key of the update, so that handling it twice moves it once
    nudged: Mapped[bool]


class StoryMessage(Base):
    """A message that belongs to a story, so that a reply to it adds a line."""

    __tablename__ = "story_messages"

    chat_id: Mapped[int] = mapped_column(primary_key=True)
    message_id: Mapped[int] = mapped_column(primary_key=True)
    story_id: Mapped[str] = mapped_column(_part_of("stories.id"), index=True)


class Ballot(Base):
    __tablename__ = "ballots"

    job_id: Mapped[str] = mapped_column(_part_of("jobs.id"), primary_key=True)
    user_id: Mapped[int] = mapped_column(primary_key=True)
    choice: Mapped[int]


class Proposal(Base):
    """A player's own option in a vote."""

    __tablename__ = "proposals"

    job_id: Mapped[str] = mapped_column(_part_of("jobs.id"), primary_key=True)
    user_id: Mapped[int] = mapped_column(primary_key=True)
    choice: Mapped[int]  # as in a `Ballot`
    author: Mapped[str]
    line: Mapped[str]
    typed: Mapped[str | None]  # if the line is a retelling
    steering: Mapped[SteeringSettings]


class Offer(Base):
    """A message of the bot's that asks for something: a reply, or a tap on one of its choices."""

    __tablename__ = "offers"

    id: Mapped[str] = mapped_column(primary_key=True)  # the key of its update, or its job's id
    created: Mapped[float] = mapped_column(default=_now, index=True)
    chat_id: Mapped[int] = mapped_column(index=True)
    message_id: Mapped[int | None]
    user_id: Mapped[int] = mapped_column(index=True)  # who is asked, or who has asked the players
    name: Mapped[str | None]
    shared: Mapped[bool] = mapped_column(default=False)  # whether anyone else may answer too
    story_id: Mapped[str | None] = mapped_column(_part_of("stories.id"), index=True)
    command: Mapped[str | None]  # that gets the text of a reply
    # Whether the next text in a private chat answers it, and the key of the update that came next.
    awaited: Mapped[bool] = mapped_column(default=False)
    followed_by: Mapped[str | None]
    actions: Mapped[list[Action]] = mapped_column(default=list)
    taken_by: Mapped[str | None]  # the key of the update that chose one
    motion: Mapped[str | None]  # what the story's players are asked, if they must agree to it


class Consent(Base):
    """A player's answer to a motion."""

    __tablename__ = "consents"

    offer_id: Mapped[str] = mapped_column(_part_of("offers.id"), primary_key=True)
    user_id: Mapped[int] = mapped_column(primary_key=True)
    agrees: Mapped[bool]
