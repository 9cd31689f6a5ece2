"""Who may use the bot, and how often."""

import secrets

from sqlalchemy import delete, select, update
from sqlalchemy.exc import IntegrityError

from bot.core import clock
from bot.core.rate_limit import RateLimit
from bot.core.settings import AllowList
from bot.storage.database import Database
from bot.storage.erasing import REQUEST_SECONDS
from bot.storage.tables import AccessRequest, Grant, Move, Owner

_REFUSAL_SECONDS = 3600


class Access:
    """Lets in the owner, those in STEERBOT_ALLOW, and those whom the owner has let in."""

    def __init__(self, database: Database, allow: AllowList) -> None:
        self._database = database
        self._allow = allow
        self.owner: int | None = None
        self.claim_code: str | None = secrets.token_urlsafe(24)
        self.grants: dict[int, bool] = {}
        self.names: dict[int, str] = {}  # the known names of the people and groups in `grants`
        self._former: dict[int, int] = {}  # a supergroup's id from when it was a group
        self._refused: dict[tuple[int, int], float] = {}  # until when, by sender and chat
        self._requested: dict[int, float] = {}  # when the owner was asked about each stranger
        self._requests = RateLimit(600.0, 5)  # limits the access requests sent to the owner
        self._refusals = RateLimit(1.0, 20)  # keeps strangers from using up Telegram's limit

    async def reload(self) -> None:
        async with self._database.begin() as session:
            if owner := await session.get(Owner, 1):
                self.owner = owner.user_id
                self.claim_code = None
            grants = list(await session.scalars(select(Grant)))
            self.grants = {grant.id: grant.allowed for grant in grants}
            self.names = {grant.id: grant.name for grant in grants if grant.name}
            requests = await session.scalars(select(AccessRequest))
            self._requested = {request.id: request.created for request in requests}
            moves = await session.scalars(select(Move))
            self._former = {move.new_id: move.old_id for move in moves}

    def is_banned(self, sender: int, chat: int) -> bool:
        return sender != self.owner and False in (self.granted(sender), self.granted(chat))

    def allows(self, sender: int, chat: int) -> bool:
        """A group's id lets its members in within that group only."""
        listed = bool({sender, chat, self._former.get(chat)} & self._allow.ids)
        welcome = self._allow.everyone or listed or self.granted(sender) or self.granted(chat)
        return sender == self.owner or (bool(welcome) and not self.is_banned(sender, chat))

    def granted(self, who: int) -> bool | None:
        """Return True if the owner has let this id in, False if it is banned, and else None."""
        return self.grants.get(who, self.grants.get(self._former.get(who, who)))

    def present_id(self, who: int) -> int:
        """A group's id now, if it has become a supergroup."""
        return next((new for new, old in self._former.items() if old == who), who)

    async def grant(self, who: int, allowed: bool | None, name: str | None = None) -> None:
        """Let a person or a group in (True), ban them (False), or take either back (None)."""
        ids = [who, self._former.get(who, who)]
        async with self._database.begin() as session:
            await session.execute(delete(Grant).where(Grant.id.in_(ids)))
            await session.execute(delete(AccessRequest).filter_by(id=who))
            if allowed is not None:
                session.add(Grant(id=who, allowed=allowed, name=name or self.names.get(who)))
        await self.reload()

    async def note_name(self, who: int, name: str | None) -> None:
        """Store the current name of a person or group that has a grant, for /allow's list."""
        who = who if who in self.grants else self._former.get(who, who)
        if name and who in self.grants and name != self.names.get(who):
            async with self._database.begin() as session:
                await session.execute(update(Grant).filter_by(id=who).values(name=name))
            self.names[who] = name

    def has_requested(self, who: int) -> bool:
        return who in self._requested and clock.time() < self._requested[who] + REQUEST_SECONDS

    async def request(self, who: int) -> bool:
        """Record an access request, or return False if it is a repeat or over the rate limit."""
        if self.has_requested(who) or not self._requests.take():
            return False
        async with self._database.begin() as session:
            await session.merge(AccessRequest(id=who, created=clock.time()))
        self._requested[who] = clock.time()
        return True

    async def withdraw_request(self, who: int) -> None:
        async with self._database.begin() as session:
            await session.execute(delete(AccessRequest).filter_by(id=who))
        self._requested.pop(who, None)

    async def claim(self, user: int, code: str) -> bool:
        """Make `user` the owner, if this is the one-time code."""
        expected = self.claim_code
        if not (expected and secrets.compare_digest(code.encode(), expected.encode())):
            return False
        try:
            async with self._database.begin() as session:
                session.add(Owner(id=1, user_id=user))
        except IntegrityError:
            return False
        await self.reload()
        return True

    def first_refusal(self, sender: int, chat: int) -> bool:
        """Return whether to send a stranger the refusal, which they get once an hour per chat."""
        now = clock.monotonic()
        who = (sender, chat)
        if now < self._refused.get(who, 0) or not self._refusals.take():
            return False
        self._refused = {key: until for key, until in self._refused.items() if until > now}
        self._refused[who] = now + _REFUSAL_SECONDS
        return True


class Throttle:
    """Bounds how many answers one person can have waiting in a chat."""

    def __init__(self) -> None:
        self._left: dict[tuple[int, int], RateLimit] = {}
        self._warned: set[tuple[int, int]] = set()

    def allows(self, chat: int, sender: int) -> bool:
        """Take one answer from this person's rate limit in this chat, or return False."""
        if (chat, sender) not in self._left:
            if len(self._left) % 256 == 255:
                self._left = {key: left for key, left in self._left.items() if not left.is_full}
                self._warned &= self._left.keys()
            # A group may get only 20 messages a minute, and a private chat 60.
            self._left[chat, sender] = RateLimit(1.0, 200) if chat > 0 else RateLimit(10.0, 10)
        if self._left[chat, sender].is_full:
            self._warned.discard((chat, sender))
        return self._left[chat, sender].take()

    def first_warning(self, chat: int, sender: int) -> bool:
        first = (chat, sender) not in self._warned
        self._warned.add((chat, sender))
        return first
