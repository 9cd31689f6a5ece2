"""Each person's interface language as Telegram last gave it, since many updates leave it out."""

from sqlalchemy import delete, select

from bot.locale.i18n import LANGUAGES
from bot.storage.database import Database
from bot.storage.tables import UserLanguage


class LanguageMemory:
    """The default language takes no row."""

    def __init__(self, database: Database) -> None:
        self._database, self._codes = database, dict[int, str]()

    async def load(self) -> None:
        async with self._database.begin() as session:
            self._codes = {
                row.user_id: row.code for row in await session.scalars(select(UserLanguage))
            }

    def of(self, user: int) -> str:
        return self._codes.get(user, LANGUAGES[0])

    async def remember(self, user: int, code: str = LANGUAGES[0]) -> None:
        if code != self.of(user):
            async with self._database.begin() as session:
                await session.execute(delete(UserLanguage).filter_by(user_id=user))
                if code != LANGUAGES[0]:
                    session.add(UserLanguage(user_id=user, code=code))
            self._codes[user] = code
