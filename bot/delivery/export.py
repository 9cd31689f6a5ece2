"""A story as a text file, and as a web page that needs nothing else."""

import re
from collections.abc import Sequence
from html import escape
from importlib.resources import files as resources
from string import Template

from bot.delivery.rendering import origin
from bot.locale.i18n import _, language
from bot.storage.tables import Turn

_COLOURS = 6  # as the page's style has


def files(title: str, turns: Sequence[Turn]) -> dict[str, str]:
    stem = "-".join(re.findall(r"[^\W_]+", title.lower()))[:40].strip("-") or "story"
    # By id, since two people may share a name.
    authors = {turn.author_id: turn.author for turn in turns if turn.author}
    byline = _("By {names}, with steerbot", names=", ".join(authors.values()) or _("Someone"))
    text = "\n\n".join([f"{title}\n{byline}", *(turn.text for turn in turns)]) + "\n"

    sections = []
    for turn in turns:
        colour = list(authors).index(turn.author_id) % _COLOURS if turn.author else "none"
        name = turn.author or (_("Someone") if turn.line else "")
        line = f"<b>{escape(turn.line)}</b>" if turn.line else ""
        passage = turn.passage if turn.line else turn.text
        how = origin(turn) if turn.passage else ""
        note = f"<span>{escape(name)}</span> {escape(how)}"
        sections.append(
            f'<section class="by-{colour}"><p>{line}{escape(passage)}</p>'
            f"<small>{note}</small></section>"
        )
    template = Template((resources("bot.delivery") / "story.html").read_text("utf-8"))
    page = template.substitute(
        language=language.get(),
        title=escape(title),
        byline=escape(byline),
        turns="\n".join(sections),
    )
    return {f"{stem}.txt": text, f"{stem}.html": page}
