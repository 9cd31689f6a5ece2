"""/start, which reaches a steered text in two taps, and the greeting in a new group."""

import secrets

from bot.call import Call
from bot.delivery.rendering import describe, in_rows, keyboard
from bot.i18n import _, named
from bot.languages import language_names
from bot.storage import preferences
from bot.topics import read_topic
from engine.catalog import MOODS
from engine.language import language
from engine.topics import spell

_TOPICS = ("space", "fantasy", "pirates", "cooking", "horror", "romance")


async def start(call: Call, heading: str = "") -> None:
    text = _(
        "I continue your text, on the topic and in the mood that you choose. I make things up, and "
        "I write in: {languages}.\n\nPick a topic to see, or just send me a few words. /help "
        "lists all I can do.",
        languages=language_names(call.services.settings.languages),
    )
    topics = [(named(topic), f"start:{call.sender}:{topic}") for topic in _TOPICS]
    await call.place.say(heading + text, keyboard(*in_rows(topics, 3)))


async def pressed(call: Call) -> None:
    """Data: whose it is, the topic, and after the second tap the mood."""
    owner, topic, *mood = call.text.split(":")
    await call.require_being(user := int(owner))
    moods = [name for name in MOODS if name in call.services.engine.sentiments]
    if moods and not mood:
        buttons = [(named(name), f"start:{call.text}:{name}") for name in moods]
        return await call.show(_("And in what mood?"), keyboard(buttons))
    written = call.services.settings.languages
    async with call.services.database.begin() as session:
        await preferences.change(session, user, "topic", spell(read_topic(topic, (), written)))
        await preferences.change(session, user, "sentiment", mood[0] if mood else None)
        steering = await preferences.steering(session, user)
    prompt = secrets.choice(language(written[0]).examples)
    await call.submit("write", {"prompt": prompt, "steering": steering}, user_id=user)
    await call.show(
        _(
            "Your steering: {steering}. Here is an example. Then try an opening of your own "
            "with /write, "
            "or start a /story. /settings changes the steering.",
            steering=describe(steering),
        )
    )


async def joined(call: Call) -> None:
    await call.place.say(
        _(
            "Hello! Let's write a story together. Start one like this:\n\n/story@{bot} The "
            "kitten opened one eye\n\n"
            "Then reply to it to add lines. I go on after each line with its author's /topic "
            "and /sentiment.",
            bot=call.place.bot.username,
        )
    )
