"""Stands in for the engine process where the text does not matter. It speaks the real messages.

It notes each request in `requests.jsonl`, in the folder that is its first argument. While that has
a file called `loading`, it does not get ready. While it has one called `hold`, each text stops
after its first sentence, and with `mute` before it.
With `headless`, it knows no sentiment. With `slow-summary`, no summary
is finished. A subject or mood with no vowel is one that it does not know.

It reads a message by `READINGS`, or with `base` not at all. Those requests, and those for a story's
goal or cast alone, are noted in `readings.jsonl`.
"""

import os
import random
import re
import signal
import sys
import threading
import time
from pathlib import Path
from queue import SimpleQueue

from engine.api import guessing
from engine.api import messages as m
from engine.api.catalog import MOODS
from engine.api.intents import Intent
from engine.api.language import language
from engine.api.topics import new_subjects
from engine.serving.process import die_with_parent

SCRIPTED_ENGINE = [sys.executable, "-P", __file__]
WORDS = "ant bell cloud door elm fig gate hill inn jar kite lamp mill nest oar pond".split()  # noqa: SIM905
UNFIT = "Something vile."  # the one sentence that its guard leaves out

READINGS = {
    Intent.TALK: "lol|😂+|No",
    Intent.RECAP: "so far\\?|what did i miss",
    Intent.QUESTION: "who .*",
    Intent.ACTION: "i .*",
    Intent.STORY: "a story .*",
    Intent.POEM: "a poem .*",
    Intent.DIRECTION: "skip .*",
    Intent.MOOD: "make it .*",
    Intent.SHORTER: "shorter",
    Intent.CONTINUE: "continue.*",
    Intent.ENDING: "wrap it up",
    Intent.PROSE: ".*",
}


def reading(request):
    """A text that fits none of the kinds that it may be gets the first intent of the first."""
    text, allowed = request.prompt.text, [each for each in READINGS if each.kind in request.kinds]
    fitting = (each for each in allowed if re.fullmatch(READINGS[each], text, re.DOTALL))
    intent = next(fitting, allowed[-1] if request.kinds == ["question"] else allowed[0])
    if intent.is_line:
        who = "You" if request.is_alone else request.speaker
        told = f"{who} did {text.removeprefix('i ').rstrip('.')}."
        return m.Reading(request.id, intent, told, for_child="bedtime" in text)
    return m.Reading(request.id, intent, text.split()[-1] * (intent == Intent.MOOD))


def closeness(request, guess):
    if guessing.spells(request.prompt.text, guess, language()):
        return "right"
    return "warm" if guess in request.words else "cold"


def sentences(params):
    generator = random.Random(params.seed)
    for _ in range(max(2, params.max_tokens // 10)):
        yield f" {' '.join(generator.sample(WORDS, 6)).capitalize()}."


def is_aside(request):
    return isinstance(request, m.Read) or "summary" not in getattr(request, "parts", ["summary"])


def events(request, folder):
    """None stands for a step with nothing to show."""
    params = request.params
    subjects = new_subjects(params.topic_parts, params.bags or ())
    bags = {name: [name, *WORDS] if re.search("[aeiou]", name) else [] for name in subjects}
    if not re.search("[aeiou]", params.sentiment or "a"):
        yield m.Failed(request.id, "There is no such sentiment.", unknown_sentiment=True)
    elif isinstance(request, m.Define):
        yield m.Definition(request.id, bags)
    elif isinstance(request, m.Read):
        yield m.Reading(request.id, None) if (folder / "base").exists() else reading(request)
    elif is_aside(request):
        notes = {"goal": "To get home.", "cast": "1. **Rex**: a <b>kitten</b>."}
        yield m.Summary(request.id, **{part: notes[part] for part in request.parts})
    elif isinstance(request, m.Match):
        yield m.Matches(request.id, [closeness(request, guess) for guess in request.guesses])
    elif isinstance(request, m.Vet):
        fit = request.prompt.text.replace(UNFIT, "")
        yield m.Done(
            request.id, fit, 0, 0, notice=m.NOTICES["left out"] * (UNFIT in request.prompt.text)
        )
    elif isinstance(request, m.Summarize):
        while (folder / "slow-summary").exists():
            yield None
        yield m.Summary(
            request.id, f"Up to {request.prompt.turns[-1][:20]}", "Rex: a <b>kitten</b>."
        )
    elif not all(bags.values()):
        yield m.Failed(request.id, "There is no such topic.")
    elif params.sentiment and (folder / "headless").exists():
        yield m.Failed(request.id, "There is no such sentiment.", unknown_sentiment=True)
    elif isinstance(request, m.Explain):
        pieces = re.findall(r"\s*\S+", request.text)
        yield m.Explanation(request.id, pieces, [3.0] * len(pieces), {"a": [0.5] * len(pieces)})
    else:
        text = ""
        while (folder / "mute").exists():
            yield None
        for sentence in sentences(params):
            yield m.Chunk(request.id, len(text), sentence)
            text += sentence
            while (folder / "hold").exists():
                yield None
        yield m.Done(request.id, text, len(text.split()), 0.1)


def main(folder):
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end in silence if the bot is killed
    die_with_parent()
    inbox, running = SimpleQueue(), {}

    def listen():
        for line in sys.stdin.buffer:
            inbox.put(line)
        os._exit(0)

    def send(message):
        sys.stdout.buffer.write(m.encode(message))
        sys.stdout.flush()

    threading.Thread(target=listen, daemon=True).start()
    while (folder / "loading").exists():
        time.sleep(0.01)
    languages = [a.partition("=")[2] for a in sys.argv if a.startswith("--language=")] or ["en"]
    send(m.Ready("scripted", "0" * 16, "fast", "cpu", list(MOODS), 16, languages))
    while True:
        while not running or not inbox.empty():
            message = m.decode(line := inbox.get())
            running.pop(message.id, None)
            if not isinstance(message, m.Abort):
                running[message.id] = events(message, folder)
                name = "readings" if is_aside(message) else "requests"
                with (folder / f"{name}.jsonl").open("ab") as log:
                    log.write(line)
        for key, steps in list(running.items()):
            if event := next(steps):
                send(event)
            if isinstance(event, m.Result):
                del running[key]
        send(m.Heartbeat())
        time.sleep(0.02 if any((folder / each).exists() for each in ("hold", "mute")) else 0.002)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
