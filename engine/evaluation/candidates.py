"""Writes several candidates for each sentence of some stories, for readers to mark.

`python -m engine.evaluation.candidates MODEL SCRIPTS OUT` adds a line to OUT for each turn, and
goes on where an earlier run stopped. docs/evaluation.md has both formats.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from engine.api.brief import Brief, Task
from engine.api.language import language
from engine.api.memory import Memory
from engine.api.messages import Chunk, Prompt, Write
from engine.api.params import SamplingParams
from engine.decoding.fast import FastDecoder
from engine.generation.passage import Passage
from engine.model.model import Model
from engine.serving.engine import Engine
from engine.steering.heads import find_heads
from engine.steering.steering import Steering
from engine.steering.tuning import Tuning

Record = dict[str, Any]

CANDIDATES, STORIES_AT_ONCE = 4, 6
_TURN_TOKENS = 72  # as a chat's turn of medium length has


@dataclass
class Place:
    """Where a sentence starts. Its first candidate is the one that the story goes on from."""

    start: int  # tokens of the passage before it
    before: str
    writers: dict[Passage, str | None]  # each one's sentence, once that is final


@dataclass
class _Turn:
    script: Record
    number: int
    places: list[Place] = field(default_factory=list)
    passage: Passage | None = None

    @property
    def is_written(self) -> bool:
        sentences = (each for place in self.places for each in place.writers.values())
        return bool(self.passage and self.passage.finished) and None not in sentences


class Collector:
    """The stories go on as the bot would write them. The other candidates are forks."""

    def __init__(self, engine: Engine, scripts: list[Record], done: list[Record]) -> None:
        assert isinstance(engine.decoder, FastDecoder)
        self._engine, self._decoder, self._seeds = engine, engine.decoder, Random(len(done))
        self._told = defaultdict[str, list[str]](list)
        for record in done:
            self._told[record["story"]].append(_text_of(record))
        self._waiting = [
            each for each in scripts if len(self._told[each["id"]]) < len(each["lines"])
        ]
        self.turns: dict[str, _Turn] = {}

    def __iter__(self) -> Iterator[Record]:
        while self._waiting or self.turns:
            while self._waiting and len(self.turns) < STORIES_AT_ONCE:
                self._begin(self._waiting.pop(0))
            for event in self._engine.step():
                if not isinstance(event, Chunk) and not self.turns[event.id].passage:
                    del self.turns[event.id]  # it was refused, and so its story ends here
            for passage in self._engine.sequences():
                assert isinstance(passage, Passage) and passage.prompt.story
                self.turns[passage.prompt.story.rpartition(":")[0]].passage = passage
            for name, turn in list(self.turns.items()):
                self._follow(turn)
                if turn.is_written:
                    yield self._end(name)

    def _begin(self, script: Record) -> None:
        told = self._told[script["id"]]
        task = Task.CONTINUE if told else Task(script["task"])
        brief, line = Brief(task, keeps_topic=bool(told)), script["lines"][len(told)]
        params = SamplingParams(
            script["topic"], script["mood"], seed=self._seeds.getrandbits(32),
            max_tokens=language(code := script["language"]).tokens(_TURN_TOKENS), language=code,
        )  # fmt: skip
        prompt = Prompt.of_story(script["id"], told, 1, Memory(), line, brief)
        self._engine.add_request(Write(script["id"], prompt, params))
        self.turns[script["id"]] = _Turn(script, len(told))

    def _follow(self, turn: _Turn) -> None:
        """Note the sentences that have become final, and fork where the passage starts another."""
        passage = turn.passage
        for place in turn.places:
            for writer in [each for each, text in place.writers.items() if text is None]:
                if writer.finished or writer.num_final > place.start:
                    place.writers[writer] = writer.text[len(place.before) :]
                    if writer is not passage:
                        self._decoder.release(writer)
        is_open = passage and passage.output and not passage.finished
        if passage and is_open and passage.num_final not in (each.start for each in turn.places):
            passage.rewind(passage.num_final)
            forks = (
                self._decoder.fork(passage, self._seeds.random()) for _ in range(CANDIDATES - 1)
            )
            writers = [each for each in (passage, *forks) if isinstance(each, Passage)]
            turn.places.append(Place(passage.num_final, passage.text, dict.fromkeys(writers)))

    def _end(self, name: str) -> Record:
        turn = self.turns.pop(name)
        assert turn.passage is not None
        record = {
            "story": name,
            "line": turn.script["lines"][turn.number],
            "places": [
                [{"text": text} for text in dict.fromkeys(place.writers.values()) if text]
                for place in turn.places
                if place.writers[turn.passage]
            ],
        }
        self._told[name].append(_text_of(record))
        if turn.number + 1 < len(turn.script["lines"]):
            self._waiting.insert(0, turn.script)
        return record


def _text_of(record: Record) -> str:
    return str(record["line"] + "".join(place[0]["text"] for place in record["places"])).strip()


def read_records(path: Path) -> list[Record]:
    return list(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else []


def main(name: str, scripts: str, out: str) -> None:
    model = Model.load(name)
    steering = Steering(model, find_heads(model.checkpoint.fingerprint, []), Tuning())
    engine, done = Engine(steering, (CANDIDATES + 2) * STORIES_AT_ONCE), read_records(Path(out))
    with Path(out).open("a", encoding="utf-8") as file:
        for record in Collector(engine, read_records(Path(scripts)), done):
            print(json.dumps(record, ensure_ascii=False), file=file, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
