"""Every command, button and kind of job, declared once. /help and the menus read this too."""

from dataclasses import dataclass
from typing import Any

from telegram import BotCommandScopeAllGroupChats, BotCommandScopeAllPrivateChats
from telegram.ext import ExtBot

from bot.call import Call, Handler
from bot.handlers import bags, insight, intro, owner, preferences, privacy, shelf, stories, writing
from bot.i18n import LANGUAGES, N_, _, speak
from bot.jobs.insight import Comparing, Explaining
from bot.jobs.replies import Continuing, Inline
from bot.jobs.stories import Undoing, Writing
from bot.jobs.subjects import Defining
from bot.jobs.votes import Voting
from bot.jobs.work import Work


@dataclass(frozen=True)
class Command:
    handler: Handler
    summary: str
    menus: tuple[str, ...] = ("private", "group")
    owner_only: bool = False


async def help_(call: Call) -> None:
    is_owner = call.sender == call.services.access.owner and call.place.private
    lines = [
        f"/{name} — {_(each.summary)}"
        for name, each in COMMANDS.items()
        if is_owner or not each.owner_only
    ]
    lead = _(
        "In a private chat, send any text and I continue it. In a story, reply to add a line. "
        "In any other chat, type @{bot} and a few words.",
        bot=call.place.bot.username,
    )
    await call.place.say("\n".join([lead, "", *lines]))


COMMANDS = {
    "write": Command(writing.write, N_("continue a text: /write The kitten")),
    "topic": Command(preferences.choose, N_("any subject to write about: /topic volcanoes")),
    "sentiment": Command(preferences.choose, N_("the mood: /sentiment positive")),
    "strength": Command(preferences.choose, N_("how hard to steer, from 0 to 10")),
    "length": Command(preferences.choose, N_("short, medium or long replies")),
    "settings": Command(preferences.settings, N_("show and change your settings")),
    "bag": Command(bags.bag, N_("a topic of your own: /bag garden roses, shed")),
    "stop": Command(writing.stop, N_("end a reply early")),
    "compare": Command(insight.compare, N_("plain beside steered: /compare The kitten")),
    "why": Command(insight.why, N_("a picture of what steering did to the last reply")),
    "story": Command(stories.begin, N_("start a story: /story The kitten")),
    "undo": Command(stories.undo, N_("take back the story's last turn")),
    "vote": Command(stories.vote, N_("pick one of three continuations")),
    "fix": Command(stories.fix, N_("use your steering for everyone in this story"), ("group",)),
    "unfix": Command(stories.fix, N_("let everyone steer again"), ("group",)),
    "end": Command(stories.end, N_("write the story's last passage")),
    "export": Command(shelf.export, N_("get the story as text and as a web page")),
    "stories": Command(shelf.browse, N_("list and resume past stories")),
    "reset": Command(preferences.reset, N_("go back to the default settings"), ("private",)),
    "forget": Command(privacy.forget, N_("delete what I have stored about you"), ("private",)),
    "help": Command(help_, N_("list the commands")),
    "start": Command(intro.start, N_("how to begin"), ("private",)),
    "allow": Command(owner.grant, N_("let in a person or a group"), (), owner_only=True),
    "ban": Command(owner.grant, N_("shut out a person or a group"), (), owner_only=True),
    "revoke": Command(owner.grant, N_("take back an /allow or a /ban"), (), owner_only=True),
    "stats": Command(owner.stats, N_("the queue, speed and errors"), (), owner_only=True),
}

BUTTONS: dict[str, Handler] = {
    "start": intro.pressed,
    "set": preferences.pressed,
    "more": writing.more,
    "again": writing.again,
    "page": writing.turn_page,
    "stop": writing.stop,
    "on": stories.go_on,
    "undo": stories.undo,
    "vote": stories.vote,
    "pick": stories.pick,
    "close": stories.close_vote,
    "shelf": shelf.browse,
    "resume": shelf.resume,
    "forget": privacy.pressed,
}

JOBS: dict[str, type[Work]] = {
    "write": Continuing,
    "inline": Inline,
    "compare": Comparing,
    "why": Explaining,
    "subject": Defining,
    "turn": Writing,
    "undo": Undoing,
    "vote": Voting,
}


async def publish_menus(bot: ExtBot[Any]) -> None:
    scopes = {"private": BotCommandScopeAllPrivateChats(), "group": BotCommandScopeAllGroupChats()}
    for code in LANGUAGES:
        speak(code)
        for menu, scope in scopes.items():
            entries = [
                (name, _(each.summary)) for name, each in COMMANDS.items() if menu in each.menus
            ]
            await bot.set_my_commands(entries, scope, None if code == LANGUAGES[0] else code)
    speak(None)
