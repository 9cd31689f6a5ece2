import json
import re
import subprocess

import pytest

from bot.cli.screen import Screen
from tests.conftest import STEERBOT, environment, steerbot


@pytest.mark.slow
def test_chat_waits_for_each_answer_and_remembers_settings(fitted_dir):
    result = steerbot(
        fitted_dir, "chat", stdin="/topic space\r\n\n/sentiment positive\nThe kitten\n/help"
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Topic: space\n\nSentiment: positive\n\nThe kitten")
    assert result.stdout.index("/guess") > result.stdout.index("The kitten") + 100
    assert "Topic: space" in steerbot(fitted_dir, "chat", stdin="/settings\n").stdout


def test_a_growing_text_is_printed_once_in_its_styles(tmp_path, capsys):
    screen = Screen(tmp_path, styled=True)
    entities = [{"type": "bold", "offset": 0, "length": 6}]
    screen._show({"text": "🐈 A", "entities": [entities[0] | {"length": 4}]}, final=False)
    screen._show({"text": "🐈 Ann\x1b sat.", "entities": entities}, final=True)
    assert capsys.readouterr().out == "\x1b[1m🐈 A\x1b[0m\x1b[1mnn\x1b[0m sat.\n"


def test_the_version_is_shown_without_a_command(tmp_path):
    assert re.fullmatch(r"steerbot [\d.]+\n", steerbot(tmp_path, "--version").stdout)


@pytest.mark.slow
def test_chat_ends_when_its_output_is_closed(fitted_dir):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen(
        [STEERBOT, "chat"], env=environment(fitted_dir), cwd=fitted_dir, **pipes
    )
    process.stdout.close()
    errors = process.communicate(b"/help\n", timeout=120)[1]
    assert process.returncode and b"Traceback" not in errors, errors


@pytest.mark.sampled
@pytest.mark.slow
def test_batch_keeps_order_and_survives_bad_lines(fitted_dir, seed_shift):
    seed = 1 + seed_shift
    good = {"prompt": "The kitten", "topic": "military", "sentiment": "negative", "seed": seed}
    good |= {"max_tokens": 30, "min_tokens": 30}
    certain = {"prompt": "He was the President of the United", "max_tokens": 4, "seed": seed}
    lines = [
        "\ufeff" + json.dumps(good),
        json.dumps(certain),
        json.dumps(certain | {"never": ["states", "(a"]}),
        "{broken",
        "",
        '{"prompt": "Hi", "topic": "spaec"}',
        '{"prompt": "Hi", "max_token": 5, "id": "b"}',
        '{"prompt": "Hi", "strength": true}',
        '{"prompt": "\\ud800"}',
        "[]",
        '{"Prompt": "A short one", "topic": null, "max_tokens": 3.0, "min_tokens": "3", "id": 7}',
    ]
    result = steerbot(fitted_dir, "generate", "--batch", "-", stdin="\r\n".join(lines))
    first, free, without, *errors, last = map(json.loads, result.stdout.splitlines())

    assert result.returncode == 1
    assert (set(first), first["tokens"], last["tokens"]) == (
        {"prompt", "text", "tokens", "seconds"},
        30,
        3,
    )
    assert (errors[2]["id"], last["id"]) == ("b", 7)
    assert "States" in free["text"] and "States" not in without["text"]
    causes = [
        "Line 4: This is not JSON",
        "space",
        "max_tokens",
        "strength",
        "half a character",
        "object",
    ]
    assert all(cause in error["error"] for cause, error in zip(causes, errors, strict=True))
    options = [
        f"--{name.replace('_', '-')}={value}" for name, value in good.items() if name != "prompt"
    ]
    assert steerbot(fitted_dir, "generate", "The kitten", *options).stdout == first["text"] + "\n"


@pytest.mark.slow
def test_batch_answers_a_line_before_the_input_ends(fitted_dir):
    command = [STEERBOT, "generate", "--batch", "-", "--max-tokens", "5"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(fitted_dir), cwd=fitted_dir, **pipes) as process:
        process.stdin.write(b'{"prompt": "The kitten"}\n')
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["text"]
        process.stdin.close()
        assert process.wait() == 0


@pytest.mark.sampled
@pytest.mark.slow
def test_chat_plays_a_group_story_in_several_voices(fitted_dir):
    lines = """:group
        /length 20
        /story
        The kitten
        :as Bob
        /topic pirates /length 20
        A ship came.
        :again
        :‹
        // brb
        lol
        /vote
        1
        :close the vote
        :as Cleo
        /length 20
        :to — Bob: pirates | It sank.
        /end They all went home.
        :agree
        :as You
        :answer Too late.
        :agree
        And then?
        /export"""
    result = steerbot(fitted_dir, "chat", stdin=lines)
    for words in ("— Bob: pirates", "— the vote, 1 of 1", "Branch]", "›]", "plain yes", "Agreed."):
        assert words in result.stdout, result.stdout + result.stderr
    assert "no such message" not in result.stdout  # the bot itself answers a line after the end
    exported = (fitted_dir / "downloads/the-kitten.txt").read_text()
    assert "By You, Bob, Cleo" in exported and exported.endswith("\n\nThey all went home.\n")
    assert "\n\nlol" in exported and "Too late." not in exported and "brb" not in exported


@pytest.mark.sampled
@pytest.mark.slow
def test_generate_can_show_what_steering_raised(fitted_dir, seed_shift):
    seed = 1 + seed_shift
    arguments = ["generate", "The kitten", "--topic=cooking", "--strength=8", f"--seed={seed}"]
    shaded, _, chart = steerbot(fitted_dir, *arguments, "--why").stdout.rstrip().rpartition("\n")
    assert "[×" in shaded and chart.split()[0] == "cooking"
    assert re.sub(r"\[×\d+\]", "", shaded) + "\n" == steerbot(fitted_dir, *arguments).stdout
