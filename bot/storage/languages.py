"""Each person's language: their choice, or else Telegram's last, as many updates omit it."""

from sqlalchemy import delete, select

from bot.storage.database import Database
from bot.storage.tables import UserLanguage
from engine.api.language import ENGLISH

_DEFAULT = ENGLISH, False  # (code, chosen) for a person who has no row


class LanguageMemory:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[int, tuple[str, bool]] = {}

    async def load(self) -> None:
        async with self._database.begin() as session:
            rows = await session.scalars(select(UserLanguage))
            self._known = {row.user_id: (row.code, row.chosen) for row in rows}

    def of(self, user: int) -> str:
        return self._known.get(user, _DEFAULT)[0]

    def chosen_by(self, user: int) -> str | None:
        code, is_chosen = self._known.get(user, _DEFAULT)
        return code if is_chosen else None

    async def remember(self, user: int, code: str) -> None:
        """Store the language that Telegram reports, unless the person has chosen one."""
        if not self.chosen_by(user):
            await self._store(user, code, False)

    async def choose(self, user: int, code: str | None) -> None:
        """Store the person's chosen language, or with None forget their language."""
        await self._store(user, code or ENGLISH, bool(code))

    async def _store(self, user: int, code: str, chosen: bool) -> None:
        if (code, chosen) != self._known.get(user, _DEFAULT):
            async with self._database.begin() as session:
                await session.execute(delete(UserLanguage).filter_by(user_id=user))
                if (code, chosen) != _DEFAULT:
                    session.add(UserLanguage(user_id=user, code=code, chosen=chosen))
            self._known[user] = code, chosen
