"""Every command, button and kind of job, declared once. /help and the menus read this too."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from telegram import BotCommandScopeAllGroupChats, BotCommandScopeAllPrivateChats
from telegram.ext import ExtBot

from bot.delivery import buttons
from bot.handlers import archive as archive
from bot.handlers import bags, insight, intro, memory, owner, preferences, privacy, stories, writing
from bot.handlers.context import Context, Handler
from bot.jobs.insight import CompareRunner, WhyRunner
from bot.jobs.memory import MemoryRunner
from bot.jobs.moods import MoodRunner
from bot.jobs.replies import InlineRunner, WriteRunner
from bot.jobs.runner import AnyRunner
from bot.jobs.stories import TurnRunner, UndoRunner
from bot.jobs.subjects import SubjectRunner
from bot.jobs.votes import PollRunner, VoteRunner
from bot.locale.i18n import LANGUAGES, N_, _, set_language


@dataclass(frozen=True)
class Command:
    handler: Handler
    summary: str
    menus: tuple[str, ...] = ("private", "group")
    owner_only: bool = False


async def help_(context: Context) -> None:
    is_owner = context.sender == context.services.access.owner and context.chat.private
    lines = [
        f"/{name} — {_(each.summary)}"
        for name, each in COMMANDS.items()
        if is_owner or not each.owner_only
    ]
    lead = _(
        "In a private chat, send any text and I continue it. In a story, reply to add a line. "
        "In any other chat, type @{bot} and a few words.",
        bot=context.chat.bot.username,
    )
    await context.chat.say("\n".join([lead, "", *lines]))


COMMANDS = {
    "write": Command(writing.write, N_("continue a text: /write The kitten")),
    "topic": Command(preferences.choose, N_("any subject to write about: /topic volcanoes")),
    "sentiment": Command(preferences.choose, N_("the mood: /sentiment positive")),
    "mood": Command(preferences.choose, N_("the same, and any mood by name: /mood funny")),
    "strength": Command(preferences.choose, N_("how hard to steer, from 0 to 10")),
    "length": Command(preferences.choose, N_("short, medium or long replies")),
    "mode": Command(preferences.choose, N_("write fiction, or carry on in any kind of text")),
    "settings": Command(preferences.settings, N_("show and change your settings")),
    "bag": Command(bags.bag, N_("a topic of your own: /bag garden roses, shed")),
    "stop": Command(writing.stop, N_("end a reply early")),
    "compare": Command(insight.compare, N_("plain beside steered: /compare The kitten")),
    "why": Command(insight.why, N_("a picture of what steering did to the last reply")),
    "story": Command(stories.begin, N_("start a story: /story The kitten")),
    "undo": Command(stories.undo, N_("take back the story's last turn")),
    "vote": Command(stories.vote, N_("pick one of three continuations")),
    "remember": Command(memory.remember, N_("pin a fact to the story")),
    "memory": Command(memory.show, N_("see and drop what the story remembers")),
    "fix": Command(stories.fix, N_("use your steering for everyone in this story"), ("group",)),
    "unfix": Command(stories.fix, N_("let everyone steer again"), ("group",)),
    "end": Command(stories.end, N_("write the story's last passage")),
    "export": Command(archive.export, N_("get the story as text and as a web page")),
    "stories": Command(archive.browse, N_("list and resume past stories")),
    "reset": Command(preferences.reset, N_("go back to the default settings"), ("private",)),
    "forget": Command(privacy.forget, N_("delete what I have stored about you"), ("private",)),
    "help": Command(help_, N_("list the commands")),
    "start": Command(intro.start, N_("how to begin"), ("private",)),
    "allow": Command(owner.grant, N_("let in a person or a group"), (), owner_only=True),
    "ban": Command(owner.grant, N_("shut out a person or a group"), (), owner_only=True),
    "revoke": Command(owner.grant, N_("take back an /allow or a /ban"), (), owner_only=True),
    "stats": Command(owner.stats, N_("the queue, speed and errors"), (), owner_only=True),
}

# Each handler takes the context, and the callback data as `button`.
BUTTONS: dict[type[buttons.CallbackData], Callable[..., Awaitable[None]]] = {
    buttons.Start: intro.pressed,
    buttons.Setting: preferences.pressed,
    buttons.More: writing.more,
    buttons.Again: writing.again,
    buttons.Page: writing.turn_page,
    buttons.Stop: writing.stop,
    buttons.GoOn: stories.go_on,
    buttons.Undo: stories.undo,
    buttons.Vote: stories.vote,
    buttons.Pick: stories.pick,
    buttons.CloseVote: stories.close_vote,
    buttons.Drop: memory.drop,
    buttons.Browse: archive.browse,
    buttons.Resume: archive.resume,
    buttons.Forget: privacy.pressed,
}

RUNNERS: list[type[AnyRunner]] = [WriteRunner, InlineRunner, CompareRunner, WhyRunner, MoodRunner]
RUNNERS += [SubjectRunner, TurnRunner, UndoRunner, VoteRunner, PollRunner, MemoryRunner]


async def publish_menus(bot: ExtBot[Any]) -> None:
    scopes = {"private": BotCommandScopeAllPrivateChats(), "group": BotCommandScopeAllGroupChats()}
    for code in LANGUAGES:
        set_language(code)
        for menu, scope in scopes.items():
            entries = [
                (name, _(each.summary)) for name, each in COMMANDS.items() if menu in each.menus
            ]
            await bot.set_my_commands(entries, scope, None if code == LANGUAGES[0] else code)
    set_language(None)
