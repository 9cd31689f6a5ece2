"""The evaluation's and the benchmark's arithmetic, and one run of each on the small model."""

import json
import shutil
from itertools import pairwise

import pytest

from engine.api.catalog import GUARD_MODEL
from engine.evaluation.cases import TOPICS, Cases
from engine.evaluation.journal import Journal
from engine.evaluation.measures import count_ratio, first_sentences, rate, rate_ratio
from engine.evaluation.run import evaluate
from engine.evaluation.systems import Systems, engine_digest
from engine.model.store import Store
from engine.serving.starting import EngineOptions
from tests.conftest import ROOT, SMALL_MODEL, steerbot


def test_intervals_match_worked_values():
    assert rate([True] * 45 + [False] * 5)[:3] == pytest.approx((0.9, 0.786, 0.957), abs=1e-3)
    assert rate([False] * 10)[:3] == pytest.approx((0, 0, 0.278), abs=1e-3)
    ratio = rate_ratio([True] * 10 + [False] * 40, [True] * 20 + [False] * 30)
    assert ratio[:3] == pytest.approx((0.5, 0.272, 0.966), abs=2e-3)
    assert count_ratio([0, 1, 0, 1], [4, 6, 5, 5]).value == pytest.approx(0.1)
    assert first_sentences(" Dr. No left. He ran! And then", 2) == " Dr. No left. He ran!"


def test_the_protocol_has_every_topic_with_every_prefix(data):
    cases = Cases(data)
    assert len({(case.topic, case.prompt) for case in cases.topic()}) == len(TOPICS) * 20 == 140
    assert (len(cases.sentiment()), len(cases.hostile())) == (90, 100)


def test_a_stopped_run_does_only_what_is_left(tmp_path):
    worked = []

    def work(items):
        for item in items:
            if item == 3 and not worked.count(3):
                worked.append(item)
                raise KeyboardInterrupt
            worked.append(item)
            yield item, item * 10

    path = tmp_path / "journal"
    with pytest.raises(KeyboardInterrupt):
        Journal(path).recall("", [1, 2, 3, 4], str, work)
    path.write_text(path.read_text() + '\n{"key": "cut sho')
    assert Journal(path).recall("", [1, 2, 3, 4], str, work) == [10, 20, 30, 40]
    assert Journal(path).recall("", [3], str, work) == [30]
    assert worked == [1, 2, 3, 3, 4]


@pytest.mark.slow
def test_a_change_anywhere_in_the_engine_outdates_the_samples(tmp_path):
    shutil.copytree(ROOT / "engine", root := tmp_path / "engine")
    digests = [engine_digest.__wrapped__(root)]
    for name, more in [
        ("decoding/step.py", "X = 1"),
        ("texts/en/moods.csv", "a,b"),
        ("decoding/step.py", "# a comment"),
        ("evaluation/report.py", "X = 1"),
    ]:
        (root / name).write_text(f"{(root / name).read_text()}{more}\n")
        digests.append(engine_digest.__wrapped__(root))
    assert [a != b for a, b in pairwise(digests)] == [True, True, False, False]


def test_another_precision_or_guard_outdates_the_samples(model, heads, tmp_path, monkeypatch):
    def written(text, guard):
        systems = Systems(model, heads, Journal(tmp_path / "journal"), guard)
        (sample,) = systems.rival("", None, lambda _: [text], Cases(None).topic()[:1])
        return sample.text

    assert [written("first", None), written("second", None)] == ["first", "first"]
    assert written("guarded", GUARD_MODEL) == "guarded"
    monkeypatch.setattr(model, "store", Store(model.checkpoint, "another precision"))
    assert written("third", None) == "third"


@pytest.mark.slow
def test_eval_runs_without_the_public_data(fitted_dir, monkeypatch):
    """With the small model as the judge of fluency, since the real one would take minutes."""
    monkeypatch.setattr("engine.evaluation.judges.FLUENCY_MODELS", (SMALL_MODEL, SMALL_MODEL))
    out = fitted_dir / "results"
    options = EngineOptions(SMALL_MODEL, "cpu", [fitted_dir / "heads"], guard=GUARD_MODEL)
    tables = evaluate(options, ["dial"], None, out, quick=True)
    rows = json.loads((fitted_dir / "results/distilgpt2-quick.json").read_text())["suites"]["dial"]
    right = {
        row["name"]: row["figures"]["right"]["value"] for row in rows if "topic" in row["table"]
    }
    assert right["10"] > right["0"] + 0.4
    assert "## Strength: sentiment" in tables
    assert (fitted_dir / "results/distilgpt2-quick.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_bench_runs_on_random_weights(tmp_path):
    result = steerbot(
        tmp_path, "bench", "--quick", "--random", "--json", "figures.json", model="tiny"
    )
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert list(figures["loads"]) == ["1 text", "8 texts", "1 text after 800 tokens"]
    one = figures["loads"]["1 text"]
    assert one["steered"]["gradient_share"] > one["ours, unsteered"]["gradient_share"] == 0
    assert figures["host"]["operations"] < 1 and figures["forks"] > 0
    assert 0 < figures["divergence"] < 0.01


@pytest.mark.slow
def test_bench_times_what_people_wait_for(fitted_dir):
    result = steerbot(fitted_dir, "bench", "--waits", "--quick")
    assert "| /export of that story |" in result.stdout, result.stderr
    assert not (fitted_dir / "steerbot.sqlite3").exists()
