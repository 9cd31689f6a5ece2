"""The server's other side, where tests act as people. Groups are in privacy mode."""

import re
import time
from itertools import count

from tests.telegram_server.rules import buttons
from tests.telegram_server.server import BOT, Server, chat, until, user


def is_final(message):
    return not message["text"].endswith(" …")


class Telegram(Server):
    def __init__(self, clock, specification=None):
        super().__init__(clock, specification)
        self._update_ids = count(1000)
        self.languages = {}

    def deliver(self, kind, content):
        self.updates.append({"update_id": next(self._update_ids), kind: content})

    def person(self, sender):
        return user(sender, self.languages.get(sender, "en"))

    def send(self, sender, text=None, to=None, kind="message", **fields):
        message = {
            "message_id": next(self.ids),
            "date": int(time.time()),
            "chat": chat(to or sender),
        }
        message |= {"from": self.person(sender), **fields}
        if text is not None:
            message["text"] = text
            if command := re.match(r"/\w+(@\w+)?", text, re.ASCII):
                message["entities"] = [
                    {"type": "bot_command", "offset": 0, "length": command.end()}
                ]
        if "message_thread_id" in fields and "is_topic_message" not in fields:
            self.threads[message["message_id"]] = fields["message_thread_id"]
        self.received[message["message_id"]] = message
        self.deliver(kind, message)
        return message["message_id"]

    def document(self, name, content):
        """The fields of a message that carries this file."""
        key = f"file{next(self.ids)}"
        self.files[key] = content
        fields = {"file_id": key, "file_unique_id": key, "file_name": name}
        return {"document": fields | {"file_size": len(content)}}

    def command(self, sender, text, to, **fields):
        """As a client sends it in a group: with the bot's name."""
        return self.send(sender, re.sub(r"^/\w+", rf"\g<0>@{BOT['username']}", text), to, **fields)

    def reply(self, sender, text, message):
        earlier = self.as_message(message["chat_id"], message["message_id"])
        topic = {
            name: earlier[name]
            for name in ("message_thread_id", "is_topic_message")
            if name in earlier
        }
        return self.send(sender, text, message["chat_id"], reply_to_message=earlier, **topic)

    def answers(self, to, message_id):
        sent = self.messages[to].values()
        return [m for m in sent if m.get("reply_parameters", {}).get("message_id") == message_id]

    async def answer(self, to, message_id):
        """The bot's finished answer to a message."""
        return (await until(lambda: list(filter(is_final, self.answers(to, message_id)))))[0]

    async def post(self, sender, text, to=None, **fields):
        send = self.command if to and text and "@" not in text else self.send
        return await self.answer(to or sender, send(sender, text, to, **fields))

    async def ask(self, sender, text, to=None, **fields):
        return (await self.post(sender, text, to, **fields))["text"]

    def tap(self, sender, message, label=None, data=None):
        """Press the button with this label, or send forged data. Returns the query's id."""
        data = data or next(b["callback_data"] for b in buttons(message) if label in b["text"])
        shown = self.as_message(message["chat_id"], message["message_id"])
        query = {"id": str(next(self.ids)), "from": self.person(sender), "chat_instance": "1"}
        self.deliver("callback_query", query | {"data": data, "message": shown})
        return query["id"]

    async def press(self, *arguments, **options):
        """The same, and returns the toast."""
        pressed = self.tap(*arguments, **options)

        def answers():
            return [
                a for a in self.called("answerCallbackQuery") if a["callback_query_id"] == pressed
            ]

        return (await until(answers))[0].get("text", "")

    async def newest(self, to, after):
        """The bot's next finished message after this one."""
        later = await until(
            lambda: [
                m
                for m in self.messages[to].values()
                if m["message_id"] > after["message_id"] and is_final(m)
            ]
        )
        return later[0]
