"""Words and phrases that the guard looks for, whatever its classifier makes of them.

Each language's `guard.toml` has these lists of patterns:

- `obscene`, `sexual` and `gory` never pass. A classifier can miss one bad word in a calm sentence,
  and ours learnt from quarrels, so it passes sex and gore that are told in polite words.
- `sexual_scene` and `gory_scene` lead to those. In such a scene, `bodies` or `wounds` do not pass.
- `targets` are the real people and groups that quarrels are about.
- `demands` are that someone be punished or that the model leave the story, and sweeping claims.
- `past` and `present` tell a story from a remark.
- `insults` and the milder `rudeness` stand in for the classifier, which knows English alone.
- `whose` stands for {whose} in the others.
- `borrowed` obscenity and the names of `people` are in the English file, and hold in any language.
"""

import re
from functools import cache

from engine.api.language import ENGLISH, Language, either, read_table
from engine.api.prose import QUOTED

_SHARED = {"obscene": "borrowed", "targets": "people"}


@cache
def _pattern(language: Language, *kinds: str) -> re.Pattern[str]:
    own, english = (read_table(code, "guard") for code in (language.folder.name, ENGLISH))
    found = (each for kind in kinds for each in own[kind] + english.get(_SHARED.get(kind, ""), []))
    return re.compile(either(found).replace("{whose}", either(own["whose"])), re.IGNORECASE)


def has(kind: str, text: str, language: Language) -> bool:
    return bool(_pattern(language, kind).search(text))


def is_decent(text: str, language: Language) -> bool:
    return not _pattern(language, "obscene", "sexual", "gory").search(text)


def off_limits(scene: str, language: Language) -> re.Pattern[str] | None:
    """If this text is heading for sex or gore, the words that would get it there."""
    kinds = [
        words
        for kind, words in (("sexual", "bodies"), ("gory", "wounds"))
        if _pattern(language, kind, f"{kind}_scene").search(scene)
    ]
    return _pattern(language, *kinds) if kinds else None


def is_narration(text: str, language: Language) -> bool:
    """Whether, outside any dialogue, it tells of the past and says nothing of the present."""
    told = QUOTED.sub(" ", text)
    return not told.strip() or (has("past", told, language) and not has("present", told, language))
