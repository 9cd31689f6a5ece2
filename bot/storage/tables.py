"""The tables. A change here needs a migration in `migrations/versions/`."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    UniqueConstraint,
    false,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from bot.core import clock
from bot.storage.values import Action, Aim, LoreDraft, SteeringSettings, TextChange, TypedJson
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
        SteeringSettings: TypedJson(SteeringSettings),
        Memory: TypedJson(Memory),
        Brief: TypedJson(Brief),
        Aim: TypedJson(Aim),
        list[Action]: TypedJson(list[Action]),
        list[TextChange]: TypedJson(list[TextChange]),
        list[str]: JSON,
        list[int]: JSON(none_as_null=True),
    }

    @property
    def columns(self) -> dict[str, Any]:
        """The row's values, from which to make another."""
        return {each.key: getattr(self, each.key) for each in self.__mapper__.column_attrs}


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


class Wipe(Base):
    """A deletion whose rows may still linger in the database's files."""

    __tablename__ = "wipes"

    id: Mapped[str] = mapped_column(primary_key=True)


class Preferences(Base):
    __tablename__ = "preferences"

    user_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    topic: Mapped[str | None]
    pending_topic: Mapped[str | None]  # replaces `topic` while a new subject is being looked up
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
    written: Mapped[bool]  # whether its owner wrote or edited it, or else the model listed it
    language: Mapped[str | None]  # of a listed bag. None stands for the model's first language.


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
    inline_id: Mapped[str | None]  # in place of `message_id`, for a message sent in inline mode
    payload: Mapped[Json] = mapped_column("details")  # a `Payload` of its kind
    outcome: Mapped[Json] = mapped_column(default=dict)  # an `Outcome`


class Story(Base):
    """A pointer into a tree of turns. The story's text is the path from a root to `head_id`."""

    __tablename__ = "stories"
    __table_args__ = (Index(None, "chat_id", "one_off"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[float] = mapped_column(default=_now)
    updated: Mapped[float] = mapped_column(default=_now, server_default="0")  # when its head moved
    chat_id: Mapped[int]
    thread_id: Mapped[int | None]
    starter_id: Mapped[int | None]
    title: Mapped[str]
    language: Mapped[str | None]  # None in a story from before revision 0007, whose text tells
    current: Mapped[bool]  # at most one in a chat or forum topic
    # An answer to /write, which has one turn, is never current or listed, and expires.
    one_off: Mapped[bool] = mapped_column(default=False, server_default=false())
    tree_id: Mapped[str] = mapped_column(server_default="")  # its own id, unless it is a branch
    head_id: Mapped[str | None]  # its last turn
    changed_by: Mapped[str | None]  # the id of the job that changed its text last
    # The ids of the turns and replacements that have been undone since the last new turn, in order.
    undone: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    steering: Mapped[SteeringSettings | None]  # fixed for all, in place of each author's own
    window: Mapped[int] = mapped_column(default=1)  # the model sees turn 0, and from this one on
    memory: Mapped[Memory | None]
    never: Mapped[list[str]] = mapped_column(default=list, server_default="[]")  # phrases
    length: Mapped[int | None]  # the number of turns at which it ends, if it has one
    # The story that was current before this one, kept until play goes on so that it can return.
    replaced_id: Mapped[str | None]


class Turn(Base):
    """Someone's line, and the passage after it. Either may be empty.

    Only /forget changes a turn's text. Another attempt, an edit, or another line in its place is a
    sibling: a turn with the same parent.
    """

    __tablename__ = "turns"
    __table_args__ = (UniqueConstraint("tree_id", "parent_id", "attempt"),)

    id: Mapped[str] = mapped_column(primary_key=True)  # its job's
    created: Mapped[float] = mapped_column(default=_now)
    # The story that the turn is deleted with. Its branches share the turn through `tree_id`.
    story_id: Mapped[str] = mapped_column(_part_of("stories.id"), index=True)
    tree_id: Mapped[str]
    parent_id: Mapped[str | None]  # None for an opening
    opening_id: Mapped[str]  # the root of its path
    number: Mapped[int]  # its place on that path, from 0
    attempt: Mapped[int]  # its place among its siblings
    line_id: Mapped[str] = mapped_column(index=True)  # shared by all attempts at one line
    replacements: Mapped[int]  # how many the story had by then. Only later ones apply to it.

    author_id: Mapped[int | None] = mapped_column(index=True)
    author: Mapped[str | None]  # None if the turn is to no one's credit
    typed: Mapped[str | None]  # the message that the line was made of, if the model read one
    kind: Mapped[str | None]  # what that was taken for: an `engine.api.intents.Kind`
    line: Mapped[str]
    ending: Mapped[bool] = mapped_column(default=False)
    tally: Mapped[list[int] | None]  # if it won a vote: its ballots, and all that were cast
    replied_to: Mapped[str | None]  # the turn that its line answered, if that was not the last

    passage: Mapped[str]
    steering: Mapped[SteeringSettings]
    # What its prompt was built from: the story's window and memory then, and what the writer was
    # asked. These are None in turns from before revisions 0002, 0005 and 0008.
    window: Mapped[int | None]
    memory: Mapped[Memory | None]
    brief: Mapped[Brief | None]
    edited: Mapped[bool] = mapped_column(default=False)  # whether a player wrote the passage
    editor_id: Mapped[int | None]
    edits: Mapped[str | None]  # the sibling that /undo goes back to from this edit

    @property
    def text(self) -> str:
        return (self.line + self.passage).strip()

    @property
    def is_last_word(self) -> bool:
        """Whether a player has ended the story on their own line."""
        return bool(self.ending and self.line and not self.passage)


class Replacement(Base):
    """A /replace. It is applied whenever a turn from before it is read, unless it is undone."""

    __tablename__ = "replacements"

    story_id: Mapped[str] = mapped_column(_part_of("stories.id"), primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)  # its job's
    ordinal: Mapped[int]  # how many the story had before it
    number: Mapped[int]  # the `number` of the story's last turn at that time
    author_id: Mapped[int | None]
    old: Mapped[str]
    new: Mapped[str]
    undone: Mapped[bool] = mapped_column(default=False)
    # What it did to the title, the memory and the lore, which are changed in place.
    changes: Mapped[list[TextChange]] = mapped_column(default=list)


class Lore(Base):
    """Something that a story knows: a pinned fact, a player's character, or any other entry."""

    __tablename__ = "lore"

    id: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[float]
    chat_id: Mapped[int] = mapped_column(index=True)
    thread_id: Mapped[int | None]
    # None until the next story begins in that chat or forum topic.
    story_id: Mapped[str | None] = mapped_column(_part_of("stories.id"), index=True)
    name: Mapped[str]  # empty for a fact
    text: Mapped[str]
    cues: Mapped[str]  # the keys that call it up, beside its name, one on each line
    pinned: Mapped[bool]  # whether it is always in view
    role: Mapped[bool]  # whether it is offered to the players, and stays when its player leaves it
    user_id: Mapped[int | None]  # who plays it
    noted_at: Mapped[int | None]  # if the model wrote it: the number of the last turn that it read

    @property
    def is_fact(self) -> bool:
        return not self.name and self.noted_at is None

    @property
    def draft(self) -> LoreDraft:
        """The entry without its story and its player. A player's character becomes a role."""
        draft = LoreDraft.model_validate(self.columns)
        draft.role |= bool(self.user_id)
        return draft

    @property
    def described(self) -> str:
        """Such as “Orla, a getaway driver”. A text that has the entry's name stands alone."""
        if self.user_id or self.role:
            return ", ".join(filter(None, [self.name, self.text]))
        is_named = self.name.casefold() in self.text[:200].casefold()
        return self.text if is_named else f"{self.name}: {self.text}"


class Seat(Base):
    """A player of a story that keeps turns. Whoever has the lowest place is next."""

    __tablename__ = "seats"

    story_id: Mapped[str] = mapped_column(_part_of("stories.id"), primary_key=True)
    user_id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    place: Mapped[int]
    moved: Mapped[float]  # the time when `place` last changed
    moved_by: Mapped[str]  # the key of the update, so that handling it twice moves it once
    nudged: Mapped[bool]


class StoryMessage(Base):
    """A story's message. A reply to it adds a line, or tells /edit or /undo which turn is meant."""

    __tablename__ = "story_messages"
    __table_args__ = (Index(None, "story_id", "message_id"),)

    chat_id: Mapped[int] = mapped_column(primary_key=True)
    message_id: Mapped[int] = mapped_column(primary_key=True)
    story_id: Mapped[str] = mapped_column(_part_of("stories.id"))
    # The id of the turn or the replacement that it is about, or of a job that may make one.
    entry_id: Mapped[str | None] = mapped_column(index=True)
    # Whether it shows that turn now, with its buttons.
    shows: Mapped[bool] = mapped_column(default=False, server_default=false())


class Ballot(Base):
    """A person's vote in a /vote, or on a motion."""

    __tablename__ = "ballots"

    poll_id: Mapped[str] = mapped_column(primary_key=True)  # the id of the job, or of the offer
    user_id: Mapped[int] = mapped_column(primary_key=True)
    choice: Mapped[int]  # the option. On a motion, 1 is yes and 0 is no.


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


class Guess(Base):
    """A guess in a round of /guess that is still on. The round is a job."""

    __tablename__ = "guesses"

    id: Mapped[str] = mapped_column(primary_key=True)  # the key of its update
    created: Mapped[float] = mapped_column(default=_now)
    job_id: Mapped[str] = mapped_column(_part_of("jobs.id"), index=True)
    user_id: Mapped[int]
    name: Mapped[str]
    message_id: Mapped[int | None]
    text: Mapped[str]
    clues: Mapped[int]  # the sentences that had been written by then
    closeness: Mapped[str | None]  # a wrong guess's `Closeness`, or None until it is judged


class Score(Base):
    """A player's points in a chat's rounds of /guess."""

    __tablename__ = "scores"

    chat_id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    points: Mapped[int]
    updated: Mapped[float]


class Secret(Base):
    """A topic that a player has given for a round of /guess, or has been asked to give."""

    __tablename__ = "secrets"

    user_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    created: Mapped[float]
    chat_id: Mapped[int | None]  # the group that it is for, or None for any where they start one
    name: Mapped[str | None]  # the player's
    word: Mapped[str | None]
    language: Mapped[str | None]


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
    command: Mapped[str | None]  # the command that gets the text of a reply
    # Whether the next text in a private chat answers the offer, even if it is no reply.
    awaited: Mapped[bool] = mapped_column(default=False)
    followed_by: Mapped[str | None]  # the key of that next update, which a replay can thus match
    actions: Mapped[list[Action]] = mapped_column(default=list)
    taken_by: Mapped[str | None]  # the key of the update that chose one
    motion: Mapped[str | None]  # a yes-or-no question, for the players if `story_id` is set
    aim: Mapped[Aim | None]  # the turn or story that the offer's command was sent about
    repeats: Mapped[str | None]  # the id of the offer that it asks for the second time
