"""The operator's settings, from the environment or a `.env` file."""

import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, NamedTuple

from babel import localedata
from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from bot.core import logs
from bot.core.environment import PREFIX, escaped, load_environment, proxy_url
from engine.api.bits import asked_bits
from engine.api.catalog import GUARD_MODEL
from engine.api.errors import InputError
from engine.api.params import MAX_CANDIDATES

_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}
_HOST = r"(\S*@)?([\w.-]+|\[[\w:]+\])(:\d{1,5})?"  # with any credentials and port


@dataclass(frozen=True)
class AllowList:
    ids: frozenset[int] = frozenset()
    everyone: bool = False


class Address(NamedTuple):
    host: str
    port: int


def _form(pattern: str, advice: str, normalize: Callable[[str], str] = str) -> BeforeValidator:
    """A validator that normalizes a value, and refuses it with `advice` unless it matches."""

    def check(typed: str) -> str:
        if not re.fullmatch(pattern, value := normalize(typed.strip())):
            raise ValueError(advice.format(value))
        return value

    return BeforeValidator(check)


_TOKEN = _form(
    r"(?a)\d{1,18}:[\w-]+", "a token is digits, a colon, then letters, as @BotFather gives it"
)
_WEBHOOK_SECRET = _form(
    r"(?a)[\w-]{1,256}", "Telegram takes up to 256 letters, digits, hyphens and underscores"
)
_WEB_URL = _form(
    r"https?://[^\s/]+\S*",
    "must be an address that starts with http:// or https://",
    lambda url: url.rstrip("/"),
)
_PROXY_URL = _form(
    rf"(?i)(https?|socks5h?)://{_HOST}/?",
    "must be an address such as socks5://host:1080 or http://host:3128",
    proxy_url,
)
_QUEUE_URL = _form(
    rf"rediss?://{_HOST}(/\d*)?/?(\?\S*)?|unix://\S+",
    "must be an address such as redis://host:6379",
    lambda url: escaped(re.sub("^valkey", "redis", url)),
)
_DEVICE = _form(
    r"auto|cpu|mps|cuda(:\d+)?", "“{}” is not auto, cpu, mps, cuda or cuda:N", str.lower
)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_ignore_empty=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        validate_default=False,  # so the validators see only what was typed
    )

    token: Annotated[SecretStr, _TOKEN] | None = None
    api_url: Annotated[str, _WEB_URL] = "https://api.telegram.org"
    proxy: Annotated[SecretStr, _PROXY_URL] | None = None
    data_dir: Path = Field(default_factory=lambda: user_data_path("steerbot").absolute())
    database_url: SecretStr | None = None
    queue_url: Annotated[SecretStr, _QUEUE_URL] | None = None
    model: str | None = None  # None: the best that fits the machine
    device: Annotated[str, _DEVICE] = "auto"
    allow: Annotated[AllowList, NoDecode] = AllowList()
    guard: bool = True
    guard_model: str = GUARD_MODEL
    candidates: int | None = Field(default=None, ge=1, le=MAX_CANDIDATES)
    languages: Annotated[tuple[str, ...], NoDecode] = ()  # empty: those on the model's card
    rate: float = Field(default=30, gt=0)
    vote_seconds: float = Field(default=90, gt=0, le=86_400)
    guess_seconds: float = Field(default=30, gt=0, le=86_400)
    engine_timeout: float = Field(default=120, gt=0)
    metrics: Annotated[Address | None, NoDecode] = Address("127.0.0.1", 9464)
    webhook_url: Annotated[str, _WEB_URL] | None = None
    webhook_listen: Annotated[Address, NoDecode] = Address("127.0.0.1", 8443)
    webhook_secret: Annotated[SecretStr, _WEBHOOK_SECRET] | None = None

    @property
    def heads_dir(self) -> Path:
        return self.data_dir / "heads"

    @property
    def database(self) -> URL:
        if self.database_url is None:
            return URL.create(_DRIVERS["sqlite"], database=str(self.data_dir / "steerbot.sqlite3"))
        return _async_url(self.database_url)

    def make_data_dir(self) -> None:
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in filter(Path.exists, (self.data_dir, self.heads_dir)):
                TemporaryFile(dir=folder).close()
            found = self.data_dir.stat()
            # A folder such as /tmp is meant to be shared. Our files in it are private by the umask.
            is_ours = found.st_uid == os.getuid() and not found.st_mode & stat.S_ISVTX
            if is_ours and found.st_mode & 0o077:
                self.data_dir.chmod(0o700)
        except OSError as error:
            raise InputError(
                f"STEERBOT_DATA_DIR: {self.data_dir} cannot be written: {error.strerror}."
            ) from None

    @field_validator("data_dir")
    @classmethod
    def _data_dir(cls, path: Path) -> Path:
        if str(path).startswith(("'", '"')):
            raise ValueError("its quotation mark is never closed")
        try:
            return path.expanduser().absolute()
        except RuntimeError:
            raise ValueError(f"{path} starts with the home folder of no known user") from None

    @field_validator("database_url")
    @classmethod
    def _database_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            _async_url(url)
        return url

    @field_validator("metrics", "webhook_listen", mode="before")
    @classmethod
    def _address(cls, typed: str) -> Address | None:
        if typed.strip().lower() == "off":
            return None
        host, _, port = typed.strip().rpartition(":")
        if not port.isdecimal() or not 0 < int(port) < 65536:
            raise ValueError("must be a port, or a host and port such as 127.0.0.1:9464")
        return Address(host.strip("[]") or "127.0.0.1", int(port))

    @field_validator("languages", mode="before")
    @classmethod
    def _languages(cls, typed: str) -> tuple[str, ...]:
        codes = tuple(dict.fromkeys(re.findall(r"\w+", typed.lower())))
        if not codes or any(len(code) != 2 or not localedata.exists(code) for code in codes):
            raise ValueError("must be two-letter codes, such as en,ru")
        return codes

    @field_validator("allow", mode="before")
    @classmethod
    def _allow(cls, typed: str) -> AllowList:
        entries = set(re.findall(r"[^\s,;\[\]\"']+", typed.lower()))
        ids = entries - {"everyone"}
        for entry in ids:
            if not re.fullmatch(r"-?[0-9]+", entry):
                raise ValueError(f"“{entry}” is neither a numeric user or chat id nor “everyone”")
        return AllowList(frozenset(map(int, ids)), everyone=ids != entries)


def load_settings() -> Settings:
    load_environment([*map(str.upper, Settings.model_fields), "BITS"])
    asked_bits()
    try:
        settings = Settings()
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"STEERBOT_{str(first['loc'][0]).upper()}: {cause}.") from None
    if settings.token:
        logs.conceal(settings.token.get_secret_value().partition(":")[2])
    return settings


def _async_url(secret: SecretStr) -> URL:
    try:
        url = make_url(escaped(re.sub("^postgres://", "postgresql://", secret.get_secret_value())))
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (ArgumentError, KeyError, ValueError):
        raise ValueError("must be a sqlite:/// or postgresql:// address") from None
    if url.get_backend_name() == "sqlite" and (url.host or url.database in (None, "", ":memory:")):
        raise ValueError("must name a file, as in sqlite:////var/lib/steerbot/steerbot.sqlite3")
    options = {name: values[-1] for name, values in url.normalized_query.items()}
    if ssl := options.get("ssl"):  # asyncpg's and JDBC's name for it
        url = url.update_query_dict(
            {"sslmode": {"true": "require", "false": "disable"}.get(ssl, ssl)}
        )
    return url.set(password=options.get("password")).difference_update_query(["ssl", "password"])
