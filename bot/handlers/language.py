"""/language sets a person's interface language, which is also the default for ambiguous texts."""

from bot.delivery.buttons import Speak, StoryLanguage, in_rows, keyboard, ticked
from bot.delivery.rendering import literal, whose
from bot.handlers import offers, stories
from bot.handlers.context import Context
from bot.locale.i18n import _, language, set_language
from bot.locale.languages import language_names, own_name, read_language
from bot.stories import lines, rights
from engine.api.language import CODES


async def choose(context: Context) -> None:
    if typed := context.text.lstrip(":= "):
        is_automatic = lines.means_off(typed) or typed.lower().startswith("auto")
        code = None if is_automatic else read_language(typed)
        return await _change(context, context.sender, code)
    chosen = context.services.languages.chosen_by(context.sender)
    choices = [(ticked(own_name(c), c == chosen), Speak(context.sender, c)) for c in CODES]
    automatic = (ticked(_("As in Telegram"), not chosen), Speak(context.sender))
    text = whose(context.name_in_group) + literal(_explained(context))
    await offers.show(context, text, keyboard(*in_rows(choices, 3), [automatic]), "language")


async def pressed(context: Context, button: Speak) -> None:
    await context.require_being(button.owner)
    await _change(context, button.owner, button.code or None)


async def _change(context: Context, user: int, code: str | None) -> None:
    await context.services.languages.choose(user, code)
    presser = context.update.effective_user
    set_language(code or (presser.language_code if presser else None))
    story = await stories.running_story(context)
    wanted = context.usual_language
    row = []
    if story and (story.language or context.model_languages[0]) != wanted:
        label = _("Write the story in: {name}", name=own_name(wanted))
        row.append((label, StoryLanguage(story.id, wanted)))
    text = whose(context.name_in_group) + literal(_explained(context))
    await offers.show(context, text, keyboard(row), None)


def _explained(context: Context) -> str:
    return _(
        "Language: {name}\nI continue each text in its own language, and a story keeps the one "
        "that it began in. I write in: {languages}.",
        name=own_name(language.get()), languages=language_names(context.model_languages),
    )  # fmt: skip


async def change_story(context: Context, button: StoryLanguage) -> None:
    story = await stories.current_story(context, button.story)
    rights.require_manager(await stories.manages(context, story))
    await stories.change(context, story, language=button.code)
    text = _("From now on the story is written in: {name}", name=own_name(button.code))
    await stories.announce(context, story, literal(text))
