"""The tables. A change here needs a migration in `migrations/versions/`."""

from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from bot.core import clock
from bot.storage.values import Attempt, SteeringSettings, TypedJson
from engine.api.memory import Memory

Json = dict[str, Any]


def _now() -> float:
    return clock.time()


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
        list[str]: JSON,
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


class Reply(Base):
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


class Story(Base):
    __tablename__ = "stories"

    id: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[float] = mapped_column(default=_now)
    chat_id: Mapped[int] = mapped_column(index=True)
    thread_id: Mapped[int | None]
    starter_id: Mapped[int | None]
    title: Mapped[str]
    current: Mapped[bool]  # at most one in a chat or forum topic
    steering: Mapped[SteeringSettings | None]  # fixed for all, in place of each author's own
    window: Mapped[int] = mapped_column(default=1)  # the model sees turn 0, and from this one on
    memory: Mapped[Memory | None]


class Turn(Base):
    """Someone's line, and the passage that the bot wrote after it. Either may be empty."""

    __tablename__ = "turns"
    __table_args__ = (UniqueConstraint("story_id", "number"),)

    id: Mapped[str] = mapped_column(primary_key=True)  # its job's
    created: Mapped[float] = mapped_column(default=_now)
    story_id: Mapped[str] = mapped_column(ForeignKey("stories.id", ondelete="CASCADE"))
    number: Mapped[int]
    author_id: Mapped[int | None] = mapped_column(index=True)
    author: Mapped[str | None]
    line: Mapped[str]
    passage: Mapped[str]
    steering: Mapped[SteeringSettings]
    # What its prompt was built from, or None in a turn from before revision 0002: the story's
    # window and memory then, and the bot's own words that the passage opens with.
    window: Mapped[int | None]
    memory: Mapped[Memory | None]
    lead: Mapped[str | None]
    message_id: Mapped[int | None]

    @property
    def text(self) -> str:
        return (self.line + self.passage).strip()


class StoryMessage(Base):
    """A message that belongs to a story, so that a reply to it adds a line."""

    __tablename__ = "story_messages"

    chat_id: Mapped[int] = mapped_column(primary_key=True)
    message_id: Mapped[int] = mapped_column(primary_key=True)
    story_id: Mapped[str] = mapped_column(ForeignKey("stories.id", ondelete="CASCADE"), index=True)


class Ballot(Base):
    __tablename__ = "ballots"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    user_id: Mapped[int] = mapped_column(primary_key=True)
    choice: Mapped[int]
