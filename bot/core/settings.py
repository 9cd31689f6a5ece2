"""The operator's settings, from the environment or a `.env` file."""

import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from babel import localedata
from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from bot.core import logs
from engine.api.catalog import GUARD_MODEL
from engine.api.errors import InputError

_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}


@dataclass(frozen=True)
class AllowList:
    ids: frozenset[int] = frozenset()
    everyone: bool = False


class Address(NamedTuple):
    host: str
    port: int


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STEERBOT_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
    )

    token: SecretStr | None = None
    api_url: str = "https://api.telegram.org"
    data_dir: Path = Field(default_factory=lambda: user_data_path("steerbot"))
    database_url: SecretStr | None = None
    queue_url: SecretStr | None = None
    model: str | None = None  # the engine then takes the best that fits
    device: str = "auto"
    bits: Literal["auto", "4", "8"] = "auto"
    allow: Annotated[AllowList, NoDecode] = AllowList()
    guard: bool = True
    guard_model: str = GUARD_MODEL
    languages: Annotated[tuple[str, ...], NoDecode] = ()  # the model then offers those of its card
    rate: float = Field(default=30, gt=0)
    vote_seconds: float = Field(default=90, gt=0, le=86_400)
    engine_timeout: float = Field(default=120, gt=0)
    metrics: Annotated[Address | None, NoDecode] = Address("127.0.0.1", 9464)
    webhook_url: str | None = None
    webhook_listen: Annotated[Address, NoDecode] = Address("127.0.0.1", 8443)
    webhook_secret: SecretStr | None = None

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
            mode = self.data_dir.stat().st_mode
            # A folder such as /tmp is meant to be shared. Our files in it are private by the umask.
            if (
                mode & 0o077
                and not mode & stat.S_ISVTX
                and self.data_dir.stat().st_uid == os.getuid()
            ):
                self.data_dir.chmod(0o700)
        except OSError as error:
            raise InputError(f"STEERBOT_DATA_DIR: {self.data_dir}: {error.strerror}.") from None

    @field_validator("token")
    @classmethod
    def _token(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not re.fullmatch(r"\d+:[\w-]+", token.get_secret_value()):
            raise ValueError("a token is digits, a colon, then letters, as @BotFather gives it")
        return token

    @field_validator("api_url", "webhook_url")
    @classmethod
    def _web_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not re.fullmatch(r"https?://[^\s/]+\S*", url):
            raise ValueError("must be an address that starts with http:// or https://")
        return url.rstrip("/")

    @field_validator("data_dir")
    @classmethod
    def _data_dir(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("database_url")
    @classmethod
    def _database_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            _async_url(url)
        return url

    @field_validator("queue_url")
    @classmethod
    def _queue_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        address = re.sub("^valkey", "redis", url.get_secret_value())
        if not re.fullmatch(
            r"rediss?://(\S*@)?([\w.-]+|\[[\w:]+\])(:\d+)?([/?]\S*)?|unix://\S+", address
        ):
            raise ValueError("must be an address such as redis://host:6379")
        return SecretStr(address)

    @field_validator("webhook_secret")
    @classmethod
    def _webhook_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and not re.fullmatch(r"[\w-]{1,256}", secret.get_secret_value(), re.ASCII):
            raise ValueError("Telegram takes up to 256 letters, digits, hyphens and underscores")
        return secret

    @field_validator("metrics", "webhook_listen", mode="before")
    @classmethod
    def _address(cls, typed: str | Address) -> Address | None:
        if isinstance(typed, Address):
            return typed
        if typed.strip().lower() == "off":
            return None
        host, _, port = typed.strip().rpartition(":")
        if not port.isdecimal() or not 0 < int(port) < 65536:
            raise ValueError("must be a port, or a host and port such as 127.0.0.1:9464")
        return Address(host.strip("[]") or "127.0.0.1", int(port))

    @field_validator("languages", mode="before")
    @classmethod
    def _languages(cls, typed: str | tuple[str, ...]) -> tuple[str, ...]:
        if not isinstance(typed, str):
            return typed
        codes = tuple(dict.fromkeys(re.findall(r"\w+", typed.lower())))
        if not codes or any(len(code) != 2 or not localedata.exists(code) for code in codes):
            raise ValueError("must be two-letter codes, such as en,ru")
        return codes

    @field_validator("device")
    @classmethod
    def _device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device.lower()):
            raise ValueError(f"“{device}” is not auto, cpu, cuda or cuda:N")
        return device.lower()

    @field_validator("allow", mode="before")
    @classmethod
    def _allow(cls, typed: str | AllowList) -> AllowList:
        if isinstance(typed, AllowList):
            return typed
        entries = set(re.findall(r"[^\s,;\[\]\"']+", typed.lower()))
        ids = entries - {"everyone"}
        for entry in ids:
            if not re.fullmatch(r"-?[0-9]+", entry):
                raise ValueError(f"“{entry}” is neither a numeric user or chat id nor “everyone”")
        return AllowList(frozenset(map(int, ids)), everyone=ids != entries)


def load_settings() -> Settings:
    try:
        settings = Settings()
    except UnicodeDecodeError:
        raise InputError(".env is not UTF-8. Save it again as UTF-8.") from None
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"STEERBOT_{str(first['loc'][0]).upper()}: {cause}.") from None
    os.environ["STEERBOT_BITS"] = settings.bits  # where every engine looks, as a library's does
    if settings.token:
        logs.conceal(settings.token.get_secret_value().partition(":")[2])
    return settings


def _async_url(secret: SecretStr) -> URL:
    try:
        url = make_url(secret.get_secret_value().replace("postgres://", "postgresql://", 1))
        return url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (ArgumentError, KeyError, ValueError):
        raise ValueError("must be a sqlite:/// or postgresql:// address") from None
