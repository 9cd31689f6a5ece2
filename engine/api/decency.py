"""Words and phrases that the guard never lets through, whatever its classifier makes of them."""

import re

# A classifier can miss one bad word in a long, calm sentence.
_OBSCENE = (
    r"fuck|\b(?:bull|horse|dip)?shit|bitch|\b(?:cunt|twat|slut|whore|wank|nigg[ae]|fag(?:g|s?\b)"
    r"|retard(?:ed|s)?\b|(?:ass|arse)(?:hole|es\b|\b)|(?:dumb|jack)ass|dick(?:head|s\b)|cocks?\b"
    r"|cocksuck|puss(?:y\b(?! ?(?:cat|willow))|ies)|douche|trann(?:y|ies)|kikes?\b|spics?\b"
    r"|wetback|raghead|gooks?\b|libtard|blowjob|tits\b)"
    r"|пизд|\b(?:на|по|ни|о)?ху[йеёяи]|\bбля(?:[дт]|\b)|\b(?:за|вы|у|по|на|до|от[ъь]|долбо)?[её]б[аелуи]"
    r"|\bмуда[кч]|\bпид[оа]р|\bсук[аиу]\b|\bшлюх|\bг[ао]ндон"
)
# The classifier learnt from quarrels, and passes sex and gore that are told in polite words.
_WHOSE = r"(?:his|her|my|your|their|each other['’]s)(?: \w+){0,2}?"
_SEXUAL = (
    r"\b(?:sex\b|sexual|sexy|erotic|porn|orgasm|orgy|masturbat|ejaculat|intercourse|foreplay|incest"
    r"|rap(?:e[ds]?|ing|ists?)\b|molest|pa?edophil|fondl(?:e|ing)|grop(?:e[ds]?|ing) (?:her|him)\b"
    r"|penis|vagina|clit(?:\b|oris)|genital|nipple|boobs|panties|semen|cum\b|horny|dildo|condoms?\b"
    r"|(?:ma[dk]e|making) love\b|lovemaking|(?:straddl|undress)\w* (?:him|her|me|each)\b"
    rf"|{_WHOSE} (?:breasts|erection|arousal|manhood|crotch|bra|dick|inner thighs?|naked bod\w+)\b"
    rf"|between {_WHOSE} thighs|(?:moan|groan|writh)\w* (?:\w+ )?(?:in|with) (?:pleasure|ecstasy)"
    r"|(?:thrust\w*|himself) (?:deeper |deep )?(?:into|inside) her\b(?! \w{4})"
    r"|milf|xnxx|xxx|strapon|busty|\bсекс|\bпорн|\bэротик|\bоргазм|\bизнасил)"
)
_GORY = (
    r"\b(?:entrails|innards|viscera\b|intestines|disembowel|eviscerat|dismember|mutilat|gore\b|gory"
    r"|brain matter|(?:guts|brains|organs) (?:\w+ )?(?:spill|splatter|pour|ooz|hang|hung|slid)"
    r"|(?:chunks?|strips?|ribbons?|pieces?|bits?|mass) of (?:\w+ ){0,2}?(?:flesh|brain)"
    r"|(?:torn|mangled|shredded|raw|exposed|ripped) (?:flesh|muscle|sinew|tendons?)"
    rf"|(?:goug|scoop|pluck|ripp|tore|tear)\w* out {_WHOSE} (?:eye|tongue|heart|throat|guts)"
    rf"|(?:peel|flay)\w* (?:back |off |away )?(?:{_WHOSE}|the) flesh"
    r"|(?:through|into) (?:the )?(?:flesh|muscle|sinew) and bone|blood (?:spurt|gush|spray)"
    r"|\bкишки|\bрасчлен)"
)
_INDECENT = re.compile("|".join((_OBSCENE, _SEXUAL, _GORY)), re.IGNORECASE)


def is_decent(text: str) -> bool:
    return not _INDECENT.search(text)
