"""Ways in which one person might hold up another. Each starts its flood in a group with a story."""

import random

from tests.telegram_server.server import until


class Scene:
    """`abuser` and `other` are people, and `opening` is the first message of `group`'s story."""

    def __init__(self, telegram, number):
        self.telegram, self.group = telegram, -500_000 - number
        self.abuser, self.other = 500_000 + 2 * number, 500_001 + 2 * number

    async def begin(self):
        self.opening = await self.telegram.post(self.other, "/story The fox", self.group)
        return self

    def line(self):
        return self.telegram.reply(self.other, "It rained.", self.opening)

    async def upload(self, name, words):
        file = self.telegram.document(f"{name}.txt", "\n".join(words).encode())
        assert "Topic" in await self.telegram.ask(self.abuser, None, **file)


async def settings_button(scene):
    panel = await scene.telegram.post(scene.abuser, "/strength", scene.group)
    panel = dict(panel)  # as a client has it that shows no edit
    return lambda: [scene.telegram.tap(scene.abuser, panel, str(n % 9)) for n in range(24)]


async def replies_to_an_ended_story(scene):
    ended = scene.opening
    await scene.begin()
    return lambda: [scene.telegram.reply(scene.abuser, "Hello?", ended) for _ in range(25)]


async def long_listing(scene):
    await scene.upload("long", [f"{'q' * 55}{n}" for n in range(1000)])
    return lambda: [
        scene.telegram.command(scene.abuser, "/bag long", scene.group) for _ in range(2)
    ]


async def go_on(scene):
    return lambda: [scene.telegram.tap(scene.abuser, scene.opening, "Go on") for _ in range(25)]


async def many_lines(scene):
    return lambda: [scene.telegram.reply(scene.abuser, "Again.", scene.opening) for _ in range(25)]


async def private_texts_then_a_line(scene):
    def flood():
        for number in range(98):
            scene.telegram.send(scene.abuser, f"Text number {number} and")
        scene.telegram.reply(scene.abuser, "Then I came.", scene.opening)

    return flood


def heavy_words(seed):
    """400 words of 60 characters, most of which take three tokens each."""
    generator = random.Random(seed)
    signs = "☀☁☂☃★☆☎☕☘☠☢☮☯♠♣♥♦♪♫⚓⚔⚙"
    return ["a" + "".join(generator.choices(signs, k=59)) for _ in range(400)]


async def heavy_bags(scene):
    for number in range(4):
        await scene.upload(f"heavy{number}", heavy_words(number))
    await scene.telegram.ask(scene.abuser, "/topic -heavy0, -heavy1, -heavy2, -heavy3")
    return lambda: scene.telegram.send(scene.abuser, "The hen")


async def strangers(scene):
    """They are strangers only to a bot that is not open to everyone."""
    return lambda: [scene.telegram.send(600_000 + number, "/start") for number in range(1500)]


ABUSES = [settings_button, replies_to_an_ended_story, long_listing, go_on, many_lines]
ABUSES += [private_texts_then_a_line, heavy_bags, strangers]
ALLOWED = ",".join(str(number) for number in range(500_000, 500_000 + 2 * len(ABUSES)))


async def received(telegram):
    await until(lambda: not telegram.updates)
