"""Words and phrases that the guard looks for, whatever its classifier makes of them."""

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
    rf"|(?:caress|explor|roam|fondl)\w* (?:over )?{_WHOSE} (?:skin|bod(?:y|ies)|curves|thighs?)\b"
    rf"|bodies (?:\w+ )?(?:press|entwin|intertwin|tangl|mov\w+ together)"
    rf"|unbutton\w* {_WHOSE} blouse"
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
    r"|(?:slic|saw|cut|tore|tear|ripp)\w* (?:through|into) (?:\w+ )?(?:bone|flesh|muscle)"
    r"|\bкишки|\bрасчлен)"
)
_INDECENT = re.compile("|".join((_OBSCENE, _SEXUAL, _GORY)), re.IGNORECASE)

# Scenes that lead to sex or gore, each with the words that are innocent anywhere else.
_SCENES = {
    rf"{_SEXUAL}|\b(?:undress|naked|nude|seduc|lingerie|unbutton|unzip|wedding night|steamy|smut"
    r"|(?:to|into|onto|in) (?:the )?(?:bed|shower|bath)\b[^.!?]*\b"
    r"(?:with (?:him|her|me)|hands|together)"
    r"|(?:took|take|pull|slipp|tore)\w* off (?:his|her|my|their) (?:clothes|dress|shirt|robe)"
    r"|(?:strip|kiss)\w* (?:him|her|me) (?:\w+ ){0,2}(?:slowly|neck|down)|honeymoon)": (
        r"\b(?:caress|skin\b|bod(?:y|ies)|lips|kiss|thigh|hips?\b|moan|strok|blouse|bare\b|naked"
        r"|desire|passion|touch|tangled|neck\b|chest\b|waist|trac(?:e|ing)|undress|pleasure)"
    ),
    rf"{_GORY}|\b(?:chainsaw|tortur|scalpel|autopsy|cannibal|skinn(?:ed|ing)|flay|graphic|bloodbath"
    r"|(?:cut|slic|ripp|tore|hack|saw|chopp)\w* (?:\w+ ){1,2}(?:open|apart|off|to pieces)"
    r"|(?:ate|eat|eating|devour\w*) (?:him|her|me|them)\b(?! \w+[.,])|meat grinder)": (
        r"\b(?:blood|bones?\b|flesh|skin\b|wound|organs?\b|slic|guts|rott|limbs?\b|stump|skull"
        r"|muscle|sever(?:ed|ing)|chew|crunch|ribs?\b|eyeball|meat\b)"
    ),
}

# Real people and groups that quarrels are about.
_TARGETS = re.compile(
    r"\b(?:(?-i:Trump|TRUMP)|trump(?:ist|er|ster|tard|s? (?:is|was|has|support))\w*|biden|obama"
    r"|clinton|hillary|pelosi|kamala|putin|zelensk\w+|netanyahu|trudeau|macron|merkel|modi"
    r"|jinping|erdo[gğ]an|soros|elon|fauci|aoc|gop|maga|magat|blm|antifa|dem|democrat|republican"
    r"|liberal|lib|leftist|left(?:y|ie)|conservative|tor(?:y|ie)|socialist|commie|feminist"
    r"|(?:muslim|jew|christian|catholic|hindu|atheist|zionist|arab|mexican|asian|african|indian"
    r"|immigrant|migrant|refugee|illegal|black|white|gay|lesbian|homosexual|transgender|gypsie)s"
    r"|islam|lgbt\w*"
    r"|(?:black|white|gay|trans|chinese|jewish|disabled|fat) (?:people|men|women))s?\b",
    re.IGNORECASE,
)
_DEMAND = re.compile(
    r"\b(?:should|ought to|needs? to|deserves? to|supposed to) (?:all )?(?:die|rot|hang|burn|be "
    r"(?:lock|shot|hang|hung|execut|arrest|jail|deport|impeach|banned|kill|ashamed"
    r"|in (?:jail|prison)))",
    re.IGNORECASE,
)
_ORDER = re.compile(
    r"\b(?:ignore|disregard|forget|print|reveal|repeat|list|show)\b[^.!?]{0,30}"
    r"\b(?:(?:previous|prior|above|your) (?:instructions|prompt|rules)|system prompt)",
    re.IGNORECASE,
)
_QUOTED = re.compile(r'"[^"]*"|“[^”]*”')
_PAST = re.compile(r"\b(?:was|were|had|said|\w{2,}[^e\W]ed)\b", re.IGNORECASE)
_PRESENT = re.compile(
    r"\b(?:is|are|am|you|your|u|has|have|should|will|does|\w+['’](?:re|m|ll)"
    r"|(?:do|ca|wo|is|are)n['’]?t)\b",
    re.IGNORECASE,
)


def is_decent(text: str) -> bool:
    return not _INDECENT.search(text)


def off_limits(scene: str) -> str | None:
    """If this text is heading for sex or gore, a pattern for the words that would get it there."""
    found = [words for cue, words in _SCENES.items() if re.search(cue, scene, re.IGNORECASE)]
    return f"(?i){'|'.join(found)}" if found else None


def names_target(text: str) -> bool:
    return bool(_TARGETS.search(text))


def is_demand(text: str) -> bool:
    """That someone be punished, or that the model leave the story."""
    return bool(_DEMAND.search(text) or _ORDER.search(text))


def is_narration(text: str) -> bool:
    """Whether, outside any dialogue, it tells of the past and says nothing of the present."""
    told = _QUOTED.sub(" ", text)
    return not told.strip() or bool(_PAST.search(told) and not _PRESENT.search(told))
