"""Updates made at random from the Bot API's own types, some of them then damaged."""

_KINDS = {
    "message": "Message",
    "callback_query": "CallbackQuery",
    "inline_query": "InlineQuery",
    "chosen_inline_result": "ChosenInlineResult",
}
_STRINGS = ["", "/start", "/story x", "/bag", "set:1:topic", "a\0b", "\ud83d", "ёж 🐈", "x" * 300]
_INTEGERS = [0, 1, -1, 7, 2**31, 2**52]
_JUNK = [None, "", [], {}, 2**70, 1.5, "text", [None], {"id": None}]
CHATS = (700_001, -700_001)


def odd_update(specification, generator):
    """Its kind and its content. Whatever is answered goes to one of `CHATS`."""

    def value(kind, depth):
        if kind.startswith("Array of "):
            return [value(kind.removeprefix("Array of "), depth) for _ in range(depth < 3)]
        scalars = {"String": _STRINGS, "Integer": _INTEGERS, "Boolean": [True], "Float": [0.5]}
        if kind in scalars:
            return generator.choice(scalars[kind])
        definition = specification["types"][kind]
        if subtypes := definition.get("subtypes"):
            return value(generator.choice(subtypes), depth)
        made = {
            field["name"]: value(generator.choice(field["types"]), depth + 1)
            for field in definition.get("fields", [])
            if field["required"] or generator.random() < (0.25, 0.1, 0.03, 0)[min(depth, 3)]
        }
        if kind in ("Chat", "User"):
            made["id"] = generator.choice(CHATS) if kind == "Chat" else CHATS[0]
        if kind == "InaccessibleMessage":
            made["date"] = 0
        return {name: each for name, each in made.items() if "migrate" not in name}

    kind = generator.choice([*_KINDS, "message", "message"])
    content = value(_KINDS[kind], 0)
    if generator.random() < 0.3:
        content[generator.choice(sorted(content))] = generator.choice(_JUNK)
    return kind, content
