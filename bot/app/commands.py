"""Every command and button, declared once. /help and the menus read this too."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from telegram import BotCommandScopeAllGroupChats, BotCommandScopeAllPrivateChats
from telegram.ext import ExtBot

from bot.delivery import buttons
from bot.delivery.rendering import styled
from bot.handlers import (
    admission,
    archive,
    bags,
    bans,
    consent,
    guessing,
    insight,
    intro,
    language,
    lifecycle,
    lore,
    memory,
    offers,
    owner,
    play,
    preferences,
    privacy,
    repairs,
    roles,
    votes,
    writing,
)
from bot.handlers.context import Context, Handler
from bot.locale.i18n import N_, _, set_language
from engine.api.language import CODES, ENGLISH


@dataclass(frozen=True)
class Command:
    handler: Handler
    summary: str
    menus: tuple[str, ...] = ("private", "group")
    owner_only: bool = False


async def help_(context: Context, button: buttons.Help | None = None) -> None:
    """Show the first page of /help, or the section of commands that the button names."""
    is_owner = context.sender == context.services.access.owner and context.chat.private
    sections = [
        (_(title), commands)
        for title, commands in _SECTIONS.items()
        if is_owner or not any(each.owner_only for each in commands.values())
    ]
    shown = button.section if button and button.section <= len(sections) else 0
    title, commands = sections[shown - 1]
    if not shown:
        title = _("Five ways to begin")
        commands = {name: COMMANDS[name] for name in _FIRST}
    text = styled(title, "bold")
    text += "".join(f"\n/{name} — {_(each.summary)}" for name, each in commands.items())
    if not shown:
        text += "\n📎 " + _("send me a character card, a lorebook or a chapter, as a file")
    elif "add" in commands:
        text += "\n\n" + _(
            "In a story, reply to add a line, or in a private chat just send it. Type what you do, "
            "tell me what should happen, or ask about the story. A > at the start makes it an "
            "action, "
            "and // makes it table talk. In any other chat, type @{bot} and a few words.",
            bot=context.chat.bot.username,
        )
        text += " " + _("In a /story, send 🎲 with what you try, like this: 🎲 I pick the lock")
    titles = [_("‹ Back"), *(title for title, _commands in sections)]
    others = [(title, buttons.Help(at)) for at, title in enumerate(titles) if at != shown]
    await context.show(text, buttons.keyboard(*buttons.in_rows(others, 3)))


_FIRST = ("story", "guess", "write", "topic")
_GROUP = ("group",)
_PRIVATE = ("private",)
_SECTIONS = {
    N_("Games"): {
        "story": Command(lifecycle.begin, N_("start a story: /story The kitten")),
        "quick": Command(lifecycle.begin, N_("a story that ends after 8 turns")),
        "evening": Command(lifecycle.begin, N_("a story that ends after 20 turns")),
        "guess": Command(guessing.command, N_("guess the secret topic of what I write")),
        "topic": Command(preferences.choose, N_("any subject to write about: /topic volcanoes")),
        "ideas": Command(play.ideas, N_("three things that could happen next")),
    },
    N_("Playing"): {
        "add": Command(play.add, N_("add a line without replying: /add The door creaked")),
        "me": Command(roles.me, N_("name your character: /me Orla, a getaway driver")),
        "vote": Command(votes.vote, N_("vote on what comes next, or propose it: /vote It rains")),
        "recap": Command(play.recap, N_("catch up with the story")),
        "remember": Command(lore.remember, N_("pin a fact to the story")),
        "lore": Command(
            lore.add, N_("tell me about someone or something: /lore Otto: the ferryman")
        ),
        "note": Command(roles.note, N_("instruct the narrator: /note for a child of five")),
        "memory": Command(memory.show, N_("see and correct what the story remembers")),
        "turns": Command(play.keep_turns, N_("keep turns, and nudge whoever is next"), _GROUP),
        "skip": Command(play.skip, N_("pass your turn"), _GROUP),
        "fix": Command(play.fix, N_("use your steering for everyone in this story"), _GROUP),
        "unfix": Command(play.fix, N_("let everyone steer again"), _GROUP),
        "end": Command(lifecycle.end, N_("end the story, on your own line if you give one")),
    },
    N_("Repairs"): {
        "again": Command(repairs.again, N_("write the last passage afresh: /again Anna is alive")),
        "retry": Command(repairs.again, N_("the same"), ()),
        "edit": Command(repairs.edit, N_("put your own text in place of the last passage")),
        "replace": Command(repairs.replace, N_("change a name throughout: /replace Bob -> Robin")),
        "never": Command(bans.never, N_("keep phrases out of the story")),
        "undo": Command(repairs.undo, N_("take back the last turn or change")),
        "redo": Command(repairs.redo, N_("bring back what was undone")),
        "stop": Command(writing.stop, N_("end a reply early")),
    },
    N_("Your steering"): {
        "sentiment": Command(preferences.choose, N_("the mood: /sentiment positive")),
        "mood": Command(preferences.choose, N_("the same, and any mood by name: /mood funny")),
        "strength": Command(preferences.choose, N_("how hard to steer, from 0 to 10")),
        "length": Command(preferences.choose, N_("short, medium or long replies")),
        "mode": Command(preferences.choose, N_("write fiction, or carry on in any kind of text")),
        "bag": Command(bags.bag, N_("a topic of your own: /bag garden roses, shed")),
        "language": Command(language.choose, N_("choose your language")),
        "settings": Command(preferences.settings, N_("show and change your settings")),
        "reset": Command(preferences.reset, N_("go back to the default settings"), _PRIVATE),
    },
    N_("Your stories"): {
        "title": Command(archive.title, N_("name the story")),
        "export": Command(archive.export, N_("get the story as text and as a web page")),
        "stories": Command(archive.browse, N_("list and resume past stories")),
        "delete": Command(archive.delete, N_("delete a story that you started")),
    },
    N_("The rest"): {
        "write": Command(writing.write, N_("continue a text: /write The kitten")),
        "compare": Command(insight.compare, N_("plain beside steered: /compare The kitten")),
        "why": Command(insight.why, N_("a picture of what steering did to the last reply")),
        "forget": Command(privacy.forget, N_("delete what I have stored about you"), _PRIVATE),
        "help": Command(help_, N_("list the commands")),
        "start": Command(intro.start, N_("how to begin"), _PRIVATE),
    },
    N_("For the owner"): {
        "allow": Command(owner.grant, N_("let in a person or a group"), (), owner_only=True),
        "ban": Command(owner.grant, N_("shut out a person or a group"), (), owner_only=True),
        "revoke": Command(owner.grant, N_("take back an /allow or a /ban"), (), owner_only=True),
        "stats": Command(owner.stats, N_("the queue, speed and errors"), (), owner_only=True),
    },
}
COMMANDS = {name: each for section in _SECTIONS.values() for name, each in section.items()}

# Each handler takes the context, and the callback data as `button`.
BUTTONS: dict[type[buttons.CallbackData], Callable[..., Awaitable[None]]] = {
    buttons.Choose: offers.choose,
    buttons.Agree: consent.answer,
    buttons.Admit: admission.decide,
    buttons.Start: intro.pressed,
    buttons.Setting: preferences.pressed,
    buttons.Speak: language.pressed,
    buttons.StoryLanguage: language.change_story,
    buttons.More: writing.more,
    buttons.Stop: writing.stop,
    buttons.NewStory: lifecycle.begin,
    buttons.Resume: lifecycle.resume,
    buttons.Branch: lifecycle.branch,
    buttons.BranchAfter: lifecycle.branch_after,
    buttons.GoOn: play.go_on,
    buttons.Ideas: play.ideas,
    buttons.Skip: play.skip,
    buttons.Retry: repairs.again,
    buttons.ShowAttempt: repairs.show_attempt,
    buttons.ReadAs: repairs.read_as,
    buttons.Undo: repairs.undo,
    buttons.Redo: repairs.redo,
    buttons.Vote: votes.vote,
    buttons.Pick: votes.pick,
    buttons.CloseVote: votes.close_vote,
    buttons.Drop: memory.drop,
    buttons.Remembered: memory.show,
    buttons.Correct: lore.correct,
    buttons.TakeRole: roles.take,
    buttons.Length: lifecycle.set_length,
    buttons.NextRound: guessing.command,
    buttons.NextClue: guessing.next_clue,
    buttons.GiveUp: guessing.give_up,
    buttons.GiveSecret: guessing.invite,
    buttons.Help: help_,
    buttons.Bans: bans.browse,
    buttons.Unban: bans.drop,
    buttons.UnbanAll: bans.drop_all,
    buttons.Browse: archive.browse,
    buttons.Delete: archive.delete,
}


async def publish_menus(bot: ExtBot[Any]) -> None:
    scopes = {"private": BotCommandScopeAllPrivateChats(), "group": BotCommandScopeAllGroupChats()}
    for code in CODES:
        set_language(code)
        for menu, scope in scopes.items():
            entries = [
                (name, _(each.summary)) for name, each in COMMANDS.items() if menu in each.menus
            ]
            await bot.set_my_commands(entries, scope, None if code == ENGLISH else code)
    set_language(None)
