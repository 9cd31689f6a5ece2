"""A turn records what its prompt was built from, and an open vote becomes a job of kind `poll`."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

jobs = sa.table(
    "jobs",
    *(sa.column(name) for name in ("id", "kind", "state")),
    *(sa.column(name, sa.JSON()) for name in ("details", "outcome")),
)
turns = sa.table("turns", sa.column("id"))


def upgrade() -> None:
    op.add_column("turns", sa.Column("window", sa.BigInteger()))
    op.add_column("turns", sa.Column("lead", sa.Text()))
    connection = op.get_bind()
    votes = sa.select(jobs).where(jobs.c.kind == "vote", jobs.c.state == "written")
    for job in connection.execute(votes).all():
        if "options" in job.outcome:
            decided = connection.scalar(sa.select(turns).where(turns.c.id == job.id))
            poll = {"kind": "poll", "details": job.details | job.outcome, "outcome": {}}
            poll["state"] = "written" if decided else "waiting"
            connection.execute(jobs.update().where(jobs.c.id == job.id).values(poll))


def downgrade() -> None:
    op.execute(jobs.delete().where(jobs.c.kind == "prefill"))
    polls = jobs.update().where(jobs.c.kind == "poll", jobs.c.state != "delivered")
    op.execute(polls.values(kind="vote", state="written", outcome=jobs.c.details))
    op.drop_column("turns", "lead")
    op.drop_column("turns", "window")
