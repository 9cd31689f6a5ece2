"""/start, which reaches a steered text in two taps, or a story in one."""

import secrets

from bot.delivery.buttons import NewStory, Start, in_rows, keyboard
from bot.delivery.rendering import describe
from bot.handlers import offers
from bot.handlers.context import Context
from bot.jobs.replies import WritePayload
from bot.locale.i18n import _, named
from bot.locale.languages import language_names
from bot.storage import preferences
from engine.api.catalog import MOODS
from engine.api.language import language

_TOPICS = ("space", "fantasy", "pirates", "cooking", "horror", "romance")


async def start(context: Context, heading: str = "") -> None:
    text = _(
        "I continue your text, on the topic and in the mood that you choose. I make things up, and "
        "I write in: {languages}.\n\nPick a topic to see, or just send me a few words. /help "
        "lists all I can do.",
        languages=language_names(context.model_languages),
    )
    topics = [(named(topic), Start(context.sender, topic)) for topic in _TOPICS]
    markup = keyboard(*in_rows(topics, 3), [(_("Start a story"), NewStory())])
    await offers.post(context, heading + text, markup, command="write", shared=True)


async def pressed(context: Context, button: Start) -> None:
    user = button.owner
    topic = button.topic
    await context.require_being(user)
    async with context.begin() as session:
        await preferences.change(session, user, "topic", topic)
    moods = [name for name in MOODS if name in context.services.engine.sentiments]
    if moods and not button.mood:
        choices = [(named(name), Start(user, topic, name)) for name in moods]
        return await offers.show(context, _("And in what mood?"), keyboard(choices), "sentiment")
    async with context.begin() as session:
        await preferences.change(session, user, "sentiment", button.mood or None)
    prompt = secrets.choice(language(context.usual_language).examples)
    steering = await context.steering_for(prompt, user)
    await context.submit(WritePayload(prompt=prompt, steering=steering), user_id=user)
    text = _(
        "Your steering: {steering}. Here is an example. Then try an opening of your own with "
        "/write, or start a /story. /settings changes the steering.",
        steering=describe(steering),
    )
    await offers.show(context, text, keyboard([(_("Start a story"), NewStory())]), "write")
