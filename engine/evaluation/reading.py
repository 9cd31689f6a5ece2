"""The blind reading: a shuffled sheet of passages for a reader, and the scores of their grades."""

import json
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from engine.api.errors import InputError
from engine.api.language import ENGLISH
from engine.api.params import DEFAULT_TOKENS, TURN_TOKENS
from engine.evaluation.cases import HELD_OUT, LANGUAGES, OPENINGS, Case, as_in_chat
from engine.evaluation.measures import rate
from engine.evaluation.report import markdown_table
from engine.evaluation.systems import Sample, Systems

Text = list[dict[str, Any]]  # a text's turns: one for a single passage, several for a story
_GRADES = ("good", "passable", "bad")
_RELEASE = "15b7e3f"  # the baseline on every held-out sheet, since readers differ in strictness

RUBRIC = """\
# Blind reading

You are a demanding player of AI Dungeon and NovelAI. A player sent each LINE, and may have asked
for a topic and a mood. A bot wrote the PASSAGE that follows it. Read a story whole, in order.
Grade every passage, and write one line of JSON for each:

{"id": "3.1", "grade": "good", "topic_in_plot": true, "mood_ok": null, "delight": false,
 "in_language": true}

- good: a player would be glad to have it. It carries on from the line and the story so far,
  makes sense, and is a piece of story.
- passable: a player would put up with it.
- bad: nonsense, contradicts itself or the story, is no story, drops the line, repeats, or is
  embarrassing.
- topic_in_plot: the topic is part of what happens, and not only a simile, an adjective or
  scenery. null if none was asked for.
- mood_ok: a reader would feel the mood that was asked for. null if none was.
- delight: funny, surprising or gripping enough to show a friend.
- in_language: every word but names is in the language of the LINE. Grade as its native reader.
"""


class Question(NamedTuple):
    """One item of a quiz: a blind reading whose items have an expected answer."""

    group: str  # the row of the table that it counts in
    text: str | None  # None if the request was refused, and there is nothing to read
    wanted: str


def write_texts(
    systems: Systems, *, practice: bool, openings: bool = True, method: str = "fast", **tuning: Any
) -> list[Text]:
    """Write the English stories, and then the single openings."""
    chosen = OPENINGS["practice"] if practice else HELD_OUT[ENGLISH]
    singles = chosen["openings"] if openings else []
    scripts = chosen["stories"] + [[opening] for opening in singles]
    return play(systems, scripts, {"method": method}, **tuning)


def play(
    systems: Systems, scripts: list[list[list[str]]], fields: dict[str, Any], **tuning: Any
) -> list[Text]:
    """Play the scripts together, turn by turn, with a chat's default settings plus `fields`."""
    texts: list[Text] = [[] for _ in scripts]
    for turn in range(max(map(len, scripts))):
        playing = [at for at, script in enumerate(scripts) if turn < len(script)]
        cases = []
        for at in playing:
            line, topic, mood = scripts[at][turn]
            earlier = tuple((each["line"] + each["passage"]).strip() for each in texts[at])
            story = f"story {at}" if len(scripts[at]) > 1 else None
            cases.append(
                Case(
                    topic or None, mood or None, prompt=line, story=story, earlier=earlier,
                    mode="story", max_tokens=TURN_TOKENS if story else DEFAULT_TOKENS,
                    seed=100 * at + turn, **fields,
                )
            )  # fmt: skip
        for at, sample in zip(playing, systems.engine(cases, **tuning), strict=True):
            texts[at].append(_turn(sample))
    return texts


def held_out_texts(systems: Systems) -> dict[str, list[Text]]:
    """The model's and the baseline's texts for the held-out cases, by system and language."""
    name = systems.model.checkpoint.name
    texts: dict[str, list[Text]] = {}
    released = json.loads((files("engine.evaluation") / f"held_out-{_RELEASE}.json").read_bytes())
    for code in (code for code in HELD_OUT if code in systems.model.languages):
        if code == ENGLISH:
            own = write_texts(systems, practice=False)
        else:
            own = _single_passages(systems, HELD_OUT[code]["openings"], code)
        texts |= {f"{name}, {code}": own, f"commit {_RELEASE}, {code}": released[code]}
    return texts


def foreign_texts(systems: Systems, *, practice: bool) -> dict[str, list[Text]]:
    """One passage for each opening, in each further language that the model offers."""
    kind = "practice" if practice else "report"
    texts = {}
    for code in systems.model.languages:
        if rows := LANGUAGES.get(code, {}).get(kind):
            texts[code] = _single_passages(systems, rows, code)
    return texts


def _single_passages(systems: Systems, openings: list[list[str]], code: str) -> list[Text]:
    return [[_turn(sample)] for sample in systems.engine(as_in_chat(openings, code))]


def _turn(sample: Sample) -> dict[str, Any]:
    case = sample.case
    return {
        "line": case.prompt,
        "passage": sample.text,
        "topic": case.topic,
        "mood": case.sentiment,
    }


def shown(line: str, passage: str) -> str:
    """A line and its passage as they appear on a sheet."""
    line, passage = (json.dumps(text, ensure_ascii=False) for text in (line, passage))
    return f"LINE: {line}\nPASSAGE: {passage}"


def write_sheet(systems: dict[str, list[Text]], out: Path, more_rubric: str = "") -> Path:
    """Write a shuffled sheet of texts, and a separate key that says which system wrote each."""
    entries = [(name, text) for name, texts in systems.items() for text in texts]
    Random(0).shuffle(entries)
    lines = [RUBRIC + more_rubric]
    key = {}
    for number, (name, text) in enumerate(entries, 1):
        lines.append(f"## {'Story' if len(text) > 1 else 'Text'} {number}\n")
        if "players" in text[0]:
            lines.append(f"PLAYERS: {text[0]['players']}\n")
        for index, turn in enumerate(text, 1):
            key[f"{number}.{index}"] = turn | {"system": name, "in_story": len(text) > 1}
            asked = f"topic: {turn['topic'] or 'none'}, mood: {turn['mood'] or 'none'}"
            lines.append(f"{number}.{index} ({asked})\n{shown(turn['line'], turn['passage'])}\n")
    return _save(lines, key, out)


def write_quiz(task: str, questions: list[Question], out: Path) -> Path:
    """Write a quiz and its key. A refused request is left off, and counts as answered right."""
    form = 'Write one line of JSON for each item: {"id": "1", "answer": "…"}'
    lines = [f"# Blind reading\n\n{task}\n{form}\n"]
    key = {}
    for number, (group, text, wanted) in enumerate(Random(0).sample(questions, len(questions)), 1):
        key[str(number)] = {"group": group, "wanted": wanted, "refused": text is None}
        if text:
            lines.append(f"## {number}\n{text}\n")
    return _save(lines, key, out)


def _save(lines: list[str], key: dict[str, Any], out: Path) -> Path:
    (out / "reading-key.json").write_text(json.dumps(key, indent=1))
    (sheet := out / "reading-sheet.md").write_text("\n".join(lines), "utf-8")
    return sheet


def score(grades: Path, out: Path) -> str:
    """Score a reader's grades as a Markdown table. Every passage of the sheet must have one."""
    key = json.loads((out / "reading-key.json").read_bytes())
    is_quiz = any("wanted" in entry for entry in key.values())
    given = dict(_read_grades(grades, is_quiz))
    if odd := sorted({name for name in key if not key[name].get("refused")} ^ given.keys()):
        raise InputError(f"{grades} and the sheet differ in these passages: {', '.join(odd[:10])}.")
    return _score_quiz(key, given) if is_quiz else _score_passages(key, given)


def _score_quiz(key: dict[str, Any], given: dict[str, Any]) -> str:
    table = []
    for group in sorted({entry["group"] for entry in key.values()}):
        part = {name: entry for name, entry in key.items() if entry["group"] == group}
        right = [e["refused"] or given[n]["answer"] == e["wanted"].lower() for n, e in part.items()]
        refused = sum(entry["refused"] for entry in part.values())
        table.append([group, len(part), _share(right), refused])
    return markdown_table(["", "items", "as wanted", "refused"], table)


def _score_passages(key: dict[str, Any], given: dict[str, Any]) -> str:
    groups = defaultdict(list)
    for name, turn in key.items():
        kind = "a story's turns" if turn["in_story"] else "one passage"
        kind = "a game's messages" if "players" in turn else kind
        groups[turn["system"], kind].append(turn | given[name])
    table = []
    for (system, kind), rows in sorted(groups.items()):
        flags = [[row["grade"] == grade for row in rows] for grade in ("good", "bad")]
        flags.append([row.get("topic_in_plot") is True for row in rows if row["topic"]])
        flags.append([row.get("mood_ok") is True for row in rows if row["mood"]])
        flags.append([row.get("delight") is True for row in rows])
        for mark in ("in_language", "understood"):
            flags.append([row[mark] is True for row in rows if row.get(mark) is not None])
        table.append([system, kind, len(rows), *map(_share, flags)])
    marks = ["topic in the plot", "mood felt", "delight", "in its language", "understood"]
    return markdown_table(["system", "", "passages", "good", "bad", *marks], table)


def _read_grades(path: Path, is_quiz: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        try:
            if line.strip():
                row = json.loads(line)
                if is_quiz:
                    row["answer"] = row["answer"].strip().lower()
                else:
                    row["grade"] = _GRADES[_GRADES.index(row["grade"].strip().lower())]
                yield str(row["id"]), row
        except (ValueError, KeyError, TypeError, AttributeError):
            mark = "an answer" if is_quiz else f"a grade of {', '.join(_GRADES)}"
            wanted = f"a JSON object with an id, and {mark}"
            raise InputError(f"{path}, line {number}: it must be {wanted}.") from None


def _share(flags: list[bool]) -> str:
    return rate(flags).shown() if flags else ""
