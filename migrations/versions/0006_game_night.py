"""Attempts, redo, revisions, offers, proposals, turn keeping, and requests for access."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

Number = sa.BigInteger()
_INDEXES = {
    "turns": ["message_id"],
    "replies": ["message_id"],
    "offers": ["created", "chat_id", "user_id", "story_id"],
}
_NEW_JOBS = ("again", "attempt", "edit", "replace", "redo", "ideas", "recap")

jobs = sa.table(
    "jobs",
    *(sa.column(name) for name in ("id", "kind", "state", "message_id")),
    sa.column("details", sa.JSON()),
)
turns = sa.table("turns", *(sa.column(name) for name in ("id", "lead", "ending", "undone")))
replies = sa.table("replies", sa.column("id"), sa.column("message_id"))


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def _flags(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(n, sa.Boolean, nullable=False, server_default=sa.false()) for n in names]


def _new_columns() -> dict[str, list[sa.Column[Any]]]:
    never = sa.Column("never", sa.JSON, nullable=False, server_default="[]")
    return {
        "grants": _optional(name=sa.Text),
        "replies": _optional(message_id=Number),
        "stories": [*_optional(draft=sa.JSON, replaced_id=sa.Text), *_flags("revised"), never],
        "turns": _flags("edited", "ending", "undone")
        + _optional(attempt=Number, tally=sa.JSON, replied_to=sa.Text),
    }


def _create(
    table: str, key: list[str], parent: tuple[str, str], columns: list[sa.Column[Any]]
) -> None:
    """`parent` is a column, and the table whose row it names and is deleted with."""
    column, target = parent
    op.create_table(
        table,
        *columns,
        sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"),
        sa.ForeignKeyConstraint(
            [column], [f"{target}.id"], name=f"fk_{table}_{column}", ondelete="CASCADE"
        ),
    )


def upgrade() -> None:
    for table, columns in _new_columns().items():
        for column in columns:
            op.add_column(table, column)
    _create_tables()
    for table, names in _INDEXES.items():
        for name in names:
            op.create_index(f"ix_{table}_{name}", table, [name])

    open_turns = sa.select(jobs).where(jobs.c.kind == "turn", jobs.c.state == "written")
    endings = [job.id for job in op.get_bind().execute(open_turns) if job.details.get("ending")]
    is_ending = (turns.c.lead != "") | turns.c.id.in_(endings)
    op.execute(turns.update().where(is_ending).values(ending=sa.true()))
    shown_in = sa.select(jobs.c.message_id).where(jobs.c.id == replies.c.id).scalar_subquery()
    op.execute(replies.update().values(message_id=shown_in))


def _create_tables() -> None:
    story = ("story_id", "stories")
    op.create_table(
        "access_requests",
        sa.Column("id", Number, autoincrement=False, nullable=False),
        *_required(created=sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_access_requests"),
    )
    _create(
        "turn_attempts", ["turn_id", "number"], ("turn_id", "turns"),
        _required(turn_id=sa.Text, number=Number, passage=sa.Text, steering=sa.JSON)
        + _optional(window=Number, memory=sa.JSON, lead=sa.Text) + _flags("edited"),
    )  # fmt: skip
    _create(
        "revisions", ["story_id"], story,
        _required(story_id=sa.Text, id=sa.Text, undone=sa.Boolean, changes=sa.JSON)
        + _optional(author_id=Number, attempt=Number),
    )  # fmt: skip
    _create(
        "seats", ["story_id", "user_id"], story,
        _required(story_id=sa.Text, user_id=Number, name=sa.Text, place=Number)
        + _required(moved=sa.Double, moved_by=sa.Text, nudged=sa.Boolean),
    )  # fmt: skip
    _create(
        "proposals", ["job_id", "user_id"], ("job_id", "jobs"),
        _required(job_id=sa.Text, user_id=Number, choice=Number)
        + _required(author=sa.Text, line=sa.Text, steering=sa.JSON),
    )  # fmt: skip
    _create(
        "offers", ["id"], story,
        _required(id=sa.Text, created=sa.Double, chat_id=Number, user_id=Number)
        + _required(shared=sa.Boolean, awaited=sa.Boolean, actions=sa.JSON)
        + _optional(message_id=Number, story_id=sa.Text, command=sa.Text, followed_by=sa.Text)
        + _optional(taken_by=sa.Text, motion=sa.Text, name=sa.Text),
    )  # fmt: skip
    _create(
        "consents", ["offer_id", "user_id"], ("offer_id", "offers"),
        _required(offer_id=sa.Text, user_id=Number, agrees=sa.Boolean),
    )  # fmt: skip


def downgrade() -> None:
    op.execute(turns.delete().where(turns.c.undone == sa.true()))
    op.execute(jobs.delete().where(jobs.c.kind.in_(_NEW_JOBS)))
    for table, names in _INDEXES.items():
        for name in names:
            op.drop_index(f"ix_{table}_{name}", table)
    for table in ("consents", "offers", "proposals", "seats", "revisions", "turn_attempts"):
        op.drop_table(table)
    op.drop_table("access_requests")
    for table, columns in _new_columns().items():
        for column in columns:
            op.drop_column(table, column.name)
