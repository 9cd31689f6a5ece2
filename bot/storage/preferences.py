"""Each person's topic, sentiment, strength and length."""

from sqlalchemy import delete
from sqlalchemy.ext.asyncio import AsyncSession

from bot.storage.tables import Preferences
from engine.messages import DEFAULT_STRENGTH, DEFAULT_TOKENS


async def load(session: AsyncSession, user_id: int) -> Preferences:
    stored = await session.get(Preferences, user_id)
    return stored or Preferences(user_id=user_id, strength=DEFAULT_STRENGTH, length=DEFAULT_TOKENS)


async def change(session: AsyncSession, user_id: int, field: str, value: object) -> Preferences:
    preferences = await load(session, user_id)
    setattr(preferences, field, value)
    session.add(preferences)
    return preferences


async def reset(session: AsyncSession, user_id: int) -> None:
    await session.execute(delete(Preferences).where(Preferences.user_id == user_id))
