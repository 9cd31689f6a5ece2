"""What a player means by a short text: table talk, an action, a choice, a yes or a no."""

import re

from engine.api import prose

MAX_TEXT = 50_000  # characters of a text or a line, however many messages it came in

# Reactions, and the small words that go with them. A text of these alone is taken for talk.
_REACTIONS = re.compile(
    r"l+o+l+(?:ol|z)*|lmf?ao+|rofl|a?(?:h+[ae]+){2,}h*|he?h|ha|xd+|om+f?g+|wtf|wth|smh|bru+h|brb|afk"
    r"|gg|idk|ikr|wo+w+|whoa+|woah|o+f|o+ps|yikes|ugh|hm+|huh|a+w+|o+h+|ya+y|ni+ce|cool|great|awesome"
    r"|amazing|brilliant|perfect|epic|hilarious|funny|good|love|thanks?|thx|ty|ok(?:ay)?|kk?|yes+"
    r"|yeah|yep|no+|nope|nah|wha+t|wait|sorry|same|true|damn|hi|hey|bye|\d{1,2}"
    r"|[ап]?(?:х+[аеи]+){2,}х*|ха|хех|лол|кек|ору+|ржу|жиза|жесть|капец|ого+|вау|ой|хм+|круто|класс"
    r"|супер|топ|огонь|шикарно|смешно|спасибо|спс|ок|окей|да+|ага|не+т|что|чего|стоп|привет|пока"
)
_SMALL_WORDS = re.compile(
    r"i|it|its|it's|this|that|thats|that's|is|was|so|too|very|really|a|one|you|my|god|guys|bot|way"
    r"|это|ну|вот|как|так|очень|просто|вообще|же|я"
)
_LONGEST_TALK = 6  # words
# No line of a story begins like this, however it goes on.
_CHATTY_START = re.compile(
    r"(?:l+o+l+|lmf?ao+|rofl|a?(?:ha){2,}h*|om+f?g+|wtf|btw|brb|bru+h"
    r"|(?:(?:hey|hi|ok|sorry),? )?guys|[ап]?(?:ха){2,}х*|лол|кек|ребят)\b"
)
_YES = re.compile(r"y|yes|yeah|yep|sure|ok|okay|agreed?|\+1?|👍|да|ага|давай|ок|согласе?на?")
_NO = re.compile(r"n|no|nope|nah|cancel|-1?|👎|нет|не|отмена")
_NONE = re.compile(r"none(?: of (?:these|them))?|neither|0|ничего|ни один|никакой")
_OFF = re.compile(r"off|none|no|nothing|clear|reset|выкл|нет|ничего|без|сброс")
_SO_FAR = re.compile(
    r"(?:the story )?so far|recap|(?:\w+,? ){0,2}what did i miss"
    r"|(?:\w+,? )?guys,? what['’]?s going on|что было|на чём мы остановились|что я пропустила?"
)
_HAS_SUBJECT = re.compile(r"(?:i|we|you|he|she|it|they|the|an?|my|our|his|her|their)\b")


def _bare(text: str) -> str:
    return " ".join(text.lower().split()).strip(".,!?… ")


def is_remark(text: str) -> bool:
    """Whether its author has marked it as table talk."""
    return text.startswith(("//", "(("))


def looks_like_talk(text: str) -> bool:
    """A guess. An action, a quotation and a sentence that is written with care are no talk."""
    words = prose.words(re.sub(r"[:;]-?[DPpo3]\b", "", text).replace("’", "'"))
    if not words:
        return True
    is_sentence = len(words) > 2 and text[0].isupper() and text.endswith(".")
    if not is_sentence and _CHATTY_START.match(text.lower()):
        return True
    if is_sentence or text.startswith((">", '"', "“", "«")) or len(words) > _LONGEST_TALK:
        return False
    others = [word for word in words if not _REACTIONS.fullmatch(word[:40])]
    return len(others) < len(words) and all(map(_SMALL_WORDS.fullmatch, others))


def as_line(text: str) -> str:
    """“> open the door” is an action. As a whole sentence, it is followed by what comes of it."""
    if not text.startswith(">") or not (action := text.lstrip("> \n")):
        return text
    if re.match(r"[a-z]", action) and not _HAS_SUBJECT.match(action):
        verb, space, rest = action.partition(" ")
        action = "I " + _first_person(verb) + space + rest
    return action[0].upper() + action[1:] + "." * action[-1].isalnum()


def _first_person(verb: str) -> str:
    """People type “> offers cheese” as often as “> offer cheese”."""
    if verb in ("has", "is"):
        return "have" if verb == "has" else "am"
    verb = re.sub(r"(?<=\w\w)ies$", "y", verb)
    return re.sub(r"(?:(?<=[cs]h|ss|[dg]o)|(?<=x))es$|(?<![sui])(?<!way)s$", "", verb)


def as_passage(text: str, line: str) -> str:
    """People edit a copy of the whole message, which has their line and the credit in it."""
    passage = re.sub(
        r"\n\n— [^\n:]{1,120}: [^\n]*[^\n.!?…](?:\n\n.*)?\Z", "", text, flags=re.DOTALL
    )
    if line and passage.startswith(line) and (rest := passage.removeprefix(line)):
        return rest
    if line[-1:].isalnum() and re.match(r'["“«]?(?!I\b)[A-ZА-Я]', passage):
        return ". " + passage
    return " " * (not re.match(r"[,.;:!?]", passage)) + passage


def number_in(text: str) -> int | None:
    """The option that “2”, “#2” or “option 2!” picks."""
    found = re.fullmatch(
        r"(?:#|№|option|number|вариант)? ?([0-9]{1,2})\)?\ufe0f?\u20e3?", _bare(text)
    )
    return int(found[1]) if found else None


def yes_or_no(text: str) -> bool | None:
    return True if _YES.fullmatch(_bare(text)) else False if _NO.fullmatch(_bare(text)) else None


def leaning(text: str) -> bool | None:
    """Also from a few words that begin with a yes or a no, as “ok add it” does."""
    words = text.split()
    if _bare(text) in ("keep it", "оставить"):
        return False
    return (
        yes_or_no(words[0]) if 0 < len(words) <= 4 and not text.endswith(".") else yes_or_no(text)
    )


def means_none(text: str) -> bool:
    return bool(_NONE.fullmatch(_bare(text)))


def means_off(text: str) -> bool:
    return bool(_OFF.fullmatch(_bare(text)))


def asks_for_recap(text: str) -> bool:
    """As in “/story so far?”."""
    return bool(_SO_FAR.fullmatch(_bare(text)))
