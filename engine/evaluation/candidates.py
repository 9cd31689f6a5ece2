"""Writes several candidates for each sentence of some stories, for readers to mark.

`python -m engine.evaluation.candidates MODEL SCRIPTS OUT` adds a line to OUT for each turn, and
goes on where an earlier run stopped. SCRIPTS is like
`engine/training/sentences/scripts.jsonl`, and docs/critic.md has the format of OUT.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random

from engine.api.language import language
from engine.api.messages import Done, Failed, Write
from engine.api.params import FIXED_CANDIDATES, TURN_TOKENS, SamplingParams
from engine.model.model import Model
from engine.serving.engine import Engine
from engine.serving.search import Search
from engine.steering.heads import find_heads
from engine.steering.steering import Steering
from engine.steering.tuning import Tuning
from engine.training.critic import load_or_fit_critic
from engine.training.marked import Record, prompt_of, read_records, text_of

_STORIES_AT_ONCE = 8


def collect(engine: Engine, scripts: list[Record], done: list[Record]) -> Iterator[Record]:
    """Write the turns that are not `done`, as the bot would, and yield each with its candidates."""
    told = defaultdict[str, list[str]](list)
    seeds = Random(len(done))
    for turn in done:
        told[turn["story"]].append(text_of(turn))
    by_name = {each["id"]: each for each in scripts}
    waiting = [name for name, each in by_name.items() if len(told[name]) < len(each["lines"])]
    running: dict[str, list[Search]] = {}
    while waiting or running:
        while waiting and len(running) < _STORIES_AT_ONCE:
            name = waiting.pop(0)
            engine.add_request(_request(by_name[name], told[name], seeds.getrandbits(32)))
            running[name] = []
        running = {name: engine.searches(name) for name in running}
        for event in engine.step():
            if isinstance(event, Failed):  # the request was refused, so its story ends here
                del running[event.id]
            elif isinstance(event, Done):
                name = event.id
                (search,) = running.pop(name)
                turn = _record(by_name[name], len(told[name]), search)
                told[name].append(text_of(turn))
                if len(told[name]) < len(by_name[name]["lines"]):
                    waiting.insert(0, name)
                yield turn


def _request(script: Record, told: list[str], seed: int) -> Write:
    code = script["language"]
    params = SamplingParams(
        script["topic"], script["mood"], seed=seed, max_tokens=language(code).tokens(TURN_TOKENS),
        language=code, candidates=FIXED_CANDIDATES,
    )  # fmt: skip
    return Write(script["id"], prompt_of(script, told), params)


def _record(script: Record, number: int, search: Search) -> Record:
    """A turn's record, without the candidates that only ended the passage."""
    places = [
        [{"text": text} for text in dict.fromkeys(place) if any(map(str.isalnum, text))]
        for place in search.places
        if any(map(str.isalnum, place[0]))
    ]
    return {"story": script["id"], "line": script["lines"][number], "places": places}


def main(name: str, scripts: str, out: str) -> None:
    model = Model.load(name)
    heads = find_heads(model.checkpoint.fingerprint, [])
    critic = load_or_fit_critic(model, [])
    if not critic:
        sys.exit("Candidates are written only with a critic to choose among them.")
    steering = Steering(model, heads, Tuning(), critic=critic)
    engine = Engine(steering, FIXED_CANDIDATES * _STORIES_AT_ONCE)
    done = read_records(Path(out))
    with Path(out).open("a", encoding="utf-8") as file:
        for record in collect(engine, read_records(Path(scripts)), done):
            print(json.dumps(record, ensure_ascii=False), file=file, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
