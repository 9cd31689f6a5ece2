"""Turns typed lines into the updates that Telegram would send."""

import os
import re
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from bot.cli.screen import BOT, FIRST_ID, Json, Screen, buttons, chat, thrown_die
from bot.stories.lines import DIE

HELP = (
    ":1, :2 … press a button of the latest message, and a label presses its button, as in :again\n"
    ":group moves to a group, where every line is a reply to the story, and :private moves back\n"
    ":as NAME speaks as someone else\n"
    ":file PATH | CAPTION sends a file, whose caption is optional\n"
    ":reply TEXT replies to the story, and :answer TEXT to my latest message\n"
    ":to WORDS | TEXT replies to my latest message that has those words. Ctrl-D leaves.\n"
)


class ReplyTargets(NamedTuple):
    """The ids of the story's newest message and of the bot's open question. 0 means none."""

    story: int
    question: int


class People:
    """Who is typing, and in which chat."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.name = "You"
        self.in_group = False

    @property
    def user(self) -> Json:
        number = FIRST_ID + 1 + zlib.crc32(self.name.casefold().encode())
        return {
            "id": number,
            "is_bot": False,
            "first_name": self.name,
            "language_code": os.environ.get("LANG", "en"),
        }

    @property
    def chat_id(self) -> int:
        return -FIRST_ID if self.in_group else int(self.user["id"])

    @property
    def newest(self) -> int:
        return self._showing("")

    def act(self, line: str, targets: ReplyTargets) -> Json | None:
        """Return the update that a typed line stands for, or None if there is nothing to send."""
        word, _, rest = line.partition(" ")
        words, _, text = rest.partition("|")
        match word.casefold():
            case ":as" if rest.strip():
                self.name = rest.strip()
            case ":group" | ":private":
                self.in_group = word.casefold() == ":group"
            case ":reply" if rest.strip():
                return self._reply(rest, targets.story)
            case ":answer" if rest.strip():
                return self._reply(rest, self.newest)
            case ":file" if words.strip():
                return self._file(Path(words.strip().strip("'\"")).expanduser(), text.strip())
            case ":to" if text.strip():
                return self._reply(text, self._showing(words.strip()))
            case _ if re.match(r":(?![DPp]$)[\w‹›✕✎🗑]", line):  # but not a smiley
                return self._press(line[1:].casefold())
            case _ if self.in_group and re.fullmatch(r"/\w+", word, re.ASCII):
                # Address the command to the bot, as Telegram's menu does in a group.
                return {"message": self._message(f"{word}@steerbot {rest}".strip())}
            case _ if self.in_group and not re.match(r"/[\w/]|@steerbot", line):
                return self._reply(line, targets.question or targets.story or self.newest)
            case _:
                return {"message": self._message(line)}
        return None

    def _here(self) -> list[Json]:
        """The bot's messages in this chat, the latest change first."""
        messages = reversed(self._screen.messages.values())
        return [message for message in messages if message["chat"]["id"] == self.chat_id]

    def _showing(self, words: str) -> int:
        """Return the id of the bot's newest message that contains these words, or 0."""
        found = (m for m in self._here() if words.casefold() in m["text"].casefold())
        return max((message["message_id"] for message in found), default=0)

    def _message(self, text: str) -> Json:
        message = {"message_id": next(self._screen.ids), "date": int(time.time()), "text": text}
        if text == DIE:  # Telegram rolls a die emoji that is sent alone
            del message["text"]
            message |= thrown_die()
        message |= {"chat": chat(self.chat_id), "from": self.user}
        if command := re.match(r"/\w+(@\w+)?", text, re.ASCII):
            message["entities"] = [{"type": "bot_command", "offset": 0, "length": command.end()}]
        return message

    def _file(self, path: Path, caption: str) -> Json | None:
        """Build a document update. Its caption mentions the bot, unless it is a command."""
        if not path.is_file():
            print(f"There is no file at {path}.\n", flush=True)
            return None
        message = self._message(caption if caption.startswith("/") else f"@steerbot {caption}")
        message["caption"] = message.pop("text")
        message["caption_entities"] = message.pop("entities", [])
        ids = dict.fromkeys(("file_id", "file_unique_id"), str(path.resolve()))
        message["document"] = ids | {"file_name": path.name, "file_size": path.stat().st_size}
        return {"message": message}

    def _reply(self, text: str, message_id: int) -> Json | None:
        if not message_id:
            print("There is no such message to reply to. /story starts a story.\n", flush=True)
            return None
        earlier = {"message_id": message_id, "date": 1, "chat": chat(self.chat_id), "from": BOT}
        return {"message": self._message(text.strip()) | {"reply_to_message": earlier}}

    def _press(self, typed: str) -> Json | None:
        """Press a button: by number in the latest message with buttons, or by label in any."""
        keyboards = [message for message in self._here() if buttons(message)]
        for message in keyboards[:1] if typed.isdecimal() else keyboards:
            for number, button in enumerate(buttons(message), 1):
                label = button["text"].casefold().removeprefix("✓ ")
                if typed == str(number) if typed.isdecimal() else _matches_label(typed, label):
                    query = {"id": "0", "from": self.user, "chat_instance": "0", "message": message}
                    return {"callback_query": query | {"data": button["callback_data"]}}
        print(f"There is no such button.\n{HELP}", flush=True)
        return None


def _matches_label(typed: str, label: str) -> bool:
    """Whether `typed` is the label, or a run of whole words in it."""
    return bool(re.search(rf"(?<!\w){re.escape(typed)}(?!\w)", label))
