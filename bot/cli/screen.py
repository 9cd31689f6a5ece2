"""Answers the bot's Bot API calls by printing them."""

import json
import random
import re
import sys
import time
from itertools import count
from pathlib import Path
from typing import Any

from telegram.request import BaseRequest, RequestData

from bot.delivery.rendering import units
from bot.locale.i18n import _
from bot.stories.lines import DIE

Json = dict[str, Any]

# Telegram gives no one ids this large, so the terminal can share a database with `run`.
FIRST_ID = 2**53
BOT = {"id": FIRST_ID, "is_bot": True, "first_name": "steerbot", "username": "steerbot"}
_ANSI_STYLES = {"bold": 1, "italic": 2, "strikethrough": 9}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # such as the escape character


def chat(chat_id: int) -> Json:
    return {"id": chat_id, "type": "private" if chat_id > 0 else "group", "title": "Terminal"}


def thrown_die() -> Json:
    """Roll a die, print its face, and return the `dice` field for a message."""
    face = random.randint(1, 6)
    print(f"{DIE} {face}\n", flush=True)
    return {"dice": {"emoji": DIE, "value": face}}


class Screen(BaseRequest):
    def __init__(self, downloads: Path, styled: bool) -> None:
        self._downloads = downloads
        self._styled = styled  # whether to print bold, italic and struck text with ANSI codes
        self.ids = count(time.time_ns() // 1000)  # unique across runs, since stories store them
        self.messages: dict[int, Json] = {}  # the bot's messages by id, the last changed last
        self._growing = ""  # the part of a streaming text that is printed already

    @property
    def read_timeout(self) -> None:
        return None

    async def initialize(self) -> None:
        """There is nothing to open."""

    async def shutdown(self) -> None:
        """There is nothing to close."""

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        *_args: Any,
        **_kwargs: Any,
    ) -> tuple[int, bytes]:
        try:
            return self._answer(url, request_data)
        except BrokenPipeError:
            # The pipe's reader has exited, as `head` does. The bot would retry for ever.
            sys.exit(1)

    def _answer(self, url: str, request_data: RequestData | None) -> tuple[int, bytes]:
        fields: Json = request_data.parameters if request_data else {}
        result: object = True
        match url.rpartition("/")[2]:
            case "getMe":
                result = BOT
            case "getChatAdministrators":
                result = []
            case "getChatMember":
                result = {"status": "member", "user": BOT | {"id": fields["user_id"]}}
            case "deleteMessage":
                self.messages.pop(fields["message_id"], None)
            case "answerCallbackQuery" if fields.get("text"):
                print(f"({fields['text']})\n", flush=True)
            case "getFile":  # the id is a path, which PTB reads as it would a local server's
                names = ("file_id", "file_unique_id", "file_path")
                result = dict.fromkeys(names, fields["file_id"])
            case "setMessageReaction":
                print(f"({fields['reaction'][0]['emoji']})\n", flush=True)
            case "sendDice":
                result = self._bare_message(fields) | thrown_die()
            case "sendMessageDraft":
                self._show(fields, final=False)
            case "sendMessage" | "editMessageText":
                result = self._message(fields)
            case "sendPhoto" | "sendDocument" if request_data:
                for name, content, _kind in request_data.multipart_data.values():
                    self._downloads.mkdir(exist_ok=True)
                    (self._downloads / name).write_bytes(content)  # type: ignore[arg-type]
                    print(f"Saved {self._downloads / name}\n", flush=True)
                result = self._bare_message(fields)
        return 200, json.dumps({"ok": True, "result": result}).encode()

    def _bare_message(self, fields: Json) -> Json:
        return {"message_id": next(self.ids), "date": 1, "chat": chat(fields["chat_id"])}

    def _message(self, fields: Json) -> Json:
        message: Json = {
            "message_id": fields.get("message_id") or next(self.ids),
            "date": int(time.time()),
            "chat": chat(fields["chat_id"]),
            "from": BOT,
            "text": fields["text"],
            "reply_markup": fields.get("reply_markup"),
        }
        earlier = self.messages.pop(message["message_id"], None)
        self.messages[message["message_id"]] = message
        labels = [button["text"] for button in buttons(message)]
        if any(button.get("callback_data", "").startswith("stop:") for button in buttons(message)):
            self._show(fields | {"text": fields["text"].removesuffix(" …")}, final=False)
            return message
        if not earlier or earlier["text"] != message["text"]:
            self._show(fields, final=True)
        if labels:
            print("  ".join(f"[:{number} {label}]" for number, label in enumerate(labels, 1)))
        print(flush=True)
        return message

    def _show(self, fields: Json, *, final: bool) -> None:
        """Print what a message adds to the text so far. Unless it is `final`, more may follow."""
        text = fields["text"]
        entities = fields.get("entities") or []
        if not final and entities and entities[0]["type"] == "italic":
            return  # a queue notice, which a terminal could not erase later
        if not self._styled and any(each["type"] == "strikethrough" for each in entities):
            print(("\n" if self._growing else "") + _("(struck out)"), end=" ")
            self._growing = ""
        if not text.startswith(self._growing):
            print()
            self._growing = ""
        rest = _render(text, entities if self._styled else [], units(self._growing))
        print(rest, end="\n" if final else "", flush=True)
        self._growing = "" if final else text


def _render(text: str, entities: list[Json], start: int) -> str:
    """Style the text from UTF-16 offset `start` on. The entities are in order, and disjoint."""
    encoded = text.encode("utf-16-le")

    def between(first: int, last: int) -> str:
        return _CONTROL.sub("", encoded[2 * max(first, start) : 2 * last].decode("utf-16-le"))

    rendered = ""
    for entity in entities:
        first, last = entity["offset"], entity["offset"] + entity["length"]
        if (code := _ANSI_STYLES.get(entity["type"])) and last > start:
            rendered += f"{between(start, first)}\x1b[{code}m{between(first, last)}\x1b[0m"
            start = last
    return rendered + between(start, units(text))


def buttons(message: Json) -> list[Json]:
    rows = (message["reply_markup"] or {}).get("inline_keyboard", [])
    return [button for row in rows for button in row]
