"""Measures how well the bot understands messages as people type them.

    python -m engine.evaluation.games kinds MODEL FILE      how many kinds the reader gets right
    python -m engine.evaluation.games sheet FOLDER FILE…    a blind reading of games' answers

`python -m tests.play` plays the games and writes those files. `steerbot eval --grades` scores them.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from engine.api.intents import OPENING_KINDS, Intent, Kind
from engine.evaluation import reading
from engine.evaluation.report import markdown_table
from engine.generation.reader import Reader
from engine.model.model import Model
from engine.training.reader import load_or_fit_reader

RUBRIC = """
Where a text has PLAYERS, it is a game. Each LINE is a chat message as that player typed it, and the
PASSAGE is the bot's whole answer. The answer may retell the message, or repeat it as typed. Add
"understood": true or false to each of its grades: whether the answer did what the message wanted.
That is: a premise begins a story that keeps what was asked for; careful prose is kept and carried
on; an action or a speech is told as that player's character's, and has its result; a direction is
obeyed, and its words are left out of the story; a question is answered from the story, or the
answer says that the story does not tell; chat among players is kept out of the story. An answer
to a question or to chat is good if it is right and short, though it is no piece of story. A topic
that a player set once at the start need not come up in each of their turns.
"""


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def read_as(reader: Reader, row: dict[str, Any]) -> Intent:
    """Classify a message as the bot would: within its story, or as a first message."""
    story = row["story"]
    kinds = list(Kind) if story else [*OPENING_KINDS, Kind.TALK]
    is_first_person = not story or (not row["player"] and reader.voice(story).person == "first")
    return reader.intent(row["text"], kinds, is_first_person=is_first_person, in_story=bool(story))


def score_kinds(reader: Reader, rows: list[dict[str, Any]]) -> str:
    right = defaultdict(list)
    missed = []
    for row in rows:
        found = read_as(reader, row)
        right[row["language"]].append(found.kind == row["kind"])
        if found.kind != row["kind"]:
            missed.append(f"{row['kind']} as {found}: {row['text']}")
    counts = [(code, f"{sum(flags)} of {len(flags)}") for code, flags in right.items()]
    return "\n".join([*missed, "", markdown_table(["language", "read rightly"], counts)])


def text_of(game: dict[str, Any]) -> reading.Text:
    """A game as a text for a sheet, without the credits and hints that would reveal a system."""
    players = game["players"]
    cast = "; ".join(f"{n} (plays {p['me']})" if p["me"] else n for n, p in players.items())
    return [
        {
            "line": f"{message['player']}: {message['text']}",
            "passage": message["answer"].partition("\n\n— ")[0],
            "topic": players[message["player"]]["topic"],
            "mood": players[message["player"]]["mood"],
            "players": cast,
        }
        for message in game["messages"]
    ]


if __name__ == "__main__":
    command, first, *files = sys.argv[1:]
    if command == "sheet":
        systems = {Path(file).stem: list(map(text_of, read_rows(Path(file)))) for file in files}
        print(reading.write_sheet(systems, Path(first), RUBRIC))
    elif loaded := load_or_fit_reader(Model.load(first)):
        print(score_kinds(loaded, read_rows(Path(files[0]))))
    else:
        sys.exit(f"{first} is a base model, which reads no messages.")
