"""Makes a story a second pointer into another's tree, and deletes a story from a shared tree."""

from sqlalchemy import delete, select, update
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import aliased

from bot.storage.tables import Job, Offer, Proposal, Replacement, Story, Turn
from bot.stories import history, lore, queries, summaries


async def branch(session: AsyncSession, story: Story, source: Story, fork: Turn) -> None:
    """Make `story` go on from the turn `fork` of `source`. No turn is copied."""
    for name in ("tree_id", "steering", "window", "memory", "never", "length"):
        setattr(story, name, getattr(source, name))
    story.head_id = fork.id
    await lore.copy(session, source, story)
    await lore.drop_cast_from(session, story, fork.number + 1)
    for each in await history.replacements(session, source.id):
        session.add(Replacement(**each.columns | {"story_id": story.id}))
    await summaries.rewind(session, story, fork)


async def delete_story(session: AsyncSession, story: Story) -> None:
    """Delete a story and all its rows, except the turns that another story goes on from."""
    await _transfer_shared_turns(session, story)
    for offer in await session.scalars(select(Offer).filter_by(chat_id=story.chat_id)):
        # An offer that has been taken is of no more use, and may hold a line of the story.
        is_about_it = story.id in f"{offer.story_id} {offer.aim} {offer.actions}"
        if offer.taken_by or is_about_it:
            await session.delete(offer)
    votes = select(Job.id).where(Job.lane == f"story:{story.id}")
    after_it = queries.in_chat(story.chat_id, story.thread_id) & (Story.replaced_id == story.id)
    await session.execute(delete(Proposal).where(Proposal.job_id.in_(votes)))
    await session.execute(update(Story).where(after_it).values(replaced_id=None))
    await session.execute(delete(Story).where(Story.id == story.id))


async def _transfer_shared_turns(session: AsyncSession, story: Story) -> None:
    """Hand each turn that another story's head or turns descend from over to that story."""
    own = Turn.story_id == story.id
    child = aliased(Turn)
    heads = select(Story.id, Turn.id).join(Turn, Turn.id == Story.head_id)
    forks = select(child.story_id, Turn.id).join(Turn, Turn.id == child.parent_id)
    needed = heads.where(own, Story.id != story.id).union(
        forks.where(own, child.tree_id == story.tree_id, child.story_id != story.id)
    )
    path = history.ancestors()
    for heir, last in (await session.execute(needed)).all():
        kept = select(path.c.id).params(last=last)
        handed = update(Turn).where(own, Turn.id.in_(kept)).values(story_id=heir)
        await session.execute(handed, execution_options={"synchronize_session": False})
