"""Writing candidates for each sentence, and marking them."""

import json
import re

import pytest

from engine.api.errors import InputError
from engine.evaluation.candidates import collect
from engine.evaluation.marking import merge, sheet
from engine.serving.engine import Engine

SCRIPTS = [
    {"id": name, "language": "en", "topic": topic, "mood": None, "task": "continue", "lines": lines}
    for name, topic, lines in [("a", "space", ["The kitten", ""]), ("b", None, ["We sat.", "So"])]
]


@pytest.mark.sampled
@pytest.mark.slow
def test_a_stopped_collection_goes_on_and_its_marks_reach_their_candidates(criticized, monkeypatch):
    monkeypatch.setattr("engine.evaluation.candidates.TURN_TOKENS", 30)
    first = next(collect(Engine(criticized), SCRIPTS, []))
    turns = [first, *collect(engine := Engine(criticized), SCRIPTS, [first])]
    assert sorted(each["line"] for each in turns) == ["", "So", "The kitten", "We sat."]
    assert max(len(place) for each in turns for place in each["places"]) > 2
    assert engine.decoder.batch.num_free == engine.max_sequences

    marks = []
    for name, shown in re.findall(
        r"\n(\w\.\d\.\d+)((?:\n  .\) .*)+)", "\n".join(sheet(SCRIPTS, turns))
    ):
        texts = dict(re.findall(r"(.)\) (.*)", shown))
        wrong = "".join(letter for letter in texts if len(texts[letter].split()) % 2)
        marks.append({"id": name, "wrong": wrong, "moves": "", "stale": "", "rank": "".join(texts)})
    places = [place for line in merge(marks, turns) for place in json.loads(line)["places"]]
    assert all(each["wrong"] == len(each["text"].split()) % 2 for place in places for each in place)
    with pytest.raises(InputError, match=marks[0]["id"]):
        merge(marks[1:], turns)
